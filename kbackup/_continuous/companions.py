"""Following which unselected objects belong in a log, because selected ones need or own them."""

import threading

from kbackup._archive.log.format import Operation
from kbackup._capture.capture import Captured
from kbackup._capture.related import SEARCHED_KINDS, Needs
from kbackup._capture.scope import Scope
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import pages
from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._model.ownership import Ownership, Ties
from kbackup._model.selection import Selection


class Companions:
    """What is needed and owned, as of the last base and the events since.

    Each type has its own watch, so an object's event may come before or after that of the one
    which needs or owns it. The caller holds one lock for every call but `search`.
    """

    def __init__(self, selection: Selection) -> None:
        self.needs: Needs | None = None
        self.ownership = Ownership(selection)
        self._has_base = False
        self._recent_uids: set[str] = set()
        self._recent_keys: set[Key] = set()
        """The objects that have had an event since the newest base was begun."""
        self._searchable: dict[str, dict[str, tuple[Entry, bytes]]] = {}
        """Every object of each kind that has been searched, by kind and name."""
        self._searching = threading.Lock()

    def begin_base(self) -> None:
        self._recent_uids, self._recent_keys = set(), set()

    def adopt_base(self, captured: Captured, selection: Selection) -> list[Key]:
        """Lay the recent events over a base's findings. Returns the dependents that both missed."""
        self.needs = captured.needs and captured.needs.joined(self.needs)
        earlier, self.ownership, self._has_base = self.ownership, captured.ownership, True
        self._searchable = {}
        self.ownership.use(selection)
        for key in self._recent_keys:
            self.ownership.waiting.pop(key, None)
            if ties := earlier.waiting.get(key):
                self.ownership.wait(key, ties)
        for uid in self._recent_uids:
            self.ownership.take(uid)
        return sorted(self.ownership.ready())

    def see(self, event: str, entry: Entry, body: bytes) -> None:
        """Note any event, before it is decided on."""
        if self.ownership.may_add_type(entry.type):
            self.ownership.waiting.pop(entry.key, None)
            self._recent_keys.add(entry.key)
        known = self._searchable.get(entry.type.qualified_kind)
        if known is not None and event == "DELETED":
            known.pop(entry.name, None)
        elif known is not None:
            known[entry.name] = entry, body

    def is_owned(self, entry: Entry, body: bytes) -> bool:
        return self.ownership.may_add(entry) and self.ownership.is_owned(Ties.of(body))

    def may_be_owned(self, key: Key) -> bool:
        """Return whether only the first base after a restart can tell if an object is owned."""
        return not self._has_base and key in self.ownership.waiting

    def note_outside(self, entry: Entry, body: bytes) -> None:
        if self.ownership.may_add(entry):
            self.ownership.wait(entry.key, Ties.of(body))

    def note_recorded(
        self, operation: Operation, entry: Entry, body: bytes, owns: bool
    ) -> list[Key]:
        """Note an object of the log, and return what must newly come along with it."""
        if operation == "deleted":
            return []
        new = []
        # A StatefulSet's status names the revision that it needs.
        if self.needs and (operation != "status" or entry.type.id == "statefulsets.apps"):
            new = self.needs.note(entry, body)
        if owns and self.ownership.applies:
            self._recent_uids.add(uid := Ties.of(body).uid)
            self.ownership.take(uid)
        return [*new, *sorted(self.ownership.ready())]

    def search(self, scope: Scope, type: ResourceType) -> list[Key]:
        """Return the newly needed objects of one of the SEARCHED_KINDS.

        The kind is listed at most once between two bases, and its events keep that list current.
        """
        kind, needs = type.qualified_kind, self.needs
        found: dict[str, tuple[Entry, bytes]] = {}
        assert needs
        assert kind in SEARCHED_KINDS
        with self._searching:
            if (known := self._searchable.setdefault(kind, found)) is found:
                try:
                    for page in pages(scope.client.transport, type, outlast_compaction=True):
                        for entry, body in page.objects:
                            known.setdefault(entry.name, (entry, body))
                except BaseException as error:
                    # A base has what is forbidden as a gap.
                    if not (isinstance(error, ApiError) and error.status == 403):
                        self._searchable.pop(kind, None)
                        raise
        others = (pair for pair in list(known.values()) if pair[0].name not in needs.names[kind])
        return [entry.key for entry, body in others if needs.includes(entry, body)]
