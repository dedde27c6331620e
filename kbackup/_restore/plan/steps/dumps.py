"""Planning which dumps are loaded, and saying why the others are not."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from kbackup._base.text import size_text, some_of
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig, key_of
from kbackup._kube.references import POD_SPEC_PATHS
from kbackup._kube.types.constants import PODS
from kbackup._model.dumps import UNLOADED, StoredDump, Unloaded, workload_key
from kbackup._model.marks import hidden_marks, managers_with, mark_of
from kbackup._restore.plan.steps.dump_clients import waiting_for
from kbackup._restore.plan.steps.dump_storage import Holdings, StorageSurvey
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.plan.steps.volumes import plan_volumes
from kbackup._restore.types import Create, Decision, Fail, Fill, Patch, Relations
from kbackup._restore.volume_types import DumpLoad, VolumePlan
from kbackup._rules.engine import Prepared
from kbackup._rules.volume_data import volumes_to_restore
from kbackup._volumes.dumps import annotations
from kbackup._volumes.dumps.pods import ALIKE, expected_dumps, is_running, pods_by_dump
from kbackup._volumes.objects import VolumeError
from kbackup.rules import Phase

_Dumps = dict[str, StoredDump]
_ONCE_IT_RUNS = "restore again with --overwrite-volumes once it runs"


def plan_data(decisions: Decisions, inputs: PlanInputs) -> PlanChanges:
    """Choose the claims to fill, and then the dumps to load, which depend on that."""
    changes, objects = plan_volumes(decisions, inputs), inputs.request.objects
    if not (objects.dumps or any(gap.workload for gap in objects.gaps)):
        return changes
    assert changes.volumes
    changed = {each.candidate.entry.key: each for each in changes.decisions}
    planner = _DumpPlanner({**decisions, **changed}, inputs, changes.volumes)
    changed |= planner.plan()
    volumes = dataclasses.replace(changes.volumes, loads=planner.loads)
    warnings = [
        f"The dump of {saved.namespace}/{saved.name} is NOT loaded, because {saved.key} is not "
        "restored. `kbackup files` fetches the dump."
        for saved, _ in (objects.dumps if inputs.options._loads_dumps else ())
        if saved.pod_key in decisions and saved.key not in decisions
    ]
    return PlanChanges(changed.values(), [*changes.warnings, *warnings], volumes=volumes)


class _DumpPlanner:
    """Changes the decisions on the workloads that have dumps, and on those that use them."""

    def __init__(self, decided: dict[Key, Decision], inputs: PlanInputs, volumes: VolumePlan):
        self._decided, self._inputs, self._volumes = decided, inputs, volumes
        self._objects, self._options = inputs.request.objects, inputs.options
        self._saved, self._live = inputs.engine.inputs.saved, inputs.engine.inputs.live
        self._survey = StorageSurvey(decided, inputs, volumes.fillings)
        gaps = (gap for gap in self._objects.gaps if gap.workload)
        self._lacking = {workload_key(str(gap.workload), gap.namespace or "") for gap in gaps}
        self.loads: dict[Key, DumpLoad] = {}

    def plan(self) -> dict[Key, Decision]:
        before, by_workload = dict(self._decided), defaultdict(list)
        for dump in self._objects.dumps:
            by_workload[dump.saved.key].append(dump)
        sources = sorted({*by_workload, *self._lacking} & self._decided.keys())
        for source in sources:
            decision = self._decided[source]
            dumps = {each.saved.name_under(decision.key): each for each in by_workload[source]}
            self._decided[source] = self._decide(decision, dumps)
        for database in map(self._decided.__getitem__, sources):
            load = self.loads.get(database.key)
            if load and not load.overwrites and not self._options.paused:
                for client in list(waiting_for(database, self._decided, self._saved)):
                    self._decided[client.candidate.entry.key] = client
        return {key: each for key, each in self._decided.items() if each is not before[key]}

    def _decide(self, decision: Decision, dumps: _Dumps) -> Decision:
        if isinstance(decision, Fail):
            return decision
        live = self._live.get(decision.key) if decision.live_uid else None
        if not self._options._loads_dumps:
            gives_up = self._options.dumps is False and live and mark_of(live, UNLOADED)
            return _giving_up(decision, live) if gives_up and live else decision
        if isinstance(decision, Create):
            return self._decide_new(decision, dumps)
        if live:
            return self._decide_existing(decision, live, dumps)
        return decision.warned("its dump is not loaded; `kbackup files` fetches it")

    def _decide_new(self, decision: Decision, dumps: _Dumps) -> Decision:
        source = decision.candidate.entry.key
        prepared = self._inputs.engine.for_create(source, self._saved.get(source) or {})
        assert isinstance(prepared, Prepared)
        workload = prepared.body
        holdings = self._survey.holdings(workload, source, dumps)
        if why := _why_not_needed(holdings):
            return _noted(decision, why) if dumps else decision
        if source in self._lacking and not holdings.torn_files and not self._options.empty_volumes:
            reason = (
                "its dump is a gap in this backup. Restore it from another backup, or pass "
                "--empty-volumes to accept what there is"
            )
            return decision.failed(reason, "volume")
        if not dumps:
            return decision
        if not holdings.has_volumes:
            return decision.warned(
                "its dump is NOT loaded, because it has no volume, so its database may be a live "
                f"one elsewhere. To load it, {_ONCE_IT_RUNS}"
            )
        no_command = self._why_no_command(workload, source, dumps)
        if no_command and holdings.torn_files:
            return decision.warned(f"its files are used, and not its dump, because {no_command}")
        if maybe_live := [*holdings.own_data, *holdings.unknown]:
            problem = (
                f"its dump is NOT loaded, because {some_of(maybe_live, 3)} may hold live data. "
                f"To load it all the same, {_ONCE_IT_RUNS}"
            )
            return self._with_load(decision, DumpLoad(dumps, problem=problem, may_follow=False))
        if no_command:
            return self._with_load(decision, _by_hand(dumps, no_command))
        load = DumpLoad(dumps, problem=_why_no_pods(workload, dumps))
        return self._with_load(
            decision, load, _about(holdings), _warnings(workload, holdings, dumps)
        )

    def _decide_existing(self, decision: Decision, live: Manifest, dumps: _Dumps) -> Decision:
        source, mark = decision.candidate.entry.key, mark_of(live, UNLOADED)
        unloaded = Unloaded.parse(mark) if mark else None
        if unloaded and unloaded.backup == self._objects.name:
            # Those that were loaded have been live since.
            if not self._options.overwrite_volumes:
                dumps = {name: dump for name, dump in dumps.items() if name in unloaded.names}
        elif unloaded and not self._options.overwrite_volumes:
            reason = (
                f"a restore of {unloaded.backup} has not finished loading its dump. Run that "
                "again, or pass --overwrite-volumes for this backup's dump, or --no-dumps for none"
            )
            return decision.failed(reason, "volume")
        elif not self._options.overwrite_volumes:
            warning = "it exists, so its DUMP is not loaded; see --overwrite-volumes"
            return decision.warned(warning) if dumps else decision
        if self._options.overwrite_volumes and source in self._lacking:
            return decision.failed("its dump is a gap in this backup", "volume")
        if not dumps:
            return decision
        if self._options.overwrite_volumes and (settled := self._by_files(decision, dumps)):
            return settled
        return self._load_existing(decision, live, dumps, unloaded)

    def _by_files(self, decision: Decision, dumps: _Dumps) -> Decision | None:
        """Decide on a workload whose claims have saved files too, since those go first."""
        saved = volumes_to_restore(self._objects, self._options)
        claims = [key for each in dumps.values() for key in each.saved.claim_keys if key in saved]
        planned = [self._decided[key] for key in claims if key in self._decided]
        if any(each.key in self._volumes.fillings for each in planned):
            return decision.warned("its files are used, and not its dump")
        if planned:
            reason = (
                "its files were saved too, and cannot be replaced now. Stop it to use the files, "
                "or pass --dumps to use the dump"
            )
            return decision.failed(reason, "volume")
        return None

    def _load_existing(
        self, decision: Decision, live: Manifest, dumps: _Dumps, unloaded: Unloaded | None
    ) -> Decision:
        pods = pods_by_dump(decision.key, self._live.all(PODS.kind, decision.key.namespace))
        source = decision.candidate.entry.key
        if why := self._why_no_command(next(iter(pods.values()), live), source, dumps):
            return decision.failed(_by_hand(dumps, why).problem, "volume")
        load = DumpLoad(dumps, is_new=False, unfinished=unloaded.names if unloaded else ())
        is_live = [name for name in dumps if name not in load.unfinished]
        if idle := [name for name in is_live if not (name in pods and is_running(pods[name]))]:
            reason = f"{some_of(idle, 3)} is not running, so its present data cannot be saved first"
            return decision.failed(reason, "volume")
        if is_live:
            warning = "its present data is dumped into the safety backup, and then REPLACED"
            return self._with_load(decision, load, warnings=[warning])
        problem = "" if decision.writes else _why_no_pods(live, dumps)
        note = "an earlier restore began that, and what it holds now is dumped first"
        return self._with_load(decision, dataclasses.replace(load, problem=problem), note)

    def _why_no_command(self, workload: Manifest, source: Key, dumps: _Dumps) -> str:
        """Say why no command would load a workload's dumps, or return ""."""
        saved = self._saved.get(source) or {}
        try:
            if _has_template(workload) and annotations.load_command(workload):
                return ""
        except VolumeError as error:
            return str(error)
        was_in_template = _has_template(saved) and annotations.LOAD in annotations.annotations_of(
            saved
        )
        # An annotation that was only on the Pod is not restored, so the dump has kept it.
        is_kept = all(each.saved.load_command for each in dumps.values())
        is_removed = was_in_template and not dig(workload, "metadata", "uid")
        return "" if is_kept and not is_removed else f"it has no {annotations.LOAD}"

    def _with_load(
        self, decision: Decision, load: DumpLoad, note: str = "", warnings: Iterable[str] = ()
    ) -> Decision:
        self.loads[decision.key] = load
        if load.problem:
            decision = decision.warned(f"it will fail: {load.problem}")
            reason = ""
        else:
            size = size_text(sum(each.saved.size for each in load.dumps.values()))
            what = "its dump" if len(load.dumps) == 1 else f"its {len(load.dumps)} dumps"
            verb = "is" if len(load.dumps) == 1 else "are"
            reason = "; ".join(filter(None, [f"{what} of {size} {verb} loaded", note]))
            decision = decision.warned(*warnings)
        if decision.writes:
            return _noted(decision, reason)
        return Fill(
            candidate=decision.candidate,
            reason=reason or "it lacks its dump",
            warnings=decision.warnings,
            relations=Relations(Phase.WORKLOADS),
            live_uid=decision.live_uid,
            live_owners=decision.live_owners,
        )


