"""Reading the selected objects at an earlier revision, into memory, before it is compacted."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain

from kbackup._archive.contents import ContentsWriter
from kbackup._archive.objects import spool
from kbackup._archive.records import Contents, Details
from kbackup._base.errors import ClusterError, NotFoundError, UsageError
from kbackup._base.text import some_of
from kbackup._base.threads import in_background
from kbackup._capture.capture import accepting_forbidden, capture
from kbackup._capture.describe import describe, volume_warnings
from kbackup._capture.listing import COMPACTED, reason_of
from kbackup._capture.related import Needs, related_rounds
from kbackup._capture.revision import REFERENCE_TYPES, Pin, list_revision, read_counter
from kbackup._capture.scope import Past, Scope, in_storage_versions, survey
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import METADATA_ONLY, pages
from kbackup._kube.catalog import Catalog, is_glob
from kbackup._kube.controllers import MADE_BY_CONTROLLERS
from kbackup._kube.identity import Key, ResourceType, is_builtin_group
from kbackup._kube.types.constants import CRDS, LEASES, NAMESPACES, REVISIONS, STATEFUL_SETS
from kbackup._model.filters import Filters
from kbackup._model.objects import ObjectSet
from kbackup._model.progress import Meter
from kbackup._model.results import FORBIDDEN, Gap, Source
from kbackup._model.selection import NamespaceLabels, Selection
from kbackup._rescue.definitions import Definitions, read_definitions
from kbackup._rescue.history import Revisions
from kbackup._rescue.moment import Chooser, PastMoment
from kbackup._rescue.run_up import Body, RunUp, first_deletion
from kbackup._rescue.sweep import Sweep

_OTHER_COUNTER = (
    "it is kept in another etcd or by another API server, whose revisions are its own. "
    "--before with one of its objects reads it there"
)
# Values that exist nowhere else, and then what says where the data is.
_HARDEST_TO_MAKE_AGAIN = (
    "secrets",
    "persistentvolumeclaims",
    "persistentvolumes",
    "configmaps",
    CRDS.id,
    NAMESPACES.id,
)


@dataclass(frozen=True)
class RescueRequest:
    """What to rescue."""

    filters: Filters
    before: str | None
    at: datetime | None
    recreate_crds: bool
    skip_forbidden: bool


@dataclass(frozen=True)
class Rescued:
    """The objects of one moment, and the history that they were read from."""

    objects: ObjectSet
    details: Details
    moment: PastMoment
    chooser: Chooser
    history: Revisions
    source: Source
    interruption: KeyboardInterrupt | None
    """What stopped the reading early, if the user did."""


def read_past(client: Client, wanted: RescueRequest, meter: Meter) -> Rescued:
    """Choose the revision, and read it. Its only write is that of `recreate_crds`."""
    identifying = in_background(client.source)
    present = _present_scope(client, wanted.filters)
    named = _resolved(present, wanted.before) if wanted.before else None
    history = _history(present, named[0] if named else None)
    chooser = Chooser(history)
    reader = _Reader(history, chooser, wanted, meter, identifying)
    if named:
        return reader.read(chooser.before(*named))
    moment = chooser.at(wanted.at) if wanted.at else chooser.for_namespaces()
    try:
        return reader.read(moment)
    except NotFoundError:
        # All that is selected may be younger than the oldest revision.
        sweep, may_be_younger = Sweep(history, chooser.clock, moment, present), moment.is_guess
        if wanted.at or not (may_be_younger and (first := first_deletion(sweep, present))):
            raise
    chosen = f"just before the first deletion, that of the {first.entry.key}"
    return reader.read(replace(moment, revision=first.revision, chosen=chosen))


@dataclass
class _Reader:
    """Reads a moment and its run-up. Once it has any object, a failure only makes a gap."""

    history: Revisions
    chooser: Chooser
    wanted: RescueRequest
    meter: Meter
    identifying: Callable[[], Source]
    interruption: KeyboardInterrupt | None = None
    needs: Needs | None = None

    def read(self, moment: PastMoment) -> Rescued:
        history, wanted, clock = self.history, self.wanted, self.chooser.clock
        dating = in_background(lambda: moment.time or clock.time_of(moment.revision))
        listing = in_background(lambda: _namespaces_at(history, moment.revision))
        definitions = read_definitions(history, moment.revision)
        scope = _past_scope(history, moment, definitions, listing())
        if wanted.recreate_crds:
            definitions.recreate(scope.types)
        # Later, nothing that can fail or hang may stand between the objects and the store.
        time, source = dating(), self.identifying()
        sweep, pin = Sweep(history, clock, moment, scope), self._pin(moment)
        has_run_up = not wanted.at
        sharing = in_background(lambda: sweep.shared_types() if has_run_up and sweep.low else [])
        gaps = [*moment.gaps, *_absent_namespaces(scope, moment), *_wanted_gaps(scope, definitions)]
        objects, details = self._capture(scope, moment, gaps)
        run_up, warnings = RunUp(scope, moment, sweep, definitions, objects), list[str]()
        if has_run_up and not self.interruption:
            try:
                run_up.read(sharing(), self.needs, pin, wanted.recreate_crds)
                warnings = run_up.warnings()
            except (Exception, KeyboardInterrupt) as error:
                run_up.gaps.append(self._cut_short("what was deleted in the run-up", error))
        known = {(gap.type_id, gap.namespace) for gap in details.gaps if gap.group != "*"}
        more = (gap for gap in run_up.gaps if (gap.type_id, gap.namespace) not in known)
        gaps = list(dict.fromkeys([*details.gaps, *more]))
        try:
            objects = _merged(objects, run_up.found, definitions.catalog)
        except KeyboardInterrupt as interruption:  # Merging needs no request, so ends soon.
            self.interruption = interruption
            objects = _merged(objects, run_up.found, definitions.catalog)
        warnings = [*moment.warnings, *warnings, *definitions.warnings(objects.types)]
        counts = Counter({type.id: len(objects.entries(type)) for type in objects.types})
        said = {
            "gaps": tuple(accepting_forbidden(gaps) if wanted.skip_forbidden else gaps),
            "unpinned": tuple(sorted({entry.type.id for entry, _ in run_up.found.values()})),
            "warnings": (*warnings, *volume_warnings(counts), *details.warnings),
        }
        moment = replace(moment, time=time, chosen=moment.chosen + run_up.chosen())
        return Rescued(
            objects,
            details.model_copy(update=said),
            moment,
            self.chooser,
            history,
            source,
            self.interruption,
        )

    def _pin(self, moment: PastMoment) -> Pin:
        return Pin(str(moment.revision), self.history.counter.sharing)

    def _capture(
        self, scope: Scope, moment: PastMoment, gaps: list[Gap]
    ) -> tuple[ObjectSet, Details]:
        details = Details(filters=self.wanted.filters)

        def write(contents: ContentsWriter) -> Contents:
            nonlocal details
            catalog = scope.catalog
            try:
                captured = capture(scope, self._pin(moment), contents.batch, self.meter, False)
            except (Exception, KeyboardInterrupt) as error:
                if not contents.counts:
                    raise
                gaps.append(self._cut_short("whatever had not been read yet", error))
            else:
                gaps.extend(captured.gaps)
                if not contents.counts:
                    raise _nothing_read(self.chooser, scope, moment, gaps)
                details = describe(scope, replace(captured, gaps=[]), contents.counts, True)
                catalog, self.needs = captured.catalog, captured.needs
            details = details.model_copy(update={"gaps": tuple(gaps)})
            return contents.finish(details, catalog, point_in_time=True)

        return spool("the rescue", write), details

    def _cut_short(self, what: str, error: BaseException) -> Gap:
        cause = str(error).rstrip(".")
        if isinstance(error, KeyboardInterrupt):
            self.interruption, cause = error, "the rescue was interrupted"
        return Gap(group="*", resource="*", reason=f"{what}: {cause}")


def _merged(objects: ObjectSet, others: dict[Key, Body], catalog: Catalog) -> ObjectSet:
    """Return the objects, with the others added or in place of their namesakes."""

    def write(contents: ContentsWriter) -> Contents:
        contents.add_all(objects.read(e for e in objects.all_entries() if e.key not in others))
        contents.add_all(others[key] for key in sorted(others))
        return contents.finish(Details(), objects.catalog.joined(catalog), point_in_time=False)

    return spool(objects.name, write) if others else objects


def _present_scope(client: Client, filters: Filters) -> Scope:
    """Return today's types and namespaces, and the named namespaces that are gone."""
    scope = survey(client, filters, lenient=True)
    named: NamespaceLabels = {name: {} for name in filters.namespaces if not is_glob(name)}
    widened = scope.with_namespaces({**named, **scope.namespaces})
    # A glob or a selector may also match a namespace that is gone.
    is_open = bool(filters.namespace_selector) or len(named) < len(filters.namespaces)
    return replace(widened, expects_more_namespaces=is_open)


