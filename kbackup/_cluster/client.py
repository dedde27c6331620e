"""Reading single objects."""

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
        identity, version = connection.fingerprint, ""
        try:
            version = decode(self.transport.request("GET", "/version").body).get("gitVersion", "")
            system = self.transport.request("GET", "/api/v1/namespaces/kube-system")
            identity = dig(decode(system.body), "metadata", "uid")
        except ApiError as error:
            # Any other fallback would move the backup to another series.
            if error.status not in (403, 404):
                raise
        return Source(id=identity, name=connection.name, server=connection.server, version=version)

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
