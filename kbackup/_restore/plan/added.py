"""Finding what the selection holds now and the backup lacks, and whether --prune may delete it."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from kbackup._base.text import counted, some_of
from kbackup._base.threads import run_each
from kbackup._capture.scope import is_left_out_with_secrets
from kbackup._cluster.client import Client
from kbackup._cluster.listing import Read, list_where_allowed
from kbackup._cluster.lists import FEW, MOST_PARALLEL_LISTS
from kbackup._kube.addons import is_system_namespace
from kbackup._kube.catalog import is_glob
from kbackup._kube.identity import NAMESPACE, Entry, Key, ResourceType
from kbackup._kube.manifests import Manifest, controller_of, decode, dig, encode, index_items
from kbackup._kube.releases import is_config_map_record
from kbackup._kube.types.constants import CONFIG_MAPS
from kbackup._model.objects import saved_release_claims
from kbackup._model.results import Gap, Problem, hides, identify
from kbackup._model.selection import Selection, opted_out
from kbackup._restore.plan.select import Request
from kbackup._restore.survey import HOLD_DATA, HOLD_OBJECTS
from kbackup._restore.types import Delete, live_candidate
from kbackup._rules.engine import RuleEngine
from kbackup._rules.fingerprint import Fingerprinter

# creationTimestamp is in whole seconds.
_MARGIN = timedelta(seconds=1)
_NOT_SELECTED = "the backup has it, but outside the selection, so it is left as it is"


class Added(NamedTuple):
    """What was added since the backup."""

    deletions: list[Delete]
    remaining: list[Problem]
    gaps: list[Gap]
    """The places in the target that could not be read."""


class AddedFinder:
    """Looks at the live objects that planning lists anyway, and then lists the other types."""

    def __init__(self, request: Request, client: Client, engine: RuleEngine) -> None:
        self._request, self._client, self._engine = request, client, engine
        self._objects, self._inputs = request.objects, engine.inputs
        # Match against both catalogs, so that a glob also excludes types defined since the backup.
        catalog = self._objects.catalog.joined(self._inputs.live.catalog)
        claims = saved_release_claims(self._objects, salvage=self._inputs.options.salvage)
        self._selections = [self._objects.own_selection.with_claims(claims), *request.selections]
        self._selections += [
            Selection(each.filters, catalog, self._objects.namespaces, lenient=True).with_claims(
                claims
            )
            for each in self._selections
        ]
        self._known_namespaces = {*self._objects.namespaces}
        if not any(each.filters.namespace_selector for each in self._selections):
            # The backup searched these namespaces, even if its filters matched nothing there.
            self._known_namespaces.update(
                n for n in self._objects.filters.namespaces if not is_glob(n)
            )
        self._added_kinds = {key.qualified_kind for key in request.known_as_added}
        self._fingerprint = Fingerprinter()
        self._listed: set[tuple[str, str]] = set()
        self._found: dict[Key, Delete | Problem] = {}
        self._gaps: list[Gap] = []

    def note_listed(self, type: ResourceType, namespace: str) -> None:
        """Record that `consider` has seen all unsaved objects of a type in a namespace, or ""."""
        self._listed.add((type.id, namespace))

    def consider(self, entry: Entry, raw: bytes) -> None:
        """Record a live object if it was added since the backup. Several threads call this."""
        sources = self._as_saved(entry)
        source = next(filter(self._is_selected, sources), None)
        if source is None or opted_out(entry.labels):
            return
        if self._request.only is not None and source.key not in self._request.known_as_added:
            return
        saved = [found for each in sources if (found := self._objects.find(each.key))]
        if any(self._request.includes(e.key) or not self._request.is_chosen(e.key) for e in saved):
            return
        live = decode(raw)
        is_going = live["metadata"].get("deletionTimestamp")
        if is_going and not self._inputs.options.prune:
            return
        namespace = self._inputs.live.get(Key.of(NAMESPACE, entry.namespace))
        if opted_out(dig(namespace, "metadata", "labels") or {}):
            return
        if self._engine.is_left_to_the_cluster(source.key, live, in_doubt=True):
            return
        if reason := _NOT_SELECTED if saved else self._why_it_stays(source, entry, live):
            if not is_going:
                self._found[entry.key] = Problem(**identify(entry.key), reason=reason)
        else:
            self._found[entry.key] = Delete(
                candidate=live_candidate(entry.type, entry.key, entry),
                reason="the backup lacks it" + ("; its deletion is awaited" if is_going else ""),
                live_uid=live["metadata"].get("uid", ""),
                fingerprint=self._fingerprint(entry.key, live),
            )

    def finish(self, taken: Collection[Key], absent_namespaces: Collection[str]) -> Added:
        """List the remaining types, and return what was added since the backup.

        `taken` has the keys that the plan writes to.
        """
        named = self._named_namespaces(absent_namespaces)
        across = not self._names_namespaces
        jobs: list[tuple[ResourceType, list[str]]] = []
        for type in filter(self._is_collected, self._inputs.live.catalog):
            places = named if type.namespaced else [""]
            places = [place for place in places if (type.id, place) not in self._listed]
            if (type.id, "") not in self._listed:
                jobs += (
                    [(type, places)]
                    if across or len(places) > FEW
                    else [(type, [p]) for p in places]
                )
        workers = min(self._client.concurrency, MOST_PARALLEL_LISTS)
        run_each(lambda job: self._list(*job, across), jobs, workers)
        found = [self._found[key] for key in sorted(self._found) if key not in taken]
        return Added(
            [each for each in found if isinstance(each, Delete)],
            [each for each in found if isinstance(each, Problem)],
            sorted(self._gaps, key=str),
        )

    def must_stay(self, key: Key) -> bool:
        """Return whether a live object was saved or left out, so no deletion may cascade to it."""
        type = self._inputs.live.catalog.by_kind(key.group, key.kind)
        sources = self._as_saved(Entry(type, key.namespace, key.name, {})) if type else []
        if any(self._objects.find(each.key) for each in sources):
            return True
        live = self._inputs.live.get(key)
        if type is None or live is None or self._engine.is_left_to_the_cluster(key, live):
            return False
        ((entry, _),) = index_items(type, [encode(live)])
        source = next(filter(self._is_selected, self._as_saved(entry)), None)
        return source is None or opted_out(entry.labels) or self._is_older(source, entry, live)

    @property
    def _names_namespaces(self) -> bool:
        """Return whether the filters select no namespace that the backup does not know."""
        filters = [each.filters for each in self._selections]
        return any(
            f.namespace_selector or (f.namespaces and not any(map(is_glob, f.namespaces)))
            for f in filters
        )

    def _named_namespaces(self, absent: Collection[str]) -> list[str]:
        saved = (
            n for n in self._known_namespaces if all(s.wants_namespace(n) for s in self._selections)
        )
        return sorted(
            {self._inputs.renames.namespaces.get(name, name) for name in saved} - {*absent}
        )

    def _list(self, type: ResourceType, places: list[str], across: bool) -> None:
        for part in list_where_allowed(self._client, type, places, across=across):
            if isinstance(part, Read):
                for entry, raw in part.page.objects:
                    self.consider(entry, raw)
            elif part.error.status != 404 and not self._is_in_gap(type, part.namespace):
                gap = Gap(
                    group=type.group,
                    resource=type.resource,
                    namespace=part.namespace or None,
                    reason=f"what was added in the target cannot be listed: {part.error}",
                )
                self._gaps.append(gap)

    def _is_collected(self, type: ResourceType) -> bool:
        if "delete" not in type.verbs or self._inputs.live.catalog.original(type) is not type:
            return False
        if self._request.only is not None and type.qualified_kind not in self._added_kinds:
            return False
        return all(each.wants_type(type) for each in self._selections) and self._selections[
            0
        ].collects(type)

    def _as_saved(self, entry: Entry) -> list[Entry]:
        """Return the entries that would be restored under this one's key."""
        mapping = self._inputs.renames.namespaces
        field = "name" if entry.type.id == "namespaces" else "namespace"
        here = getattr(entry, field)
        found = [] if here in mapping else [entry]
        for old in (old for old, new in mapping.items() if new == here):
            release = entry.release.replace(f"{here}/", f"{old}/", 1)
            found.append(replace(entry, release=release, **{field: old}))
        return found

    def _is_selected(self, entry: Entry) -> bool:
        namespace = entry.name if entry.type.id == "namespaces" else entry.namespace
        if namespace and namespace not in self._known_namespaces and self._names_namespaces:
            return False
        if is_left_out_with_secrets(entry.key, self._selections[0]) and not self._has_helm_records:
            return False
        return self._is_collected(entry.type) and all(s.matches(entry) for s in self._selections)

    @cached_property
    def _has_helm_records(self) -> bool:
        """Whether the backup has Helm's ConfigMaps, as an older one without Secrets may."""
        return any(is_config_map_record(each.key) for each in self._objects.entries(CONFIG_MAPS))

    def _is_in_gap(self, type: ResourceType, namespace: str) -> bool:
        return any(hides(gap, type, namespace) for gap in self._objects.gaps)

    def _is_older(self, source: Entry, entry: Entry, live: Manifest) -> bool:
        taken, created = self._request.taken_here, live["metadata"].get("creationTimestamp")
        if not (taken and created and source is entry):
            return False
        return datetime.fromisoformat(created) + _MARGIN < taken

    def _why_it_is_the_targets(self, source: Entry, live: Manifest) -> str:
        """Say why an object is the target's own, and was not added to the saved applications."""
        if self._engine.is_infrastructure(live):
            return "it is a part of the cluster's infrastructure, which --prune never deletes"
        if not self._inputs.is_another_cluster:
            return ""
        # An add-on that nobody recognises must be safe too.
        namespace = source.name if source.type.id == "namespaces" else source.namespace
        if not namespace and source.type.id not in self._request.named_kinds:
            return f"in another cluster, --prune deletes it only with --kind {source.type.id}"
        if is_system_namespace(namespace):
            return f"in another cluster, --prune deletes nothing in {namespace}"
        if namespace and namespace not in self._known_namespaces:
            return "its namespace is the target's own, since the backup lacks it"
        return ""

    def _why_it_stays(self, source: Entry, entry: Entry, live: Manifest) -> str:
        if self._is_in_gap(source.type, source.namespace):
            return "it lies in a gap of the backup, which may be why that lacks it"
        if self._is_older(source, entry, live):
            return "it is older than the backup, which left it out"
        if controller := controller_of(live):
            return f"{controller['kind']} {controller['name']} controls it"
        if self._objects.imported:
            return "the backup is imported, so --prune cannot delete it"
        if self._request.only is not None:
            return "a diff's plan deletes nothing; `restore --prune` can"
        if why := self._why_it_is_the_targets(source, live):
            return why
        is_guarded = entry.key.qualified_kind in (*HOLD_DATA, *HOLD_OBJECTS)
        if is_guarded and entry.type.id not in self._request.named_kinds:
            return f"--prune deletes it only with --kind {entry.type.id}"
        return "" if self._inputs.options.prune else "--prune deletes it"


def added_warnings(remaining: list[Problem], unread: Iterable[Gap]) -> list[str]:
    warnings = []
    if remaining:
        named = some_of((each.key for each in remaining), 3)
        warnings.append(
            f"{counted(len(remaining), 'object')} that the backup lacks will remain: {named}."
        )
    if unread := list(unread):
        named = some_of(dict.fromkeys(gap.type_id for gap in unread), 3)
        warnings.append(
            f"What was added since the backup is not known for {named}, which cannot be listed."
        )
    return warnings