def _resolved(scope: Scope, reference: str) -> tuple[ResourceType, str]:
    try:
        return scope.catalog.resolve_object(reference)
    except UsageError as error:
        if not str(error).startswith("Unknown kind"):
            raise
        raise UsageError(f"{error} If its CRD was deleted, use --before crd/NAME.") from None


def _history(scope: Scope, reference: ResourceType | None) -> Revisions:
    helping = (*REFERENCE_TYPES, CRDS.id, LEASES.id, STATEFUL_SETS.id, REVISIONS.id)
    types = chain(
        filter(None, map(scope.catalog.by_id, helping)), *related_rounds(scope), scope.types
    )
    if counter := read_counter(scope, types, reference):
        return Revisions(scope, counter)
    answer = list_revision(scope, reference or next(iter(scope.types), NAMESPACES))
    problem = answer if isinstance(answer, ApiError) else "Its API server keeps no revisions"
    raise ClusterError(
        f"Nothing could be listed. {problem}. Name your namespaces with -n. Rights that a deleted "
        "namespace gave went with it, so then ask an administrator to run this at once."
    )


def _namespaces_at(history: Revisions, revision: int) -> NamespaceLabels | None:
    """Return every namespace at the revision, or None if they cannot be listed."""
    if not history.shares_counter(NAMESPACES):
        return None
    transport = history.scope.client.transport
    try:
        listed = pages(transport, NAMESPACES, revision=str(revision), accept=METADATA_ONLY)
        return {entry.name: dict(entry.labels) for page in listed for entry, _ in page.objects}
    except ApiError:
        return None


