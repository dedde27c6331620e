"""The layouts of OpenShift's must-gather and of Troubleshoot's support bundles."""

import re

from kbackup._kube.identity import ResourceType
from kbackup._kube.manifests import Manifest, dig, encode
from kbackup._kube.types.builtin import builtin_catalog
from kbackup._model.results import Gap

IN_MUST_GATHER = re.compile(r"(?:^|/)(?:cluster-scoped-resources|namespaces/[^/]+/core)/")
SIGN_OF_TROUBLESHOOT = re.compile(r"(?:^|/)cluster-resources/(?:groups|resources)\.json$")
IN_TROUBLESHOOT = re.compile(r"(?:^|/)cluster-resources/")

_COLLECTED = re.compile(r"(?:^|/)cluster-resources/([A-Za-z-]+?)(?:(-errors|-info)|/[^/]+)?\.json$")
_CUSTOM_ERRORS = re.compile(r"(?:^|/)cluster-resources/(?:[a-z-]+/)?custom-resources-errors\.json$")
_CUSTOM = re.compile(
    r"/custom-resources/(?P<resource>[^/.]+)\.(?P<group>[^/]+)(?:/(?P<namespace>[^/.]+))?\.\w+$"
)
_GATHERED = re.compile(
    r"(?:^|/)(?:cluster-scoped-resources|namespaces/(?P<namespace>[^/]+))"
    r"/(?!pods/)(?P<group>[^/]+)/(?P<resource>[a-z0-9-]+)(?:/[^/]+)?\.(?:yaml|json)$"
)
# A Namespace and each Pod have a folder, with a file of the same name.
_GATHERED_ALONE = re.compile(r"(?:^|/)namespaces/(?:(?P<pods_of>[^/]+)/pods/)?([^/]+)/\2\.yaml$")
_SELF_LINK = re.compile(r"/(?:api|apis/([^/]+))/([^/]+)/(?:namespaces/[^/]+/)?([^/]+)/[^/]+")
# Troubleshoot's other names are those of the resources, with dashes between their words.
_RESOURCES = {
    "ingress": "ingresses",
    "network-policy": "networkpolicies",
    "resource-quota": "resourcequotas",
    "storage": "storageclasses",
    "pvs": "persistentvolumes",
    "pvcs": "persistentvolumeclaims",
}
_TYPES = {type.resource: type for type in builtin_catalog()}


def implied_type(item: Manifest, path: str) -> Manifest:
    """Return the apiVersion and kind of an object that was saved without them, if they are known.

    Go's typed clients clear both, and older versions of these tools did not put them back.
    """
    link = _SELF_LINK.fullmatch(str(dig(item, "metadata", "selfLink")))
    if link and (type := _TYPES.get(link[3])) and link[1] in (type.group or None, "extensions"):
        return {"apiVersion": "/".join(filter(None, link.group(1, 2))), "kind": type.kind}
    if not (dig(item, "metadata", "uid") and (type := _type_in(path))):
        return {}
    is_beta = (type.kind == "Ingress" and b'"serviceName":' in encode(item.get("spec"))) or (
        type.kind == "CustomResourceDefinition" and dig(item, "spec", "version")
    )
    return {"apiVersion": (type.at("v1beta1") if is_beta else type).api_version, "kind": type.kind}


def gap_noted_in(path: str, content: bytes) -> Gap | None:
    """Return the gap that a file of Troubleshoot's errors stands for."""
    found = _COLLECTED.search(path)
    type = _type_in(path) if found and found[2] else None
    if not (type or _CUSTOM_ERRORS.search(path)) or content.strip() in (b"", b"null", b"[]", b"{}"):
        return None
    group, resource = (type.group, type.resource) if type else ("*", "*")
    return Gap(group=group, resource=resource, reason=f"not all could be collected, as {path} says")


def is_place_in_troubleshoot(path: str) -> bool:
    """Return whether Troubleshoot writes objects to a file of this path."""
    if (found := _COLLECTED.search(path)) and _type_in(path):
        return not found[2]
    return bool(IN_TROUBLESHOOT.search(path) and _CUSTOM.search(path))


def is_place_in_must_gather(path: str) -> bool:
    """Return whether must-gather writes objects to a file of this path."""
    return bool(_GATHERED.search(path) or _GATHERED_ALONE.search(path))


def gap_of_damaged(path: str, reason: str) -> Gap:
    """Return the gap that a damaged file leaves, as narrow as its path tells."""
    if type := _type_in(path):
        return Gap(group=type.group, resource=type.resource, reason=reason)
    if found := _CUSTOM.search(path) or _GATHERED.search(path):
        group = "" if found["group"] == "core" else found["group"]
        namespace = found["namespace"]
        return Gap(group=group, resource=found["resource"], namespace=namespace, reason=reason)
    if found := _GATHERED_ALONE.search(path):
        resource = "pods" if found["pods_of"] else "namespaces"
        return Gap(group="", resource=resource, namespace=found["pods_of"], reason=reason)
    return Gap(group="*", resource="*", reason=reason)


def _type_in(path: str) -> ResourceType | None:
    found = _COLLECTED.search(path)
    return (
        _TYPES.get(_RESOURCES.get(found[1], found[1].replace("-", "").lower())) if found else None
    )