def _has_template(manifest: Manifest) -> bool:
    return bool(manifest) and key_of(manifest).qualified_kind in POD_SPEC_PATHS


def _noted(decision: Decision, note: str) -> Decision:
    return replace(decision, reason="; ".join(filter(None, [decision.reason, note])))


def _why_not_needed(holdings: Holdings) -> str:
    """Say why a new workload has its data without its dump, or return ""."""
    if holdings.empty or holdings.torn_files or holdings.unknown:
        return ""
    if holdings.own_data:
        return f"its dump is not loaded, because {some_of(holdings.own_data, 3)} has its data"
    if holdings.whole_files:
        return "the saved data of its claims is used, and not its dump; see --dumps"
    return ""


def _by_hand(dumps: _Dumps, why: str) -> DumpLoad:
    problem = f"its dump is NOT loaded, because {why}. `kbackup files` fetches the dump"
    return DumpLoad(dumps, problem=problem, may_follow=False)


def _why_no_pods(workload: Manifest, dumps: _Dumps) -> str:
    expected = expected_dumps(workload)
    if missing := [name for name in dumps if expected is not None and name not in expected]:
        return (
            f"the dump of {some_of(missing, 3)} is NOT loaded, because it has too few replicas. "
            "Give it its replicas, and run the restore again"
        )
    return ""