def _past_scope(
    history: Revisions,
    moment: PastMoment,
    definitions: Definitions,
    namespaces: NamespaceLabels | None,
) -> Scope:
    present, catalog = history.scope, definitions.catalog
    known = present.namespaces if namespaces is None else namespaces
    selection = Selection(present.selection.filters, catalog, known)
    collected = [type for type in catalog if selection.collects(type)]
    served = in_storage_versions(
        present.client, catalog, [type for type in collected if type.id not in definitions.deleted]
    )
    types = [*sorted(served, key=_urgency), *(t for t in collected if t.id in definitions.deleted)]

    def obstacle(type: ResourceType) -> str:
        if type.id in definitions.deleted:
            return definitions.obstacle(type)
        # Custom resources always lie in the same etcd as their CRDs.
        if history.shares_counter(type) or type.id in definitions.custom:
            return ""
        refusal = history.counter.refused.get(type.id)
        is_main = all(
            id in history.counter.sharing or id in history.counter.refused for id in REFERENCE_TYPES
        )
        return reason_of(refusal) if refusal and is_main else _OTHER_COUNTER

    is_plain = bool(selection.filters.namespaces) and not present.expects_more_namespaces
    knows_all = namespaces is not None or is_plain
    past = Past(str(moment.revision), obstacle)
    return Scope(present.client, catalog, selection, types, known, knows_all, past=past)


def _urgency(type: ResourceType) -> tuple[int, int]:
    if type.id in _HARDEST_TO_MAKE_AGAIN:
        return 0, _HARDEST_TO_MAKE_AGAIN.index(type.id)
    if type.id in MADE_BY_CONTROLLERS:
        return 3, MADE_BY_CONTROLLERS.index(type.id)
    return (2 if is_builtin_group(type.group) else 1), 0


def _absent_namespaces(scope: Scope, moment: PastMoment) -> list[Gap]:
    named = (name for name in scope.selection.filters.namespaces if not is_glob(name))
    return [
        Gap(group="*", resource="*", namespace=name, reason="the namespace did not exist then")
        for name in named
        if name not in scope.namespaces and name not in moment.namespaces
    ]


def _wanted_gaps(scope: Scope, definitions: Definitions) -> list[Gap]:
    """Return the gaps for unknown deleted CRDs, if the filters could select their types."""
    kinds = scope.selection.filters.kinds
    is_closed = kinds and len(scope.selection.named_kinds) == len(kinds)
    return [] if is_closed else definitions.gaps


def _nothing_read(chooser: Chooser, scope: Scope, moment: PastMoment, gaps: list[Gap]) -> Exception:
    if any(gap.reason == COMPACTED for gap in gaps):
        return chooser.too_late("etcd was compacted before anything was read.")
    if causes := [gap for gap in gaps if gap.group != "*" and gap.reason != FORBIDDEN]:
        return ClusterError(f"Nothing could be read: {some_of(causes, 2)}.")
    return NotFoundError(
        f"Nothing was saved. {scope.selection.why_empty()} That is at revision {moment.revision}, "
        f"{moment.chosen}. For something newer, use --before KIND/NAME or --at 2m."
    )
