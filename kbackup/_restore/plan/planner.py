"""Making a plan: select, read the target and decide until nothing is new, and then order."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from kbackup._base.errors import DamagedError, UsageError
from kbackup._base.threads import map_each
from kbackup._cluster.client import Client
from kbackup._cluster.discovery import discover
from kbackup._kube.identity import Entry, Key, split_api_version
from kbackup._kube.manifests import decode
from kbackup._model.filters import Filters
from kbackup._model.objects import ObjectSet, checked_manifest
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreOptions
from kbackup._model.results import Gap, Problem
from kbackup._restore.lockout import Caller
from kbackup._restore.plan.added import Added, AddedFinder, added_warnings, with_leftovers
from kbackup._restore.plan.decide import decide, decide_collision
from kbackup._restore.plan.live import Live, LiveLookup, Pairs, owners_going, read_live, read_one
from kbackup._restore.plan.order import order, owners_outside
from kbackup._restore.plan.select import Candidates, Request
from kbackup._restore.plan.steps.access import held_for_access
from kbackup._restore.plan.steps.deletions import check_deletions
from kbackup._restore.plan.steps.hooks import plan_hooks
from kbackup._restore.plan.steps.in_use import Users, after_their_users
from kbackup._restore.plan.steps.quotas import warned_of_quotas
from kbackup._restore.plan.steps.releases import split_warnings
from kbackup._restore.plan.steps.volumes import VolumePlanner
from kbackup._restore.plan.steps.whole_releases import with_whole_releases
from kbackup._restore.types import (
    Candidate,
    Create,
    Decision,
    Delete,
    Fail,
    RestorePlan,
    Update,
    with_bodies,
)
from kbackup._restore.volume_types import OpenFiles, VolumePlan
from kbackup._rules.builtin.hosts import check_hosts
from kbackup._rules.builtin.paused import paused_warnings
from kbackup._rules.context import RuleInputs
from kbackup._rules.engine import RuleEngine
from kbackup._rules.lookups import SavedLookup
from kbackup._rules.registry import RuleRegistry
from kbackup._rules.renames import Renames
from kbackup._rules.transforms.modifiers import Modifiers, bind_transform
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
    """By saved key, as `decide` made them, for `narrow` to use again."""
    added: tuple[Problem, ...]
    volumes: VolumePlan
    hooked: frozenset[Key]
    """The workloads whose Pods have a restore hook."""


Amend = Callable[[dict[Key, Decision], RuleEngine], tuple[dict[Key, Decision], list[Delete]]]
"""Changes the decisions before they are ordered, and adds deletions."""


def make_plan(
    objects: ObjectSet,
    client: Client,
    filters: Filters,
    options: RestoreOptions,
    meter: Meter,
    only: Collection[Key] | None = None,
    extra_rules: Iterable[Rule] = (),
    taken_here: datetime | None = None,
    amend: Amend | None = None,
    open_files: OpenFiles | None = None,
    leftovers: Mapping[Key, str] | None = None,
) -> Planned:
    """Plan the restore of the selected objects. It writes nothing."""
    selections = (objects.selection(filters, options.salvage),)
    request = Request(objects, selections, only, None, taken_here, open_files, leftovers or {})
    if options.prune and amend is None:
        _check_prune(request)
    renames = Renames(options.namespace_map, options.rename, objects.catalog)
    renames.check_namespaces(objects.namespaces)
    saved = SavedLookup(objects, options.salvage)
    check_hosts(options.host_map, objects, saved)
    transforms = [bind_transform(each, saved) for each in options.transforms]
    rules = [*VolumeRules(objects, options).rules(), *extra_rules]
    registry = RuleRegistry.installed(options.disable_plugins, rules)
    with_status = (
        type for kind in options.restore_status for type in objects.catalog.resolve(kind)
    )
    status_kinds = frozenset(type.qualified_kind for type in with_status)
    live = LiveLookup(client, discover(client.transport))
    inputs = RuleInputs(saved, live, options, renames, request, status_kinds)
    planned = _Planner(request, client, RuleEngine(inputs, registry, transforms), meter, {}).run(
        amend
    )
    renames.check_names(planned.decided)
    return planned


def narrow(planned: Planned, filters: Filters) -> Planned:
    """Plan again for those of a plan's objects that the filters select, with the same decisions."""
    objects, options = planned.request.objects, planned.engine.inputs.options
    selections = (*planned.request.selections, objects.selection(filters, options.salvage))
    request = dataclasses.replace(planned.request, selections=selections, within=planned.decided)
    to_redo = planned.engine.inputs.asked_about_selection
    earlier = {key: decision for key, decision in planned.decided.items() if key not in to_redo}
    engine = planned.engine.with_inputs(selected=request)
    return _Planner(request, planned.client, engine, Meter(None, "plan"), earlier).run(
        only_deleting={d.key for d in planned.plan.writes if isinstance(d, Delete)}
    )


