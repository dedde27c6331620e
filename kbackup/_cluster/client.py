"""Reading and writing objects."""

import hashlib
from typing import Any

from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import pages
from kbackup._cluster.paths import path_of
from kbackup._cluster.transport import Answer, Transport
from kbackup._kube.identity import ResourceType
from kbackup._kube.manifests import Manifest, decode, dig, encode
from kbackup._kube.metadata import DEFAULT_MANAGER
from kbackup._kube.types.constants import CONFIG_MAPS
from kbackup._model.results import Source


class Client:
    """Reads and writes the objects of one cluster, and tells which cluster it is."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.concurrency = transport.concurrency

    def source(self) -> Source:
        connection = self.transport.connection
        version = self._if_allowed("/version")
        system = self._if_allowed("/api/v1/namespaces/kube-system")
        own = connection.namespace or "default"
        published = self._if_allowed(path_of(CONFIG_MAPS, own, "kube-root-ca.crt"))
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

    def all(self, type: ResourceType, namespace: str = "", **query: Any) -> list[Manifest]:
        """List a type that has few objects. `query` may hold selectors."""
        found = pages(self.transport, type, namespace, query=query, outlast_compaction=True)
        return [decode(body) for page in found for _, body in page.objects]

    def create(self, type: ResourceType, manifest: Manifest, **query: Any) -> Answer:
        """Create an object. `query` may hold fieldManager, dryRun and fieldValidation."""
        path = path_of(type, dig(manifest, "metadata", "namespace") or "")
        body = encode({"apiVersion": type.api_version, "kind": type.kind, **manifest})
        query = {"fieldManager": DEFAULT_MANAGER, **query}
        return self.transport.request("POST", path, query, body=body)

    def patch(
        self,
        type: ResourceType,
        namespace: str,
        name: str,
        patch: Manifest | list[Manifest],
        subresource: str = "",
        **query: Any,
    ) -> Answer:
        """Send a mapping as a merge patch, or a list as a JSON Patch."""
        path = "/".join(filter(None, [path_of(type, namespace, name), subresource]))
        content_type = f"application/{'json' if isinstance(patch, list) else 'merge'}-patch+json"
        query = {"fieldManager": DEFAULT_MANAGER, **query}
        return self.transport.request(
            "PATCH", path, query, body=encode(patch), content_type=content_type
        )

    def delete(
        self,
        type: ResourceType,
        namespace: str,
        name: str,
        options: Manifest,
        dry_run: bool = False,
    ) -> Answer:
        """Delete an object with these DeleteOptions."""
        # The server takes a dry run from the body, and a proxy may look for it in the query.
        body = encode({**options, "dryRun": ["All"]} if dry_run else options)
        query = {"dryRun": dry_run and "All"}
        return self.transport.request("DELETE", path_of(type, namespace, name), query, body=body)
