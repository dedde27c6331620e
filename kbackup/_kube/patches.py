"""Making JSON Patches, and applying merge patches, plain and strategic."""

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


def json_patch(before: Manifest, after: Manifest, path: str = "") -> list[Manifest]:
    """The JSON Patch that turns one manifest into the other. A merge patch would lose nulls."""
    operations: list[Manifest] = []
    for name in before | after:
        at = f"{path}/{name.replace('~', '~0').replace('/', '~1')}"
        if name not in after:
            operations.append({"op": "remove", "path": at})
        elif isinstance(before.get(name), dict) and isinstance(after[name], dict):
            operations += json_patch(before[name], after[name], at)
        elif name not in before or not same(before[name], after[name]):
            operations.append({"op": "add", "path": at, "value": after[name]})
    return operations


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
