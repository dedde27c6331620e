"""Deciding what each watch event means for the backup."""

import hashlib
import threading
from collections.abc import Iterable

from kbackup._archive.log.format import Operation
from kbackup._archive.log.writer import LogWriter
from kbackup._base.errors import DamagedError
from kbackup._base.threads import poll
from kbackup._capture.capture import Captured
from kbackup._capture.scope import Scope, is_left_out_with_secrets
from kbackup._cluster.errors import ApiError
from kbackup._continuous.companions import Companions
from kbackup._kube.controllers import keeps_data_in_status
from kbackup._kube.identity import Entry, Key, ResourceType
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
        self._companions = Companions(self.scope.selection)
        self._lock = threading.Lock()
        """Held while one event is decided on and recorded, and never during a request."""
        self._fetching: dict[Key, object] = {}
        self._owed: dict[Key, list[Key]] = {}
        """What could not be fetched for an object's event. Its watch delivers that event again."""
        self.types_changed = threading.Event()
        self.namespaces_changed = threading.Event()
        self._seen: dict[Key, bytes] = {}
        """For objects that have had an event: a digest of their contents, or _OUTSIDE."""

    def replace_scope(self, scope: Scope) -> None:
        """Use a newly surveyed scope as it is."""
        with self._namespaces_lock:
            self._namespaces = dict(scope.namespaces)
            self._use(scope)

    def extend_scope(self, scope: Scope, relabel: bool) -> None:
        """Use a newly surveyed scope, but keep the known namespaces, and maybe their labels."""
        with self._namespaces_lock:
            for name, labels in scope.namespaces.items():
                if relabel or name not in self._namespaces:
                    self._namespaces[name] = labels
            self._use(scope)

    def _use(self, scope: Scope) -> None:
        self.scope = scope.with_namespaces(self._namespaces)
        self._companions.ownership.use(self.scope.selection)

    def take(self, event: str, entry: Entry, body: bytes) -> None:
        if entry.type.id in _DEFINING_TYPES:
            self.types_changed.set()
        elif entry.type.id == "namespaces" and event != "DELETED":
            self._follow_namespace(entry)
        if not self._may_ever_match(entry):
            return
        with self._lock:
            self._fetching.pop(entry.key, None)
            more = self._owed.pop(entry.key, []) + self._decide(event, entry, body)
        try:
            self._add_companions(more)
        except BaseException:
            self._owed[entry.key] = more
            raise

    def begin_base(self) -> None:
        with self._lock:
            self._companions.begin_base()

    def adopt_base(self, captured: Captured) -> None:
        """Go on from what a base has found to be needed and owned."""
        with self._lock:
            more = self._companions.adopt_base(captured, self.scope.selection)
        self._add_companions(more)

    def _decide(self, event: str, entry: Entry, body: bytes) -> list[Key]:
        """Record an event if it concerns the backup, and return what must come along now."""
        key, companions = entry.key, self._companions
        before = self._seen.pop(key, None)
        companions.see(event, entry, body)
        is_allowed = not (
            opted_out(entry.labels) or is_left_out_with_secrets(key, self.scope.selection)
        )
        owns = is_allowed and (self.scope.selection.owns(entry) or companions.is_owned(entry, body))
        if owns or (is_allowed and self._is_needed(entry, body)):
            operation = self._record(event, entry, body, before)
            return companions.note_recorded(operation, entry, body, owns)
        if event != "DELETED":
            self._seen[key] = _OUTSIDE
            if is_allowed:
                companions.note_outside(entry, body)
        # After a restart nothing is known of what is in the backup. A needless `left` is harmless.
        if event != "ADDED" and before != _OUTSIDE and self._could_have_matched(entry):
            if event == "DELETED" or not companions.may_be_owned(key):
                self._record_left(entry)
            else:
                self._seen.pop(key)
        return []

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

    def _record(self, event: str, entry: Entry, body: bytes, before: bytes | None) -> Operation:
        try:
            manifest = decode(body)
        except DamagedError:  # Too deep to look into, but that must not stop the watch.
            manifest = {"metadata": {}, "digest": hashlib.sha256(body).hexdigest()}
        metadata = manifest["metadata"]
        revision, terminating = metadata.get("resourceVersion", ""), "deletionTimestamp" in metadata
        operation: Operation = "deleted"
        if event != "DELETED":
            digest = self._seen[entry.key] = _digest_of_contents(entry.type, manifest)
            if event == "ADDED" or before == _OUTSIDE:
                operation = "added"
            else:
                operation = "status" if digest == before else "changed"
        self._log_writer.record(operation, entry, body, revision, terminating)
        return operation

    def _add_companions(self, wanted: Iterable[Key]) -> None:
        """Read and record the objects that have come to be needed or owned."""
        for key in wanted:
            type = self.scope.catalog.by_kind(key.group, key.kind)
            selection = self.scope.selection
            if type is None or selection.takes_all_of(type):
                continue
            if not (selection.may_add(type) or self._companions.ownership.may_add_type(type)):
                continue
            if key.name:
                self._fetch(type, key)
            else:
                self._add_companions(self._companions.search(self.scope, type))

    def _fetch(self, type: ResourceType, key: Key) -> None:
        with self._lock:
            is_recorded = self._seen.get(key, _OUTSIDE) != _OUTSIDE
            if is_recorded and key not in self._companions.ownership.waiting:
                return
            self._fetching[key] = token = object()
        try:
            raw = self.scope.client.get_raw(type, key.namespace, key.name)
        except ApiError as error:
            if error.status != 403:  # Otherwise the base has it as a gap.
                raise
            raw = None
        with self._lock:
            # If its own watch has told of it meanwhile, that version is no older.
            if self._fetching.get(key) is not token:
                return
            del self._fetching[key]
            more = self._decide("ADDED", *index_items(type, [raw])[0]) if raw else []
        self._add_companions(more)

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

    def _is_needed(self, entry: Entry, body: bytes) -> bool:
        needs, selection = self._companions.needs, self.scope.selection
        may_add = selection.may_add(entry.type) and not selection.excludes(entry.key)
        return bool(needs and may_add and needs.includes(entry, body))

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


def _digest_of_contents(type: ResourceType, manifest: Manifest) -> bytes:
    if not keeps_data_in_status(type):
        manifest.pop("status", None)
    for field in ("resourceVersion", "managedFields"):
        manifest["metadata"].pop(field, None)
    return hashlib.blake2b(encode(manifest), digest_size=8).digest()
