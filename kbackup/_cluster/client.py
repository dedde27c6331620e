"""Reading single objects."""

import hashlib
from functools import lru_cache
from urllib.parse import quote

from kbackup._cluster.errors import ApiError
from kbackup._cluster.transport import Transport
from kbackup._kube.identity import ResourceType
from kbackup._kube.manifests import Manifest, decode, dig
from kbackup._model.results import Source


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


class Client:
    """Reads single objects from one cluster, and tells which cluster it is."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.concurrency = transport.concurrency

    def source(self) -> Source:
        connection = self.transport.connection
        version = self._if_allowed("/version")
        system = self._if_allowed("/api/v1/namespaces/kube-system")
        own = _escaped(connection.namespace or "default")
        published = self._if_allowed(f"/api/v1/namespaces/{own}/configmaps/kube-root-ca.crt")
        root_ca = dig(published, "data", "ca.crt")
        return Source(
            id=dig(system, "metadata", "uid") or connection.fingerprint,
            name=connection.name,
            server=connection.server,
            version=dig(version, "gitVersion") or "",
            fingerprint=connection.fingerprint,
            root_ca=hashlib.sha256(root_ca.encode()).hexdigest()[:32] if root_ca else "",
        )

    def _if_allowed(self, path: str) -> Manifest | None:
        try:
            return decode(self.transport.request("GET", path).body)
        except ApiError as error:
            # Any other fallback would move a backup to another series.
            if error.status not in (403, 404):
                raise
            return None

    def get_raw(self, type: ResourceType, namespace: str, name: str) -> bytes | None:
        try:
            return self.transport.request("GET", path_of(type, namespace, name)).body
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def get(self, type: ResourceType, namespace: str, name: str) -> Manifest | None:
        raw = self.get_raw(type, namespace, name)
        return None if raw is None else decode(raw)
