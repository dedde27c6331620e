"""Tracking an object's live dependents while it is deleted and created again.

Each dependent carries a note of its lost reference meanwhile, so a restore that is killed between
the two can still link them when it is run again.
"""

import hashlib
import json
import threading

from kbackup._cluster.client import Client
from kbackup._cluster.listing import Found, Inventory, scan
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Key, ResourceType
from kbackup._kube.manifests import Manifest
from kbackup._model.marks import mark_of
from kbackup._restore.apply.marks import set_mark
from kbackup._restore.apply.owners import link, unless_deleted
from kbackup._restore.apply.writer import Writer, key_in

NOTE_PREFIX = "kbackup.io/pending-owner-"


class Dependents:
    """Finds the live dependents of an object, with one scan of a namespace for each wave."""

    def __init__(self, client: Client, catalog: Catalog) -> None:
        self._client, self._catalog = client, catalog
        self._scans: dict[str, Inventory] = {}
        self._lock = threading.Lock()

    def forget(self) -> None:
        self._scans.clear()

    def note(self, writer: Writer, key: Key, uid: str) -> None:
        """Leave a note on each dependent of the object that is about to be deleted."""
        for type, found in self._scan(key.namespace).found:
            for reference in found["metadata"].get("ownerReferences") or ():
                if reference["uid"] == uid:
                    # The note holds the dependent's UID, so that a copy made by a controller is
                    # ignored.
                    note = json.dumps([found["metadata"]["uid"], reference])
                    if _annotate(writer, type, found, note_for(key), note):
                        found["metadata"].setdefault("annotations", {})[note_for(key)] = note

    def unread(self, namespace: str) -> list[str]:
        """Return the types that the caller may not list, so that their objects get no note."""
        return sorted(place.type.id for place in self._scan(namespace).unread)

    def awaiting(self, key: Key) -> list[Found]:
        """Return the dependents that carry a note for this owner."""
        note, scanned = note_for(key), self._scan(key.namespace).found
        return [each for each in scanned if mark_of(each[1], note)]

    def relink(self, writer: Writer, key: Key, uid: str) -> list[Found]:
        """Link the dependents that carry a note to the new object, and remove the notes."""
        relinked = []
        for type, found in self._scan(key.namespace).found:
            if note := mark_of(found, note_for(key)):
                noted_on, reference = json.loads(note)
                live = writer.read(type, key_in(type, found))
                if live and live["metadata"]["uid"] == noted_on:
                    with unless_deleted():
                        link(writer, type, live, [{**reference, "uid": uid}])
                        relinked.append((type, live))
                _annotate(writer, type, found, note_for(key), None)
        return relinked

    def _scan(self, namespace: str) -> Inventory:
        with self._lock:
            if namespace not in self._scans:
                inventory = scan(self._client, self._catalog, [namespace], _matters)
                for _, _, error in inventory.unread:
                    if error.status != 403:
                        raise error
                self._scans[namespace] = inventory
            return self._scans[namespace]


def _matters(raw: bytes) -> bool:
    return b'"ownerReferences"' in raw or NOTE_PREFIX.encode() in raw


def _annotate(
    writer: Writer, type: ResourceType, found: Manifest, name: str, note: str | None
) -> bool:
    """Set or remove a note, and return whether the object was still there."""
    with unless_deleted():
        set_mark(writer, type, found, name, note)
        return True
    return False


def note_for(owner: Key) -> str:
    """Return the name of the annotation that holds a lost reference to this owner."""
    return NOTE_PREFIX + hashlib.sha256(repr(tuple(owner)).encode()).hexdigest()[:12]
