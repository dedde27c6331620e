"""Finding the objects that come along because a selected one owns them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._kube.selectors import Selector
from kbackup._model.objects import ObjectSet, OnDamage
from kbackup._model.selection import Selection

# Their owners always make them again, and they are most of a cluster's objects.
_MADE_AGAIN = ("pods", "endpointslices.discovery.k8s.io")


class _Identified(msgspec.Struct, gc=False):
    uid: str | None = None


class _WithOwners(_Identified, rename="camel", gc=False):
    owner_references: list[_Identified] | None = None


class _Owned(msgspec.Struct, gc=False):
    metadata: _WithOwners


_decode = msgspec.json.Decoder(_Owned).decode


class Ties(NamedTuple):
    """An object's UID, and those of its owners."""

    uid: str
    owners: tuple[str, ...]

    @classmethod
    def of(cls, body: bytes) -> "Ties":
        try:
            metadata = _decode(body).metadata
        except (msgspec.DecodeError, RecursionError):  # Whoever uses the object reports that.
            return cls("", ())
        owners = tuple(each.uid for each in metadata.owner_references or () if each.uid)
        return cls(metadata.uid or "", owners)


class Ownership:
    """Tells which unselected objects have an owner that is taken, in whatever order they are seen.

    Labels and Helm's marks are not passed on to dependents, so those two filters do not apply to
    them. Every other filter does. Of threads, only one at a time may use an instance.
    """

    def __init__(self, selection: Selection) -> None:
        filters = selection.filters
        self.applies = bool(filters.selector or filters.or_selectors or filters.helm_releases)
        self.taken: set[str] = set()
        """The UIDs of the objects whose dependents come along."""
        self.waiting: dict[Key, Ties] = {}
        """The dependents that have not come along so far."""
        self._by_owner: dict[str, set[Key]] = defaultdict(set)
        self._ready: set[Key] = set()
        self._required = _exclusions(filters.selector)
        self._alternatives = [_exclusions(text) for text in filters.or_selectors]
        self.use(selection)

    def use(self, selection: Selection) -> None:
        """Go on with the same filters, resolved against newer types and namespaces."""
        unlabelled = {"selector": None, "or_selectors": (), "helm_releases": ()}
        filters = selection.filters.model_copy(update=unlabelled)
        self._selection = selection
        self._others = Selection(
            filters, selection.catalog, selection.namespace_labels, lenient=True
        )

    def may_add_type(self, type: ResourceType) -> bool:
        return self.applies and type.id not in _MADE_AGAIN and self._selection.wants_type(type)

    def may_add(self, entry: Entry) -> bool:
        """Return whether an object comes along if its owner is taken."""
        if not (self.may_add_type(entry.type) and self._others.wants_object(entry)):
            return False
        if entry.release and self._selection.filters.helm_releases:
            return False  # Its own marks say to which release it belongs.
        return self._required.matches(entry.labels) and (
            not self._alternatives or any(s.matches(entry.labels) for s in self._alternatives)
        )

    def is_owned(self, ties: Ties) -> bool:
        return not self.taken.isdisjoint(ties.owners)

    def take(self, uid: str) -> None:
        """Note an object that is selected or has come along."""
        if uid:
            self.taken.add(uid)
            self._ready |= self._by_owner.pop(uid, set())

    def wait(self, key: Key, ties: Ties) -> None:
        """Note an object that `may_add` allows, and that is not selected."""
        if ties.owners:
            self.waiting[key] = ties
        if self.is_owned(ties):
            self._ready.add(key)
        for uid in ties.owners:
            self._by_owner[uid].add(key)

    def ready(self) -> set[Key]:
        """Return the waiting objects whose owners were taken since the last call."""
        keys, self._ready = self._ready, set()
        return {k for k in keys if k in self.waiting and self.is_owned(self.waiting[k])}

    def take_all_owned(self) -> set[Key]:
        """Take the waiting objects that a taken one owns, at any depth, and return them."""
        found: set[Key] = set()
        while keys := self.ready():
            found |= keys
            for key in keys:
                self.take(self.waiting.pop(key).uid)
        return found


def _exclusions(text: str | None) -> Selector:
    """Return the terms of a selector that rule labels out. They hold for dependents too."""
    terms = Selector.parse(text).requirements if text else ()
    return Selector(tuple(term for term in terms if term.operator in ("notin", "absent")))


def owned_by_selected(
    objects: ObjectSet, selection: Selection, on_damage: OnDamage | None = None
) -> list[Entry]:
    """Return the saved objects that come along with the selected ones as their dependents."""
    ownership = Ownership(selection)
    selected = {e.key: e for e in objects.select(selection)} if ownership.applies else {}
    # An owner in a namespace owns nothing outside it.
    homes = {key.namespace for key in selected}
    others = {
        entry.key: entry
        for type in filter(ownership.may_add_type, objects.types)
        for entry in _entries_in(objects, type, homes)
        if entry.key not in selected and ownership.may_add(entry)
    }
    for entry, body in objects.read(others.values(), on_damage):
        ownership.wait(entry.key, Ties.of(body))
    for _, body in objects.read(selected.values() if ownership.waiting else (), on_damage):
        ownership.take(Ties.of(body).uid)
    return [others[key] for key in sorted(ownership.take_all_owned())]


def _entries_in(objects: ObjectSet, type: ResourceType, homes: set[str]) -> Iterable[Entry]:
    if "" in homes:
        return objects.entries(type)
    return (entry for home in sorted(homes) for entry in objects.entries(type, home))
