"""Making a plan: select, read the target and decide until nothing is new; run the steps; order."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from msgspec.structs import replace

from kbackup._base.errors import DamagedError
from kbackup._base.threads import map_each
from kbackup._cluster.client import Client
from kbackup._cluster.discovery import discover
from kbackup._kube.identity import Entry, Key, is_builtin_group, split_api_version
from kbackup._kube.manifests import decode
from kbackup._kube.types.constants import NAMESPACES
from kbackup._model.filters import Filters
from kbackup._model.moved_objects import MovedObjects
from kbackup._model.objects import checked_manifest
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreOptions
from kbackup._model.results import Conflict, Gap, Problem, identify
from kbackup._restore.backend_types import BackendPlan
from kbackup._restore.plan.added import Added, AddedFinder, added_warnings
from kbackup._restore.plan.decide import decide, decide_collision
from kbackup._restore.plan.live import Live, LiveLookup, Pairs, owners_going, read_live, read_one
from kbackup._restore.plan.order import order, owners_outside
from kbackup._restore.plan.reach import cluster_wide
from kbackup._restore.plan.select import Candidates, Request
from kbackup._restore.plan.steps.access import keep_own_access
from kbackup._restore.plan.steps.backends import plan_backends
from kbackup._restore.plan.steps.deletions import check_deletions
from kbackup._restore.plan.steps.disks import refuse_taken_disks
from kbackup._restore.plan.steps.dumps import plan_data
from kbackup._restore.plan.steps.history import skip_contested_history
from kbackup._restore.plan.steps.hooks import plan_hooks
from kbackup._restore.plan.steps.in_use import spare_what_is_used
from kbackup._restore.plan.steps.options import warn_of_options
from kbackup._restore.plan.steps.outlook import Outlook
from kbackup._restore.plan.steps.protocol import PlanChanges, PlanInputs, PlanStep
from kbackup._restore.plan.steps.pruning import add_deletions
from kbackup._restore.plan.steps.quotas import warn_of_quotas
from kbackup._restore.plan.steps.releases import warn_of_split_releases
from kbackup._restore.plan.steps.target import check_target
from kbackup._restore.plan.steps.uids import link_by_uid
from kbackup._restore.plan.steps.whole_releases import keep_releases_whole
from kbackup._restore.plan.unmatched import check_mappings
from kbackup._restore.types import (
    Candidate,
    Create,
    Decision,
    Delete,
    Fail,
    RestorePlan,
    with_bodies,
)
from kbackup._restore.volume_types import VolumePlan
from kbackup._rules.builtin.hosts import check_hosts
from kbackup._rules.context import RuleInputs
from kbackup._rules.engine import RuleEngine
from kbackup._rules.lookups import SavedLookup
from kbackup._rules.registry import RuleRegistry
from kbackup._rules.renames import Renames
from kbackup._rules.transforms.modifiers import bind_transform
from kbackup._rules.uid_ledger import UidLedger
from kbackup._rules.volume_data import VolumeRules
from kbackup.rules import Rule


@dataclass(frozen=True)
class Planned:
    """A plan, with what it was made from."""

    plan: RestorePlan
    gaps: tuple[Gap, ...]
    warnings: tuple[str, ...]
    request: Request
    client: Client
    engine: RuleEngine
    decided: Mapping[Key, Decision]
    """The decisions by saved key, as `decide` made them, for `narrow` to reuse."""
    added: tuple[Problem, ...]
    volumes: VolumePlan
    hooked: frozenset[Key]
    """The workloads whose Pods have a restore hook."""
    backends: BackendPlan
    lacking: tuple[Problem, ...]
    cluster_wide: tuple[Problem, ...]
    conflicts: tuple[Conflict, ...]
    not_reverted: tuple[Problem, ...]
    steps: Sequence[PlanStep]
    narrowed_from: frozenset[str] | None = None
    """The namespaces of the saved objects in the first, whole plan. None if this is that plan."""

    @property
    def whole_namespaces(self) -> frozenset[str]:
        """The saved namespaces that were selected before any narrowing."""
        if self.narrowed_from is None:
            return frozenset(key.namespace for key in self.decided)
        return self.narrowed_from


DELETING_STEPS: tuple[PlanStep, ...] = (
    add_deletions,
    keep_own_access,
    spare_what_is_used,
    keep_releases_whole,
    check_deletions,
)
"""The last steps of a restore and of an undo."""
_FIRST_STEPS: tuple[PlanStep, ...] = (
    link_by_uid,
    skip_contested_history,
    warn_of_quotas,
    refuse_taken_disks,
    plan_data,
    plan_hooks,
    warn_of_split_releases,
    warn_of_options,
)
RESTORE_STEPS = (*_FIRST_STEPS, check_target, plan_backends, *DELETING_STEPS)
SANDBOX_STEPS = (*_FIRST_STEPS, *DELETING_STEPS)
"""The steps for a drill's sandbox, which lacks every add-on and calls no webhook."""


