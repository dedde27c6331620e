"""The paths of the API server's resources."""

from functools import lru_cache
from urllib.parse import quote

from kbackup._kube.identity import ResourceType


def path_of(type: ResourceType, namespace: str = "", name: str = "") -> str:
    root = ["apis", type.group] if type.group else ["api"]
    scope = ["namespaces", namespace] if namespace and type.namespaced else []
    parts = [*root, type.version, *scope, type.resource, *([name] if name else [])]
    return "/" + "/".join(map(_escaped, parts))


@lru_cache(1024)
def _escaped(part: str) -> str:
    if part.strip("."):
        return quote(part, safe="")
    return part.replace(".", "%2E")  # Or a name such as ".." would be taken for a step up.
