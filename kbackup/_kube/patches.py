"""Making and applying merge patches, plain and strategic."""

from typing import Any

from kbackup._kube.fields import same
from kbackup._kube.manifests import Manifest

# The lists that Kubernetes' own kinds merge by a key.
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


def merge_patch(before: Manifest, after: Manifest) -> Manifest:
    """The RFC 7386 patch that turns one manifest into the other."""
    patch: Manifest = dict.fromkeys(before.keys() - after.keys())
    for name, value in after.items():
        old = before.get(name)
        if isinstance(old, dict) and isinstance(value, dict):
            if nested := merge_patch(old, value):
                patch[name] = nested
        elif not same(old, value):
            patch[name] = value
    # Nulling a whole map would also remove the keys that were left out of the comparison.
    for name in patch.keys() & {"labels", "annotations"} - after.keys():
        if isinstance(before[name], dict):
            patch[name] = dict.fromkeys(before[name])
    return patch


def merged(target: Any, patch: Any) -> Any:
    """Apply an RFC 7386 merge patch."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merged(result.get(name), value)
    return result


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
        if item.get("$patch") == "delete":
            del result[at : at + 1]
        elif at < len(result):
            result[at] = strategically_merged(result[at], item)
        else:
            result.append(strategically_merged({}, item))
    return result