def make_plan(
    request: Request,
    client: Client,
    options: RestoreOptions,
    meter: Meter,
    steps: Sequence[PlanStep] = RESTORE_STEPS,
    extra_rules: Iterable[Rule] = (),
    mark_prefix: str = "",
) -> Planned:
    """Plan the restore of the requested objects. It writes nothing."""
    objects = request.objects
    renames = Renames(options.namespace_map, options.rename, objects.catalog)
    renames.check_namespaces(objects.namespaces)
    saved = SavedLookup(objects, options.salvage)
    check_hosts(options.host_map, objects, saved)
    check_mappings(options, objects)
    transforms = [bind_transform(each, saved) for each in options.transforms]
    rules = [*VolumeRules(objects, options).rules(), *extra_rules]
    registry = RuleRegistry.installed(options.disable_plugins, rules)
    with_status = (
        type for kind in options.restore_status for type in objects.catalog.resolve(kind)
    )
    status_kinds = frozenset(type.qualified_kind for type in with_status)
    live = LiveLookup(client, discover(client.transport))
    uids = UidLedger(not all(is_builtin_group(type.group) for type in objects.types))
    inputs = RuleInputs(
        saved,
        live,
        options,
        renames,
        request,
        status_kinds,
        mark_prefix=mark_prefix,
        uids=uids,
        is_another_cluster=request.is_for_another_cluster,
    )
    engine = RuleEngine(inputs, registry, transforms)
    planned = _Planner(request, client, engine, meter, {}).run(steps)
    renames.check_names(planned.decided)
    return planned


def narrow_plan(planned: Planned, filters: Filters) -> Planned:
    """Plan again for those of a plan's objects that the filters select, with the same decisions."""
    request, options = planned.request, planned.engine.inputs.options
    selection = request.objects.selection(filters, options.salvage)
    return _narrowed(
        planned, dataclasses.replace(request, selections=(*request.selections, selection))
    )


def pick_from_plan(planned: Planned, kept: Set[Key], left_out: Set[Key] = frozenset()) -> Planned:
    """Plan again for some objects, by their keys in the target. Revisions follow their owner."""
    sources = {source for source, each in planned.decided.items() if each.key in kept}
    for source, decision in planned.decided.items():
        if decision.relations.left_to_controller and decision.key not in left_out:
            controllers = [owner.key for owner in decision.relations.owners if owner.controller]
            if any(each in sources for each in controllers):
                sources.add(source)
            elif any(each in planned.decided for each in controllers):
                sources.discard(source)
    excluded = {source for source, each in planned.decided.items() if each.key in left_out}
    request = dataclasses.replace(
        planned.request,
        picked=sources | (kept - planned.decided.keys()),
        left_out={*planned.request.left_out, *excluded},
    )
    return _narrowed(planned, request, kept)


def _narrowed(planned: Planned, request: Request, kept: Set[Key] | None = None) -> Planned:
    deletions = {each.key for each in planned.plan.writes if isinstance(each, Delete)}
    may_delete = deletions if kept is None else deletions & kept
    request = dataclasses.replace(request, within=planned.decided, may_delete=may_delete)
    to_redo = planned.engine.inputs.asked_about_selection
    earlier = {key: decision for key, decision in planned.decided.items() if key not in to_redo}
    engine = planned.engine.with_inputs(selected=request)
    planner = _Planner(request, planned.client, engine, Meter(None, "plan"), earlier)
    return dataclasses.replace(planner.run(planned.steps), narrowed_from=planned.whole_namespaces)


@dataclass
class _Draft:
    """A plan that is not ordered yet, with the changes of the steps so far."""

    decisions: dict[Key, Decision]
    warnings: list[str] = field(default_factory=list)
    volumes: VolumePlan = field(default_factory=VolumePlan)
    hooked: set[Key] = field(default_factory=set)
    going: set[str] = field(default_factory=set)
    backends: BackendPlan = field(default_factory=BackendPlan)
    lacking: list[tuple[Key, str]] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)
    not_reverted: list[Problem] = field(default_factory=list)
    _is_shared: bool = True
    """Whether `decisions` is still the planner's dict. Most plans change none, and need no copy."""

    def add(self, changes: PlanChanges) -> None:
        changed, dropped = list(changes.decisions), list(changes.dropped)
        if self._is_shared and (changed or dropped):
            self.decisions, self._is_shared = dict(self.decisions), False
        for key in dropped:
            del self.decisions[key]
        for decision in changed:
            self.decisions[self._place_of(decision)] = decision
        self.warnings += changes.warnings
        self.volumes = changes.volumes or self.volumes
        self.hooked.update(changes.hooked)
        self.going.update(changes.going)
        self.backends = changes.backends or self.backends
        self.lacking += changes.lacking
        self.conflicts += changes.conflicts
        self.not_reverted += changes.not_reverted

    def _place_of(self, decision: Decision) -> Key:
        source = decision.candidate.entry.key
        other = self.decisions.get(source)
        # Where two namespaces are swapped, a live object can have the key of another saved one.
        if other and other.key != decision.key:
            return source._replace(group=f"live/{source.group}")
        return source


