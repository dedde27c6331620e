"""Planning which dumps are loaded, and saying why the others are not."""

import dataclasses
from collections import defaultdict

from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest
from kbackup._model.dumps import UNLOADED, SavedDump
from kbackup._model.marks import hidden_marks, managers_with, mark_of
from kbackup._restore.plan.steps.dump_clients import waiting_for
from kbackup._restore.plan.steps.dump_loads import Dumps, Loads, load_for, noted
from kbackup._restore.plan.steps.dump_storage import StorageSurvey
from kbackup._restore.plan.steps.dump_updates import LiveWorkload
from kbackup._restore.plan.steps.dump_verdicts import why_not_needed
from kbackup._restore.plan.steps.live_loads import LiveLoads
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.plan.steps.volumes import plan_volumes
from kbackup._restore.types import Create, Decision, Fail, Patch
from kbackup._restore.volume_types import DumpLoad, VolumePlan
from kbackup._rules.engine import Prepared
from kbackup._volumes.dumps.pods import expected_dumps


def plan_data(
    decisions: Decisions, inputs: PlanInputs, is_undo: bool = False, spares_busy: bool = False
) -> PlanChanges:
    """Choose the claims to fill, and then the dumps to load, which depend on that.

    With `spares_busy`, a database that has running clients is not overwritten.
    """
    changes, objects = plan_volumes(decisions, inputs), inputs.request.objects
    if not (objects.dumps or any(gap.workload for gap in objects.gaps)):
        return changes
    assert changes.volumes
    changed = {each.candidate.entry.key: each for each in changes.decisions}
    planner = _DumpPlanner({**decisions, **changed}, inputs, changes.volumes, is_undo, spares_busy)
    changed |= planner.plan()
    volumes = dataclasses.replace(changes.volumes, loads=planner.loads.by_key)
    warnings = [
        f"The dump of {saved.namespace}/{saved.name} is NOT loaded, because {saved.key} is not "
        "restored. `kbackup files` fetches the dump."
        for saved, _ in (objects.dumps if inputs.options._loads_dumps else ())
        if saved.key not in decisions and not decisions.keys().isdisjoint(_parts_of(saved))
    ]
    return PlanChanges(changed.values(), [*changes.warnings, *warnings], volumes=volumes)


def _parts_of(dump: SavedDump) -> list[Key]:
    return [dump.pod_key, *dump.claim_keys]


class _DumpPlanner:
    """Changes the decisions on the workloads that have dumps, and on those that use them."""

    def __init__(
        self,
        decided: dict[Key, Decision],
        inputs: PlanInputs,
        volumes: VolumePlan,
        is_undo: bool,
        spares_busy: bool,
    ):
        self._decided, self._inputs = decided, inputs
        self._objects, self._options = inputs.request.objects, inputs.options
        self._saved, self._live = inputs.engine.inputs.saved, inputs.engine.inputs.live
        self.loads = Loads(inputs, StorageSurvey(decided, inputs, volumes.fillings), is_undo)
        self._into_live = LiveLoads(self.loads, decided, inputs, volumes, spares_busy)

    def plan(self) -> dict[Key, Decision]:
        before, by_workload = dict(self._decided), defaultdict(list)
        for dump in self._objects.dumps:
            by_workload[dump.saved.key].append(dump)
        sources = sorted({*by_workload, *self.loads.lacking} & self._decided.keys())
        for source in sources:
            decision = self._decided[source]
            dumps = {each.saved.name_under(decision.key): each for each in by_workload[source]}
            self._decided[source] = self._decide(decision, dumps)
        for database in map(self._decided.__getitem__, sources):
            load = self.loads.by_key.get(database.key)
            if load and not load.overwrites and not self._options.paused:
                for client in list(waiting_for(database, self._decided, self._saved)):
                    self._decided[client.candidate.entry.key] = client
        return {key: each for key, each in self._decided.items() if each is not before[key]}

    def _decide(self, decision: Decision, dumps: Dumps) -> Decision:
        if isinstance(decision, Fail):
            return decision
        live = self._live.get(decision.key) if decision.live_uid else None
        if not self._options._loads_dumps:
            gives_up = self._options.dumps is False and live and mark_of(live, UNLOADED)
            return _giving_up(decision, live) if gives_up and live else decision
        if isinstance(decision, Create):
            return self._decide_new(decision, dumps)
        if live:
            workload = LiveWorkload(decision, live, self._inputs.engine)
            return self._into_live.decide(decision, workload, dumps)
        return decision.warned("its dump is not loaded; `kbackup files` fetches it")

    def _decide_new(self, decision: Decision, dumps: Dumps) -> Decision:
        source = decision.candidate.entry.key
        prepared = self._inputs.engine.for_create(source, self._saved.get(source) or {})
        assert isinstance(prepared, Prepared)
        workload = prepared.body
        if source in self.loads.lacking and self._starts_empty(workload, source, dumps):
            reason = (
                "its dump is a gap in this backup. Restore it from another backup, or pass "
                "--empty-volumes to accept what there is"
            )
            return decision.failed(reason, "volume")
        verdicts = self.loads.verdicts(workload, source, dumps)
        decision = noted(decision, *(each.note for each in verdicts.values()))
        decision = decision.warned(
            *dict.fromkeys(filter(None, (v.warning for v in verdicts.values())))
        )
        wanted = {name: dumps[name] for name, each in verdicts.items() if each.loads}
        withheld = {name: each.objection for name, each in verdicts.items() if each.objection}
        if not (wanted or withheld):
            return decision
        return self.loads.add(decision, load_for(workload, DumpLoad(wanted), withheld))

    def _starts_empty(self, workload: Manifest, source: Key, dumps: Dumps) -> bool:
        """Return whether a Pod with no dump would start without data, and that is not accepted."""
        names = {*(expected_dumps(workload) or [workload["metadata"]["name"]])} - dumps.keys()
        found = (self.loads.survey.holdings(workload, source, name, None) for name in names)
        is_empty = any(not (why_not_needed(each) or each.torn_files) for each in found)
        return is_empty and not self._options.empty_volumes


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