def _about(holdings: Holdings) -> str:
    if not holdings.torn_files:
        return ""
    return (
        f"that is on top of the files of {some_of(holdings.torn_files, 3)}, which were read while "
        "in use; --dumps uses the dump alone"
    )


def _warnings(workload: Manifest, holdings: Holdings, dumps: _Dumps) -> Iterator[str]:
    has_replicas = key_of(workload).qualified_kind in ALIKE
    if has_replicas and (dig(workload, "spec", "replicas") or 1) > 1 and not holdings.has_claims:
        yield "its dump is loaded into only one of its Pods, and each has a volume of its own"
    if len(holdings.empty) > len(dumps):
        claims = some_of(holdings.empty, 3)
        yield f"the claims {claims} start EMPTY, and get only what the dump holds"


def _giving_up(decision: Decision, live: Manifest) -> Decision:
    """Remove the mark of an unfinished load, since the user wants the workload as it is."""
    if decision.writes:
        return decision.warned("its load stays unfinished; pass --no-dumps once more to give it up")
    marks = {name: value for name, value in hidden_marks(live).items() if name != UNLOADED}
    managers = managers_with(live, marks) or [{}]
    return Patch(
        candidate=decision.candidate,
        reason="the unfinished load of its dump is given up",
        live_uid=decision.live_uid,
        operations=(
            {"op": "test", "path": "/metadata/uid", "value": decision.live_uid},
            {"op": "add", "path": "/metadata/managedFields", "value": managers},
        ),
    )
