"""Keeping hold of an object's live dependents while it is deleted and created again.

Each dependent carries a note of its lost reference meanwhile, so a restore that is killed between
the two can still link them when it is run again.
"""

import hashlib
import json
import threading
from collections.abc import Iterator

from kbackup._base.threads import map_each
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import METADATA_ONLY, pages
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Key, ResourceType
from kbackup._kube.manifests import Manifest, decode, dig
from kbackup._restore.apply.owners import link, patch_live

_NOTE_PREFIX = "kbackup.io/pending-owner-"

Found = tuple[ResourceType, Manifest]


class Dependents:
    def __init__(self, client: Client, catalog: Catalog) -> None:
        self._client, self._catalog = client, catalog
        self._scans: dict[str, list[Found]] = {}
        self._lock = threading.Lock()

    def forget(self) -> None:
        self._scans.clear()

    def note(self, key: Key, uid: str) -> None:
        for type, found in self._scan(key.namespace):
            for reference in found["metadata"].get("ownerReferences") or ():
                if reference["uid"] == uid:
                    # With its own UID, a copy that a controller makes of the note is ignored.
                    note = {_annotation(key): json.dumps([found["metadata"]["uid"], reference])}
                    if self._annotate(type, found, note):
                        found["metadata"].setdefault("annotations", {}).update(note)

    def await_owner(self, key: Key) -> bool:
        note = _annotation(key)
        return any(
            dig(found, "metadata", "annotations", note) for _, found in self._scan(key.namespace)
        )

    def relink(self, key: Key, uid: str) -> list[Found]:
        relinked = []
        for type, found in self._scan(key.namespace):
            metadata = found["metadata"]
            if note := dig(metadata, "annotations", _annotation(key)):
                noted_on, reference = json.loads(note)
                live = self._client.get(type, metadata.get("namespace", ""), metadata["name"])
                if live and live["metadata"]["uid"] == noted_on:
                    link(self._client, type, live, [{**reference, "uid": uid}])
                    relinked.append((type, live))
                self._annotate(type, found, {_annotation(key): None})
        return relinked

    def _annotate(self, type: ResourceType, found: Manifest, annotations: Manifest) -> bool:
        try:
            patch_live(self._client, type, found, {"metadata": {"annotations": annotations}})
        except ApiError as refusal:
            if refusal.status != 404 and "metadata.uid" not in refusal.fields:
                raise
            return False
        return True

    def _scan(self, namespace: str) -> list[Found]:
        with self._lock:
            if namespace not in self._scans:
                types = [
                    type
                    for type in self._catalog
                    if {"list", "patch"} <= set(type.verbs)
                    and (type.namespaced or not namespace)
                    and type.id != "events"
                    and self._catalog.original(type) is type
                ]
                each = map_each(
                    lambda t: list(self._owned(t, namespace)), types, self._client.concurrency
                )
                self._scans[namespace] = [found for of_type in each for found in of_type]
            return self._scans[namespace]

    def _owned(self, type: ResourceType, namespace: str) -> Iterator[Found]:
        try:
            for page in pages(self._client.transport, type, namespace, accept=METADATA_ONLY):
                for _, raw in page.objects:
                    if b'"ownerReferences"' in raw or _NOTE_PREFIX.encode() in raw:
                        metadata = decode(raw)["metadata"]
                        metadata.pop("managedFields", None)
                        yield type, {"metadata": metadata}
        except ApiError as refusal:
            if refusal.status not in (403, 404):
                raise


def _annotation(owner: Key) -> str:
    return _NOTE_PREFIX + hashlib.sha256(repr(tuple(owner)).encode()).hexdigest()[:12]
