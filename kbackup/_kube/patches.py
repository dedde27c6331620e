"""Strategic merge patches, for the lists that Kubernetes' own kinds merge by a key."""

from typing import Any

_MERGE_KEYS = {
    "containers": ("name",),
    "initContainers": ("name",),
    "ephemeralContainers": ("name",),
    "env": ("name",),
    "volumes": ("name",),
    "imagePullSecrets": ("name",),
    "secrets": ("name",),
    "webhooks": ("name",),
    "resourceClaims": ("name",),
    "schedulingGates": ("name",),
    "volumeMounts": ("mountPath",),
    "volumeDevices": ("devicePath",),
    "hostAliases": ("ip",),
    "topologySpreadConstraints": ("topologyKey",),
    "ownerReferences": ("uid",),
    "ports": ("containerPort", "port"),
}


def strategically_merged(target: Any, patch: Any, field: str = "") -> Any:
    if isinstance(patch, list):
        return _merged_list(target if isinstance(target, list) else [], patch, field)
    if not isinstance(patch, dict):
        return patch
    directive = patch.get("$patch")
    result = dict(target) if isinstance(target, dict) and directive is None else {}
    for name, value in patch.items():
        if name == "$patch":
            continue
        if name.startswith("$"):
            raise ValueError(f"the directive {name} is not supported")
        if value is None or (isinstance(value, dict) and value.get("$patch") == "delete"):
            result.pop(name, None)
        else:
            result[name] = strategically_merged(result.get(name), value, name)
    return result


def _merged_list(target: list[Any], patch: list[Any], field: str) -> list[Any]:
    if {"$patch": "replace"} in patch:
        return [item for item in patch if item != {"$patch": "replace"}]
    if field == "finalizers":
        return list(dict.fromkeys(target + patch))
    if field not in _MERGE_KEYS:
        return patch
    result = list(target)
    for item in patch:
        key = next((name for name in _MERGE_KEYS[field] if name in item), None)
        if key is None:
            raise ValueError(f"an item of {field} lacks its key, {_MERGE_KEYS[field][0]}")
        at = next((at for at, old in enumerate(result) if old.get(key) == item[key]), len(result))
        gone = item.get("$patch") == "delete"
        result[at : at + 1] = [] if gone else [strategically_merged((result[at:] or [{}])[0], item)]
    return result
