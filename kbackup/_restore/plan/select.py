"""Selecting what was asked for, and what that needs. It reads no cluster."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property, partial

from kbackup._base.errors import DamagedError
from kbackup._kube.addons import is_system_namespace
from kbackup._kube.grants import GRANT_KINDS, as_grantee, grantees
from kbackup._kube.identity import CRD, NAMESPACE, Entry, Key, ResourceType
from kbackup._kube.manifests import NO_LABELS
from kbackup._kube.types.constants import NAMESPACES
from kbackup._model.filters import Filters
from kbackup._model.objects import ObjectSet
from kbackup._model.ownership import owned_by_selected
from kbackup._model.results import Gap
from kbackup._model.selection import Selection
from kbackup._restore.plan.versions import choose_version
from kbackup._restore.types import Candidate, Create, Decision
from kbackup._restore.volume_types import OpenFiles
from kbackup._rules.context import RuleInputs


class _OwnedEntries:
    """The saved objects that come along with what one selection selects, as its dependents."""

    def __init__(self, objects: ObjectSet, selection: Selection) -> None:
        self.gaps: dict[str, Gap] = {}
        """By type, the damage that may hide some."""
        found = owned_by_selected(objects, selection, self._note_damage)
        self.by_key = {entry.key: entry for entry in found}

    def _note_damage(self, entries: list[Entry], error: DamagedError) -> None:
        reason = f"what the selected objects own is not known: {str(error).rstrip('.')}"
        for type in {entry.type for entry in entries}:
            self.gaps[type.id] = Gap(group=type.group, resource=type.resource, reason=reason)


@dataclass(frozen=True)
class Request:
    """Which of the saved objects to restore."""

    objects: ObjectSet
    selections: tuple[Selection, ...]
    """The plan's filters, and then those of each narrowing."""
    only: Collection[Key] | None = None
    """The only objects to ask for, or None for no such limit."""
    within: Collection[Key] | None = None
    """The objects of the plan that is being narrowed."""
    taken_here: datetime | None = None
    """When the objects were saved, if that was in the target itself."""
    is_for_another_cluster: bool = False
    open_files: OpenFiles | None = None
    """Opens the saved files of volumes. Needed only if the backup has any."""
    leftovers: Mapping[Key, str] = field(default_factory=dict)
    """The UIDs of the dependents that an earlier run was to delete after their owners."""
    overwritten: Mapping[Key, str] = field(default_factory=dict)
    """The claims and workloads whose data an earlier run has overwritten, each with its name."""
    may_delete: Collection[Key] | None = None
    """The deletions of the plan that is being narrowed."""
    picked: Collection[Key] | None = None
    """The objects of that plan that stay in it, or None if only the filters decide."""
    left_out: Collection[Key] = ()
    """The objects that must not even come along."""

    @cached_property
    def known_as_added(self) -> set[Key]:
        """The keys in `only` that the backup lacks, such as those that a diff found added."""
        return {key for key in self.only or () if self.objects.find(key) is None}

    @cached_property
    def named_kinds(self) -> set[str]:
        return {id for selection in self.selections for id in selection.named_kinds}

    @cached_property
    def _naming_filters(self) -> list[Filters]:
        given = (selection.filters for selection in self.selections)
        return [each for each in given if each.namespaces or each.names or each.helm_releases]

    @cached_property
    def _owned(self) -> list[_OwnedEntries]:
        return [_OwnedEntries(self.objects, selection) for selection in self.selections]

    @cached_property
    def namespaces(self) -> set[str]:
        """The saved namespaces that are selected, or hold something that is."""
        return _namespaces_of(self.entries())

    def entries(self) -> list[Entry]:
        """Return the objects that the last filters select, and those that they own."""
        objects, selection = self.objects, self.selections[-1]
        entries = [*objects.select(selection), *self._owned[-1].by_key.values()]
        if (type := objects.catalog.named(NAMESPACE)) and not selection.wants_type(type):
            entries += filter(selection.owns, objects.entries(type))
        limit = self.only if self.within is None else self.within
        for keys in (each for each in (limit, self.picked) if each is not None):
            entries = [entry for entry in entries if entry.key in keys]
        return entries

    def is_chosen(self, source: Key) -> bool:
        """Return whether an object passes the limits that are not filters."""
        return all(keys is None or source in keys for keys in (self.only, self.picked))

    def is_asked_for(self, source: Key) -> bool:
        entry = self.objects.find(source)
        return bool(source.namespace or (entry and self.asks_for(entry)))

    def includes(self, source: Key) -> bool:
        """Return whether an object is selected, or is cluster-scoped and added when needed."""
        entry = self.objects.find(source)
        if entry is None or not self.may_add(entry.type) or self.excludes(source):
            return False
        if not entry.namespace:
            return True
        chosen = self.is_chosen(source)
        pairs = zip(self.selections, self._owned, strict=True)
        return chosen and all(s.matches(entry) or source in owned.by_key for s, owned in pairs)

    def may_add(self, type: ResourceType) -> bool:
        return all(selection.may_add(type) for selection in self.selections)

    def excludes(self, source: Key) -> bool:
        is_left_out = source in self.left_out and source.qualified_kind != NAMESPACE
        return is_left_out or any(selection.excludes(source) for selection in self.selections)

    def names(self, source: Key) -> bool:
        """Return whether the filters spell out an object's name, namespace or Helm release.

        What such an object needs counts too, if the filters name a namespace of the add-ons.
        """
        namespace = source.name if source.qualified_kind == NAMESPACE else source.namespace
        given = self._naming_filters
        if not given:
            return False
        if any(namespace in each.namespaces or source.name in each.names for each in given):
            return True
        if releases := {name for each in given for name in each.helm_releases}:
            entry = self.objects.find(source)
            if entry and entry.release.partition("/")[2] in releases:
                return True
        if source.namespace or self.is_asked_for(source):
            return False
        holds_named = namespace and (releases or any(each.names for each in given))
        return bool(holds_named) or any(is_system_namespace(n) for e in given for n in e.namespaces)

    def gaps(self, writes: Collection[Decision]) -> list[Gap]:
        """Return the backup's gaps that may hide what is selected, or what these writes need."""
        objects, needed = self.objects, cache(partial(_kinds_needed_by, writes))

        def hides_needs(gap: Gap) -> bool:
            type = objects.catalog.by_id(gap.type_id)
            if type is None or type.namespaced or not self.may_add(type):
                return False
            return type.qualified_kind in needed()

        return [
            gap
            for gap in objects.gaps
            if all(selection.touches(gap) for selection in self.selections) or hides_needs(gap)
        ] + list(self._owned[-1].gaps.values())

    def asks_for(self, entry: Entry) -> bool:
        """Return whether a cluster-scoped object is wanted for itself, and so may be changed."""
        if not self.is_chosen(entry.key):
            return False
        if not all(selection.owns(entry) for selection in self.selections):
            return False
        return self.objects.own_selection.owns(entry) or entry.type.id in self.named_kinds