class _Planner:
    """Makes one plan: decides on the objects, runs the steps and orders the writes."""

    def __init__(
        self,
        request: Request,
        client: Client,
        engine: RuleEngine,
        meter: Meter,
        earlier: Mapping[Key, Decision],
    ) -> None:
        self._request, self._client, self._engine = request, client, engine
        self._meter, self._earlier = meter, earlier
        assert isinstance(engine.inputs.live, LiveLookup)
        self._live = engine.inputs.live
        self._candidates = Candidates(request, engine.inputs)
        self._decided: dict[Key, Decision] = {}
        self._collisions: list[Decision] = []
        self._taken: dict[Key, Decision] = {}
        """The decision that holds each key in the target."""
        self._absent_namespaces: set[str] = set()
        options = engine.inputs.options
        looks = options.prune or options.updates_existing
        looks = looks if request.only is None else bool(request.known_as_added)
        knows_all = request.objects.exhaustive
        self._finder = AddedFinder(request, client, engine) if looks and knows_all else None

    def run(self, steps: Sequence[PlanStep]) -> Planned:
        entries = self._request.entries()
        added = self._decide_all(entries)
        inputs = PlanInputs(
            self._request,
            self._client,
            self._engine,
            self._absent_namespaces,
            added.deletions,
            self._finder.must_stay if self._finder else None,
            selects_nothing=not entries,
        )
        del entries  # Ordering is when memory peaks.
        draft = _Draft(self._decided)
        draft.add(PlanChanges(self._collisions))
        for step in steps:
            draft.add(step(draft.decisions, inputs))
        self._request.objects.close_chunks()
        return self._finish(draft, added, steps, inputs)

    def _decide_all(self, entries: list[Entry]) -> Added:
        """Decide on the entries and on what they need, and return what the backup lacks."""
        self._meter.total = 0
        for namespace in self._decide_batch(self._candidates.namespaces_of(entries)):
            # What is in a namespace that is being deleted is as good as gone.
            if isinstance(namespace, Create):
                self._absent_namespaces.add(namespace.key.name)
        batch = self._candidates.with_definitions(entries)
        while batch:
            batch = self._candidates.needed_by(self._decide_batch(batch), self._taken)
        added = Added([], [], [])
        if self._finder:
            added = self._finder.finish(self._taken, self._absent_namespaces)
        del self._candidates, self._taken  # Ordering is when memory peaks.
        return added

    def _finish(
        self, draft: _Draft, added: Added, steps: Sequence[PlanStep], inputs: PlanInputs
    ) -> Planned:
        request, plan = self._request, self._order(draft.decisions, draft.going)
        filled = {k: f for k, f in draft.volumes.fillings.items() if _writes(plan.by_key.get(k))}
        loads = {k: each for k, each in draft.volumes.loads.items() if _writes(plan.by_key.get(k))}
        deletions = (each for each in plan.writes if isinstance(each, Delete))
        going = {each.key for d in deletions for each in (d.live, *d.cascades_to)}
        remaining = [each for each in added.remaining if each.key not in going]
        unserved = [(d.key, d.reason) for d in plan.others if _is_unserved(d)]
        gaps = request.gaps(plan.writes)
        # Only --prune promises to deal with what was added, so only for it is that a gap.
        prunes = self._engine.inputs.options.prune
        return Planned(
            plan,
            (*gaps, *(added.gaps if prunes else ())),
            (*draft.warnings, *added_warnings(remaining, () if prunes else added.gaps)),
            request,
            self._client,
            self._engine,
            self._decided,
            tuple(remaining),
            dataclasses.replace(draft.volumes, fillings=filled, loads=loads),
            frozenset(draft.hooked),
            draft.backends,
            tuple(Problem(**identify(key), reason=why) for key, why in (*unserved, *draft.lacking)),
            tuple(cluster_wide(Outlook(plan.by_key, inputs))),
            tuple(sorted(draft.conflicts, key=lambda each: each.key)),
            tuple(draft.not_reverted),
            steps,
        )

    def _order(self, decisions: dict[Key, Decision], deleted: set[str]) -> RestorePlan:
        """Read what ordering must know of the target, and order."""
        workers = self._client.concurrency
        going = owners_going(decisions.values(), self._live, workers) | deleted
        outside = list(owners_outside(decisions, going))
        found = map_each(self._find_owner, outside, workers)
        found = [(key, "" if uid in deleted else uid) for key, uid in found]
        return order(decisions, dict(zip(outside, found, strict=True)), going)

    def _decide_batch(self, candidates: list[Candidate]) -> list[Decision]:
        """Decide on the candidates, and return the decisions that lose no name collision."""
        self._meter.total = len(self._decided) + len(candidates)
        found: dict[int, Decision] = {}
        for candidate in candidates:
            earlier = self._earlier.get(candidate.entry.key) if self._earlier else None
            if earlier and _is_alike(earlier.candidate, candidate):
                found[id(candidate.entry)] = earlier
        new = (each for each in candidates if id(each.entry) not in found)
        for pairs in read_live(self._client, new, self._absent_namespaces, self._finder):
            self._decide_pairs(pairs, found)
        # An object that a transform renamed gives way to one that has the name anyway.
        winners = []
        for candidate in sorted(candidates, key=lambda c: found[id(c.entry)].key != c.key):
            decision = found.pop(id(candidate.entry))
            source = candidate.entry.key
            if source == decision.key:
                source = decision.key  # One tuple for both, of which there may be 200,000.
            self._decided[source] = decision
            first = self._taken.setdefault(decision.key, decision)
            if first is decision:
                winners.append(decision)
            else:
                self._collisions.append(decide_collision(decision, first, self._engine))
        return winners

    def _decide_pairs(self, pairs: Pairs, found: dict[int, Decision]) -> None:
        by_entry = {id(pair[0].entry): pair for pair in pairs}
        self._live.missing_namespaces.update(
            each.key.name for each, live in pairs if live is None and each.type.id == NAMESPACES.id
        )

        def lose(entries: list[Entry], error: DamagedError) -> None:
            if not self._engine.inputs.options.salvage:
                raise error
            for entry in entries:
                candidate, reason = by_entry[id(entry)][0], f"it is lost: {error}"
                found[id(entry)] = Fail(candidate=candidate, reason=reason, cause="damaged")

        for candidate, body in with_bodies(self._request.objects, (c for c, _ in pairs), lose):
            entry = candidate.entry
            try:
                found[id(entry)] = self._decide(candidate, body, by_entry[id(entry)][1])
            except DamagedError as error:
                lose([entry], error)
        self._meter.advance(len(pairs))

    def _decide(self, candidate: Candidate, body: bytes, live: Live) -> Decision:
        objects = self._request.objects
        if not objects.exhaustive or isinstance(objects, MovedObjects):
            # Imported or moved objects of one kind may each have their own version.
            own = checked_manifest(candidate.entry, body)["apiVersion"]
            group, version = split_api_version(own)
            saved = replace(candidate.entry.type, group=group, version=version)
            type, unserved = self._candidates.version_for(saved)
            is_read = (type, unserved) == (candidate.type, candidate.unserved)
            saved_as = "" if own == type.api_version else own
            candidate = replace(candidate, type=type, unserved=unserved, saved_as=saved_as)
            live = live if is_read else read_one(self._client, candidate)
        decision = self._decide_against(candidate, body, live)
        if decision.key == candidate.key:
            return decision
        renamed = decision.candidate  # By a rule or a transform.
        return self._decide_against(renamed, body, read_one(self._client, renamed))

    def _decide_against(self, candidate: Candidate, body: bytes, live: Live) -> Decision:
        decoded = decode(live) if isinstance(live, bytes) else live
        return decide(candidate, body, decoded, self._engine)

    def _find_owner(self, source: Key) -> tuple[Key, str]:
        inputs = self._engine.inputs
        key = inputs.renames.target(source)
        metadata = (inputs.live.get(key) or {}).get("metadata", {})
        uid = metadata.get("uid", "")
        if uid and self._live.is_going(key, uid):
            return key, ""
        return key, uid


def _writes(decision: Decision | None) -> bool:
    return decision is not None and decision.writes


def _is_unserved(decision: Decision) -> bool:
    return isinstance(decision, Fail) and decision.cause == "unserved"


def _is_alike(first: Candidate, second: Candidate) -> bool:
    """Return whether two candidates for one saved object get the same decision."""
    return (first.asked_for, first.saved) == (second.asked_for, second.saved)
