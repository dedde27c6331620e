"""Deciding what each watch event means for the backup."""

import hashlib
import threading

from kbackup._archive.log.format import Operation
from kbackup._archive.log.writer import LogWriter
from kbackup._base.errors import DamagedError
from kbackup._base.threads import poll
from kbackup._capture.related import Needs
from kbackup._capture.scope import Scope, is_left_out_with_secrets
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
    """Turns watch events into changes of the log, and keeps the namespaces' labels current.

    Filters are applied here, not by the server, which would report leaving them as deletion.
    """

    def __init__(self, scope: Scope, log_writer: LogWriter) -> None:
        self._log_writer = log_writer
        self._namespaces = dict(scope.namespaces)
        self._namespaces_lock = threading.Lock()
        self.scope = scope.with_namespaces(self._namespaces)
        self.needs: Needs | None = None
        self.types_changed = threading.Event()
        self.namespaces_changed = threading.Event()
        self._seen: dict[Key, bytes] = {}
        """For objects that have had an event: a digest of all but the status, or _OUTSIDE."""

    def replace_scope(self, scope: Scope) -> None:
        """Use a newly surveyed scope as it is."""
        with self._namespaces_lock:
            self._namespaces = dict(scope.namespaces)
            self.scope = scope.with_namespaces(self._namespaces)

    def extend_scope(self, scope: Scope, relabel: bool) -> None:
        """Use a newly surveyed scope, but keep the known namespaces, and maybe their labels."""
        with self._namespaces_lock:
            for name, labels in scope.namespaces.items():
                if relabel or name not in self._namespaces:
                    self._namespaces[name] = labels
            self.scope = scope.with_namespaces(self._namespaces)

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
            self._record_left(entry)

    def _record_left(self, entry: Entry) -> None:
        """Record that an object no longer matches, by its name alone."""
        metadata = {"name": entry.name}
        if entry.namespace:
            metadata["namespace"] = entry.namespace
        stub = {"apiVersion": entry.type.api_version, "kind": entry.type.kind, "metadata": metadata}
        unlabelled = Entry(entry.type, entry.namespace, entry.name, {})
        self._log_writer.record("left", unlabelled, encode(stub), "", False)

    def forget(self) -> None:
        """Forget what the events showed, because some may have been missed or undone."""
        self._seen.clear()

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
            if event == "ADDED" or before == _OUTSIDE:
                operation = "added"
            else:
                operation = "status" if digest == before else "changed"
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
            self.take("ADDED", *index_items(type, [raw])[0])

    def _may_ever_match(self, entry: Entry) -> bool:
        if not entry.namespace:
            return True
        if self.scope.selection.filters.namespace_selector:
            # A new namespace's first objects can overtake the namespace itself.
            poll(lambda: entry.namespace in self._namespaces, 2)
        return self._covers(entry.namespace)

    def _covers(self, namespace: str) -> bool:
        scope = self.scope
        wanted = scope.selection.wants_namespace(namespace)
        return wanted and not opted_out(scope.namespaces.get(namespace, {}))

    def _matches(self, entry: Entry, body: bytes) -> bool:
        selection = self.scope.selection
        if opted_out(entry.labels) or is_left_out_with_secrets(entry.key, selection):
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
        with self._namespaces_lock:
            was_known, was_covered = entry.name in self._namespaces, self._covers(entry.name)
            self._namespaces[entry.name] = dict(entry.labels)
            if was_known and was_covered != self._covers(entry.name):
                self.namespaces_changed.set()


def _digest_without_status(manifest: Manifest) -> bytes:
    manifest.pop("status", None)
    for field in ("resourceVersion", "managedFields"):
        manifest["metadata"].pop(field, None)
    return hashlib.blake2b(encode(manifest), digest_size=8).digest()