def _check_prune(request: Request) -> None:
    if not request.objects.exhaustive:
        raise UsageError(
            f"--prune needs a backup of a cluster. {request.objects.name!r} is an imported or a "
            "safety backup, so that it lacks an object says nothing about that object."
        )
    if request.objects.imported:
        raise UsageError(
            f"--prune needs a backup of a cluster. {request.objects.name!r} is imported from an "
            "etcd snapshot, which lacks whatever the cluster kept elsewhere. Restore without "
            "--prune; `kbackup diff` shows what was added since."
        )
    if request.only is not None:
        raise UsageError("--prune cannot be combined with --deleted-since, or with a diff's plan.")


class _Planner:
    """One run of the loop."""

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
        self._collisions: dict[Key, Decision] = {}
        self._taken: dict[Key, Decision] = {}
        """By key in the target."""
        self._absent_namespaces: set[str] = set()
        options = engine.inputs.options
        looks = options.prune or options.updates_existing
        looks = looks if request.only is None else bool(request.known_as_added)
        knows_all = request.objects.exhaustive
        self._finder = AddedFinder(request, client, engine) if looks and knows_all else None

    def run(
        self, amend: Amend | None = None, only_deleting: Collection[Key] | None = None
    ) -> Planned:
        """Plan. A narrowed plan deletes nothing that the wider one did not show."""
        request, entries = self._request, self._request.entries()
        self._meter.total = 0
        for namespace in self._decide_batch(self._candidates.namespaces_of(entries)):
            # What is in a namespace that is being deleted is as good as gone.
            if isinstance(namespace, Create):
                self._absent_namespaces.add(namespace.key.name)
        batch = self._candidates.with_definitions(entries)
        while batch:
            batch = self._candidates.needed_by(self._decide_batch(batch), self._taken)
        added = (
            self._finder.finish(self._taken, self._absent_namespaces)
            if self._finder
            else Added([], [], [])
        )
        del self._candidates, self._taken  # Ordering is when memory peaks.
        decisions = self._decided | self._collisions if self._collisions else self._decided
        if warned := warned_of_quotas(
            decisions, request.objects, self._client, self._engine, self._absent_namespaces
        ):
            decisions = decisions | warned
        volumes, hooked = VolumePlan(), frozenset[Key]()
        if amend is None or request.open_files:
            decisions, volumes, hooked = self._with_data_and_hooks(decisions)
        warnings = split_warnings(request.objects, decisions, self._client, self._engine.inputs)
        warnings += volumes.files.warnings if volumes.files else ()
        if self._engine.inputs.options.paused:
            warnings += paused_warnings([d.key for d in decisions.values() if d.writes])
        for transform in self._engine.transforms:
            if amend is None and isinstance(transform, Modifiers):
                warnings += transform.warnings()
        if not entries and (request.only is None or request.within is not None):
            warnings = [request.selections[-1].why_empty()]
        gaps = [g for g in request.objects.gaps if all(s.touches(g) for s in request.selections)]
        deletions = added.deletions
        if amend:
            decisions, deletions = amend(dict(decisions), self._engine)
        deletions = with_leftovers(deletions, decisions, request.leftovers, self._engine)
        deletions = [d for d in deletions if only_deleting is None or d.key in only_deleting]
        plan = self._order(decisions, deletions, warnings)
        filled = {k: each for k, each in volumes.fillings.items() if _writes(plan.by_key.get(k))}
        volumes = dataclasses.replace(volumes, fillings=filled)
        planned = (d for d in plan.writes if isinstance(d, Delete))
        going = {each.key for d in planned for each in (d.live, *d.takes_along)}
        remaining = [each for each in added.remaining if each.key not in going]
        if self._engine.inputs.options.prune:
            gaps += added.gaps
            warnings += added_warnings(remaining, ())
        else:
            warnings += added_warnings(remaining, added.gaps)
        return Planned(
            plan,
            tuple(gaps),
            tuple(warnings),
            request,
            self._client,
            self._engine,
            self._decided,
            tuple(remaining),
            volumes,
            hooked,
        )

    def _with_data_and_hooks(
        self, decisions: dict[Key, Decision]
    ) -> tuple[dict[Key, Decision], VolumePlan, frozenset[Key]]:
        objects = self._request.objects
        planner = VolumePlanner(self._request, self._engine, self._absent_namespaces)
        changed, volumes = planner.plan(decisions)
        decisions = decisions | changed if changed else decisions
        changed, hooked = plan_hooks(decisions, objects, self._engine)
        return decisions | changed if changed else decisions, volumes, hooked

    def _order(
        self, decisions: dict[Key, Decision], deletions: list[Delete], warnings: list[str]
    ) -> RestorePlan:
        """Read what ordering must know of the target, and order. It may add warnings."""
        workers, deleted = self._client.concurrency, set[str]()
        changed = (d for d in (*decisions.values(), *deletions) if isinstance(d, Update | Delete))
        caller = Caller(self._client, self._engine, [d.key for d in changed])
        if held := held_for_access(decisions, self._engine, caller):
            decisions = decisions | held
        users = Users([*decisions.values(), *deletions], self._engine, not self._finder)
        if self._engine.inputs.options.prune:
            decisions, deletions = self._sparing_what_is_used(decisions, deletions, users)
        if deletions:
            by_key = {decision.key: decision for decision in decisions.values()}
            is_wanted = self._finder.must_stay if self._finder else by_key.__contains__
            checked, deleted, more = check_deletions(
                deletions, by_key, is_wanted, self._client, self._engine, caller, users
            )
            warnings += more
            decisions = decisions | {decision.key: decision for decision in checked}
        going = owners_going(decisions.values(), self._live, workers) | deleted
        outside = list(owners_outside(decisions, going))
        found = map_each(self._find_owner, outside, workers)
        found = [(key, "" if uid in deleted else uid) for key, uid in found]
        return order(decisions, dict(zip(outside, found, strict=True)), going)

    def _sparing_what_is_used(
        self, decisions: dict[Key, Decision], deletions: list[Delete], users: Users
    ) -> tuple[dict[Key, Decision], list[Delete]]:
        """Hold back the deletions that would break a workload or a Helm release that stays."""
        judged = list(after_their_users(deletions, users))
        saved = self._request.objects if self._finder else None
        changed = list(with_whole_releases([*decisions.values(), *judged], saved, self._engine))
        by_source = {each.candidate.entry.key: each for each in changed if each.candidate.saved}
        by_key = {each.key: each for each in (*judged, *changed) if not each.candidate.saved}
        held = {key: each for key, each in by_key.items() if not isinstance(each, Delete)}
        return decisions | by_source | held, [d for d in by_key.values() if isinstance(d, Delete)]

    def _decide_batch(self, candidates: list[Candidate]) -> list[Decision]:
        """Decide on each, and return the decisions of those that get their name in the target."""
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
                self._collisions[source] = decide_collision(decision, first, self._engine)
        return winners

    def _decide_pairs(self, pairs: Pairs, found: dict[int, Decision]) -> None:
        by_entry = {id(pair[0].entry): pair for pair in pairs}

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
        if not self._request.objects.exhaustive:
            # Imported manifests of one kind may each have their own version.
            _, version = split_api_version(checked_manifest(candidate.entry, body)["apiVersion"])
            type, unserved = self._candidates.version_for(candidate.entry.type.at(version))
            if (type, unserved) != (candidate.type, candidate.unserved):
                candidate = replace(candidate, type=type, unserved=unserved)
                live = read_one(self._client, candidate)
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


def _is_alike(first: Candidate, second: Candidate) -> bool:
    """Whether two candidates for one saved object get the same decision."""
    return (first.asked_for, first.saved) == (second.asked_for, second.saved)
