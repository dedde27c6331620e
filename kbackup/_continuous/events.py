"""Deciding what each watch event means for the backup."""

import hashlib
import threading
from collections.abc import Iterable

from kbackup._archive.log.format import Operation
from kbackup._archive.log.writer import LogWriter
from kbackup._base.errors import DamagedError
from kbackup._base.threads import poll
from kbackup._capture.related import Needs
from kbackup._capture.scope import Scope
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import Entry, Key
from kbackup._kube.manifests import Manifest, decode, encode, index_items
from kbackup._model.selection import opted_out

_DEFINING_TYPES = (
    "customresourcedefinitions.apiextensions.k8s.io",
    "apiservices.apiregistration.k8s.io",
)
_OUTSIDE = b"outside"


class EventRecorder:
    """Filters are applied here, not by the server, which would report leaving them as deletion."""

    def __init__(self, scope: Scope, log_writer: LogWriter) -> None:
        self.scope, self._log_writer = scope, log_writer
        self.needs: Needs | None = None
        self.types_changed = threading.Event()
        self.namespaces_changed = threading.Event()
        self._seen: dict[Key, bytes] = {}
        """For objects that have had an event: a digest of all but the status, or _OUTSIDE."""

    def take(self, event: str, entry: Entry, body: bytes) -> None:
        if entry.type.id in _DEFINING_TYPES:
            self.types_changed.set()
        elif entry.type.id == "namespaces" and event != "DELETED":
            self._follow_namespace(entry)
        if not self._may_ever_match(entry):
            return
        key = entry.key
        before = self._seen.pop(key, None)
        if self._matches(entry, body):
            self._record(event, entry, body, before)
            return
        if event != "DELETED":
            self._seen[key] = _OUTSIDE
        # After a restart nothing is known of what is in the backup. A needless `left` is harmless.
        if event != "ADDED" and before != _OUTSIDE and self._could_have_matched(entry):
            identity = {"name": entry.name} | (
                {"namespace": entry.namespace} if entry.namespace else {}
            )
            stub = {
                "apiVersion": entry.type.api_version,
                "kind": entry.type.kind,
                "metadata": identity,
            }
            self._log_writer.record(
                "left", Entry(entry.type, entry.namespace, entry.name, {}), encode(stub), "", False
            )

    def forget(self) -> None:
        """Forget what the events showed, because some may have been missed or undone."""
        self._seen.clear()

    def take_all(self, objects: Iterable[tuple[Entry, bytes]]) -> None:
        for entry, body in objects:
            self.take("ADDED", entry, body)

    def _record(self, event: str, entry: Entry, body: bytes, before: bytes | None) -> None:
        try:
            manifest = decode(body)
        except DamagedError:  # Too deep to look into, but that must not stop the watch.
            manifest = {"metadata": {}, "digest": hashlib.sha256(body).hexdigest()}
        metadata = manifest["metadata"]
        revision, terminating = metadata.get("resourceVersion", ""), "deletionTimestamp" in metadata
        operation: Operation = "deleted"
        if event != "DELETED":
            digest = self._seen[entry.key] = _digest_without_status(manifest)
            is_new = event == "ADDED" or before == _OUTSIDE
            operation = "added" if is_new else "status" if digest == before else "changed"
        self._log_writer.record(operation, entry, body, revision, terminating)
        if self.needs and operation in ("added", "changed"):
            for kind, name in self.needs.note(entry, body):
                self._fetch_needed(kind, name)

    def _fetch_needed(self, kind: str, name: str) -> None:
        type, selection = self.scope.catalog.named(kind), self.scope.selection
        if type is None or not selection.may_add(type) or selection.takes_all_of(type):
            return
        try:
            raw = self.scope.client.get_raw(type, "", name)
        except ApiError as error:
            if error.status != 403:  # Otherwise the base has it as a gap.
                raise
            return
        # If its own watch has recorded it meanwhile, that version is no older.
        if raw and self._seen.get(Key.of(kind, name), _OUTSIDE) == _OUTSIDE:
            self.take_all(index_items(type, [raw]))

    def _may_ever_match(self, entry: Entry) -> bool:
        if not entry.namespace:
            return True
        scope = self.scope
        if scope.selection.filters.namespace_selector:
            # A new namespace's first objects can overtake the namespace itself.
            poll(lambda: entry.namespace in scope.namespaces, 2)
        wanted = scope.selection.wants_namespace(entry.namespace)
        return wanted and not opted_out(scope.namespaces.get(entry.namespace, {}))

    def _matches(self, entry: Entry, body: bytes) -> bool:
        selection = self.scope.selection
        if opted_out(entry.labels):
            return False
        if selection.owns(entry):
            return True
        shared = not entry.namespace and selection.may_add(entry.type)
        return bool(shared and self.needs and self.needs.includes(entry, body))

    def _could_have_matched(self, entry: Entry) -> bool:
        filters = self.scope.selection.filters
        by_labels = filters.selector or filters.or_selectors or filters.helm_releases
        return self.scope.selection.wants_type(entry.type) and bool(
            by_labels or opted_out(entry.labels)
        )

    def _follow_namespace(self, entry: Entry) -> None:
        scope = self.scope

        def is_in() -> bool:
            return scope.selection.wants_namespace(entry.name) and not opted_out(
                scope.namespaces[entry.name]
            )

        was_in = is_in() if entry.name in scope.namespaces else None
        scope.namespaces[entry.name] = dict(entry.labels)
        if was_in is not None and was_in != is_in():
            self.namespaces_changed.set()


def _digest_without_status(manifest: Manifest) -> bytes:
    manifest.pop("status", None)
    for field in ("resourceVersion", "managedFields"):
        manifest["metadata"].pop(field, None)
    return hashlib.blake2b(encode(manifest), digest_size=8).digest()
