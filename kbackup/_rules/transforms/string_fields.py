"""Telling whether a field holds a string, also where the object does not have it yet."""

import re
from collections.abc import Sequence
from typing import Any

from kbackup._kube.identity import is_builtin_group
from kbackup._kube.manifests import Manifest, dig, each, key_of

# Each pattern matches the end of a path. Custom resources embed these too.
_IN_ANY_KIND = re.compile(
    r"""/(
        (metadata/(labels|annotations|finalizers)|matchLabels|nodeSelector)/[^/]+
        | matchExpressions/\d+/values/[^/]+
        | tolerations/\d+/value
        | (containers|initContainers)/\d+/((args|command)/[^/]+|env/\d+/value)
    )$""",
    re.VERBOSE,
)
_IN_BUILTIN_KINDS = re.compile(
    r"""/(
        (volumeAttributes|flexVolume/options)/[^/]+
        | (command|values|mountOptions|resourceNames)/[^/]+
        | spec/selector/(?!matchLabels$|matchExpressions$)[^/]+
        | (httpHeaders|sysctls|options)/\d+/value
        | name | namespace | key | path | subPath | hostname | subdomain | [a-z][A-Za-z]*Name
    )$ | ^/(data|stringData|binaryData|parameters)/[^/]+$""",
    re.VERBOSE,
)
_FREE_FORM = ("CustomResourceDefinition", "ControllerRevision")
_NUMBER_OR_STRING = frozenset(
    {"port", "targetPort", "servicePort", "maxSurge", "maxUnavailable", "minAvailable"}
)


def is_string_field(manifest: Manifest, path: Sequence[str], definition: Manifest | None) -> bool:
    """Return whether only a string fits at the path. `definition` is a custom resource's CRD."""
    if declared := _declared_type(manifest, path, definition):
        return declared == "string"
    text = "".join(f"/{name.replace('/', '~1')}" for name in path)
    if _IN_ANY_KIND.search(text):
        return True
    key = key_of(manifest)
    if not is_builtin_group(key.group) or key.kind in _FREE_FORM:
        return False
    if _IN_BUILTIN_KINDS.search(text):
        return True
    return isinstance(_value_at(manifest, path), str) and path[-1] not in _NUMBER_OR_STRING


def _declared_type(manifest: Manifest, path: Sequence[str], definition: Manifest | None) -> str:
    version = manifest["apiVersion"].rpartition("/")[2]
    served = (v for v in each(definition, "spec", "versions") if v.get("name") == version)
    schema = dig(next(served, None), "schema", "openAPIV3Schema")
    for name in path:
        schema = (
            dig(schema, "properties", name)
            or dig(schema, "additionalProperties")
            or dig(schema, "items")
        )
    return dig(schema, "type") or ""


def _value_at(value: Any, path: Sequence[str]) -> Any:
    for name in path:
        if isinstance(value, list) and name.isdecimal() and int(name) < len(value):
            value = value[int(name)]
        else:
            value = dig(value, name)
    return value