class Candidates:
    """Makes a Candidate of each saved object that is asked for or needed, once."""

    def __init__(self, request: Request, inputs: RuleInputs) -> None:
        self._request, self._objects, self._inputs = request, request.objects, inputs
        self._seen: set[Key] = set()
        self.version_for = cache(partial(choose_version, inputs=inputs))

    def namespaces_of(self, entries: Iterable[Entry]) -> list[Candidate]:
        """Return the Namespaces that hold the entries or are among them."""
        found = []
        for name in sorted(_namespaces_of(entries)):
            if saved := self._addable([Key.of(NAMESPACE, name)]):
                found += self._new(saved)
            else:
                found += self._new([Entry(NAMESPACES, "", name, NO_LABELS)], saved=False)
        return found

    def with_definitions(self, entries: list[Entry]) -> list[Candidate]:
        """Return the entries, and the CRDs of their types."""
        type_ids = sorted({entry.type.id for entry in entries})
        return self._new(entries + self._addable(Key.of(CRD, id) for id in type_ids))

    def needed_by(self, decisions: list[Decision], taken: Mapping[Key, object]) -> list[Candidate]:
        """Return candidates for what the decisions need, and for the grants to their accounts.

        A needed object whose name is taken is left out.
        """
        inputs = self._inputs
        sources = {
            inputs.renames.source(key, decision.candidate.entry.namespace): None
            for decision in decisions
            for key in decision.relations.needs
            if (inputs.options.with_dependencies or not key.namespace) and key not in taken
        }
        entries = self._addable(sources)
        grants = self._grants_to(decisions)
        return self.with_definitions(entries) + self.namespaces_of(entries) + self._new(grants)

    def _grants_to(self, decisions: list[Decision]) -> list[Entry]:
        keys = (d.candidate.entry.key for d in decisions if d.type.id == "serviceaccounts")
        accounts = {grantee for key in keys for grantee in as_grantee(key)}
        if not accounts:
            return []
        types = filter(None, map(self._objects.catalog.named, GRANT_KINDS))
        keys = (entry.key for type in types for entry in self._objects.entries(type))
        return [
            entry
            for entry in self._addable(keys)
            if not accounts.isdisjoint(grantees(self._inputs.saved.get(entry.key) or {}))
        ]

    def _addable(self, sources: Iterable[Key]) -> list[Entry]:
        new = (key for key in sources if key not in self._seen and not self._request.excludes(key))
        found = map(self._objects.find, new)
        return [entry for entry in found if entry and self._request.may_add(entry.type)]

    def _new(self, entries: list[Entry], saved: bool = True) -> list[Candidate]:
        candidates = []
        for entry in entries:
            source = entry.key
            if source not in self._seen:
                self._seen.add(source)
                key = self._inputs.renames.target(source)
                type, unserved = self.version_for(entry.type)
                asked_for = bool(entry.namespace) or (saved and self._request.asks_for(entry))
                saved_as = "" if type.version == entry.type.version else entry.type.api_version
                candidates.append(Candidate(entry, key, type, asked_for, unserved, saved, saved_as))
        return candidates


def _namespaces_of(entries: Iterable[Entry]) -> set[str]:
    return {e.name if e.type.id == "namespaces" else e.namespace for e in entries} - {""}


def _kinds_needed_by(writes: Iterable[Decision]) -> set[str]:
    """Return the cluster-scoped kinds that would come along with the objects that are created."""
    kinds: set[str] = set()
    for decision in (each for each in writes if isinstance(each, Create)):
        kinds.update(key.qualified_kind for key in decision.relations.needs if not key.namespace)
        if decision.type.id == "serviceaccounts":
            kinds.update(GRANT_KINDS)
        elif not decision.candidate.saved:  # A Namespace that the backup lacks is made blank.
            kinds.add(decision.key.qualified_kind)
    return kinds
