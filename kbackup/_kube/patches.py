"""Making JSON Patches, and applying merge patches, plain and strategic."""

from collections.abc import Callable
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
    "matchConditions": ("name",),
    "variables": ("name",),
    "volumeMounts": ("mountPath",),
    "volumeDevices": ("devicePath",),
    "hostAliases": ("ip",),
    "topologySpreadConstraints": ("topologyKey",),
    "ownerReferences": ("uid",),
    "ports": ("containerPort", "port"),
}


def json_patch(before: Manifest, after: Manifest, path: str = "") -> list[Manifest]:
    """Return the JSON Patch from one manifest to the other. A merge patch would lose nulls."""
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
        return _in_patch_order(list(dict.fromkeys(target + patch)), target, patch)
    if field not in _MERGE_KEYS or not patch:
        return target if field in _MERGE_KEYS else patch
    key = next((name for name in _MERGE_KEYS[field] if name in patch[0]), _MERGE_KEYS[field][0])
    if not all(key in item for item in patch):
        raise ValueError(f"an item of {field} lacks its key, {key}")
    deleted = [item[key] for item in patch if item.get("$patch") == "delete"]
    patch = [item for item in patch if item.get("$patch") != "delete"]
    result = [item for item in target if item.get(key) not in deleted]
    old_keys = [item.get(key) for item in result]
    for item in patch:
        at = next((at for at, old in enumerate(result) if old.get(key) == item[key]), None)
        if at is None:
            result.append(strategically_merged({}, item))
        else:
            result[at] = strategically_merged(result[at], item)
    return _in_patch_order(result, old_keys, [item[key] for item in patch], lambda i: i.get(key))


def _in_patch_order(
    items: list[Any], old: list[Any], patch: list[Any], key_of: Callable[[Any], Any] = lambda i: i
) -> list[Any]:
    """Order as Kubernetes does, given the keys of the old list and of the patch.

    The patch's items keep the patch's order. Another item goes before one of them only if it stood
    before it in the old list, so new items come first.
    """
    patched = sorted((i for i in items if key_of(i) in patch), key=lambda i: patch.index(key_of(i)))
    others = sorted(
        (i for i in items if key_of(i) not in patch), key=lambda i: old.index(key_of(i))
    )
    ordered = []
    for item in patched:
        place = old.index(key_of(item)) if key_of(item) in old else 0
        while others and old.index(key_of(others[0])) < place:
            ordered.append(others.pop(0))
        ordered.append(item)
    return ordered + others
