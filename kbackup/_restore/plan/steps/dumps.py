"""Planning which dumps are loaded, and saying why the others are not."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from kbackup._base.text import size_text, some_of
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig, key_of
from kbackup._kube.references import POD_SPEC_PATHS
from kbackup._model.dumps import UNLOADED, SavedDump, StoredDump, Unloaded, workload_key
from kbackup._model.marks import hidden_marks, managers_with, mark_of
from kbackup._restore.plan.steps.dump_clients import running_clients, waiting_for
from kbackup._restore.plan.steps.dump_storage import StorageSurvey
from kbackup._restore.plan.steps.dump_updates import LiveWorkload
from kbackup._restore.plan.steps.dump_verdicts import DumpVerdict, verdict_on, why_not_needed
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.plan.steps.volumes import plan_volumes
from kbackup._restore.types import Create, Decision, Fail, Fill, Patch, Relations
from kbackup._restore.volume_types import DumpLoad, VolumePlan
from kbackup._rules.engine import Prepared
from kbackup._rules.volume_data import volumes_to_restore
from kbackup._volumes.dumps import annotations
from kbackup._volumes.dumps.pods import Storage, expected_dumps, is_running
from kbackup._volumes.objects import VolumeError
from kbackup._volumes.users import claims_of
from kbackup.rules import Phase

_Dumps = dict[str, StoredDump]
_BY_HAND = "`kbackup files` fetches the dump"
_DUMPED_FIRST = "what it holds by now is dumped first"


def plan_data(decisions: Decisions, inputs: PlanInputs, spares_busy: bool = False) -> PlanChanges:
    """Choose the claims to fill, and then the dumps to load, which depend on that.

    With `spares_busy`, a database that has running clients is not overwritten.
    """
    changes, objects = plan_volumes(decisions, inputs), inputs.request.objects
    if not (objects.dumps or any(gap.workload for gap in objects.gaps)):
        return changes
    assert changes.volumes
    changed = {each.candidate.entry.key: each for each in changes.decisions}
    planner = _DumpPlanner({**decisions, **changed}, inputs, changes.volumes, spares_busy)
    changed |= planner.plan()
    volumes = dataclasses.replace(changes.volumes, loads=planner.loads)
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
        spares_busy: bool,
    ):
        self._spares_busy = spares_busy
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
            workload = LiveWorkload(decision, live, self._inputs.engine)
            return self._decide_existing(decision, workload, dumps)
        return decision.warned("its dump is not loaded; `kbackup files` fetches it")

    def _decide_new(self, decision: Decision, dumps: _Dumps) -> Decision:
        source = decision.candidate.entry.key
        prepared = self._inputs.engine.for_create(source, self._saved.get(source) or {})
        assert isinstance(prepared, Prepared)
        workload = prepared.body
        if source in self._lacking and self._starts_empty(workload, source, dumps):
            reason = (
                "its dump is a gap in this backup. Restore it from another backup, or pass "
                "--empty-volumes to accept what there is"
            )
            return decision.failed(reason, "volume")
        verdicts = self._verdicts(workload, source, dumps)
        decision = _noted(decision, *(each.note for each in verdicts.values()))
        decision = decision.warned(
            *dict.fromkeys(filter(None, (v.warning for v in verdicts.values())))
        )
        wanted = {name: dumps[name] for name, each in verdicts.items() if each.loads}
        withheld = {name: each.objection for name, each in verdicts.items() if each.objection}
        if not (wanted or withheld):
            return decision
        return self._with_load(decision, _load_for(workload, DumpLoad(wanted), withheld))

    def _starts_empty(self, workload: Manifest, source: Key, dumps: _Dumps) -> bool:
        """Return whether a Pod with no dump would start without data, and that is not accepted."""
        names = {*(expected_dumps(workload) or [workload["metadata"]["name"]])} - dumps.keys()
        found = (self._survey.holdings(workload, source, name, None) for name in names)
        is_empty = any(not (why_not_needed(each) or each.torn_files) for each in found)
        return is_empty and not self._options.empty_volumes

    def _verdicts(self, workload: Manifest, source: Key, dumps: _Dumps) -> dict[str, DumpVerdict]:
        no_command = self._why_no_command(workload, source, dumps)
        return {
            name: verdict_on(
                self._survey.holdings(workload, source, name, d.saved), workload, no_command
            )
            for name, d in dumps.items()
        }

    def _with_lost_claims(
        self, live: LiveWorkload, source: Key, dumps: _Dumps
    ) -> dict[str, DumpVerdict]:
        """Judge the Pods of a live workload that get an empty claim, as if they were new."""
        verdicts = {n: v for n, v in self._verdicts(live.before, source, dumps).items() if v.remade}
        for name, pod in live.pods.items():
            # In a rollout, a Pod may still run on another claim.
            if name in verdicts and set(verdicts[name].remade).isdisjoint(claims_of(pod["spec"])):
                del verdicts[name]
        return verdicts

    def _decide_existing(self, decision: Decision, live: LiveWorkload, dumps: _Dumps) -> Decision:
        source, mark = decision.candidate.entry.key, mark_of(live.before, UNLOADED)
        unloaded = Unloaded.parse(mark) if mark else Unloaded(self._objects.name, ())
        if self._options.overwrite_volumes:
            if unloaded.withheld and unloaded.backup == self._objects.name:
                # The restore that advised the option has left the other Pods with their data.
                dumps = {
                    n: d for n, d in dumps.items() if n in (*unloaded.names, *unloaded.withheld)
                }
            return self._overwrite(decision, live, dumps, unloaded)
        if unloaded.backup != self._objects.name:
            reason = (
                f"{unloaded.run} has not finished loading its dump. Run that "
                "again, or pass --overwrite-volumes for this backup's dump, or --no-dumps for none"
            )
            return decision.failed(reason, "volume")
        if emptied := [name for name in live.emptied() if name not in unloaded.names]:
            return decision.failed(_why_not_emptied(emptied, dumps), "volume")
        remade = self._with_lost_claims(live, source, dumps)
        names = [*unloaded.names, *(name for name, each in remade.items() if each.loads)]
        withheld = dict.fromkeys(unloaded.withheld, "an earlier restore could not load it safely")
        withheld |= {name: each.objection for name, each in remade.items() if each.objection}
        if not (names or withheld):
            warning = "it exists, so its DUMP is not loaded; see --overwrite-volumes"
            return decision.warned(warning) if dumps else decision
        wanted = {name: dump for name, dump in dumps.items() if name in names}
        load = _load_for(live.after, self._into(live, wanted, unloaded, remade), withheld)
        return self._with_load(decision, load, _DUMPED_FIRST * bool(wanted))

    def _into(
        self,
        live: LiveWorkload,
        dumps: _Dumps,
        unloaded: Unloaded,
        remade: Mapping[str, DumpVerdict],
    ) -> DumpLoad:
        """Plan a load into a workload that exists."""
        blank = [n for n in dumps if (n in remade and remade[n].loads) or live.holds_nothing(n)]
        unfinished = tuple(name for name in dumps if name in blank or name in unloaded.names)
        was_in_use = unloaded.was_in_use or len(unfinished) < len(dumps)
        # A dump command may fail on a database that a restore has made, and has only begun to load.
        is_unused = not (was_in_use or self._clients_of(live))
        return DumpLoad(
            dumps,
            is_new=False,
            unfinished=unfinished,
            may_go_unsaved=[*dumps] if self._options.allow_unsaved or is_unused else blank,
            was_in_use=was_in_use,
            emptied=live.emptied(),
            resumes=live.is_paused_too_early,
        )

    def _clients_of(self, live: LiveWorkload) -> list[str]:
        running = list(filter(is_running, live.pods.values()))
        return running_clients(running, self._live) if running else []

    def _overwrite(
        self, decision: Decision, live: LiveWorkload, dumps: _Dumps, unloaded: Unloaded
    ) -> Decision:
        source = decision.candidate.entry.key
        if source in self._lacking:
            return decision.failed("its dump is a gap in this backup", "volume")
        if unsaved := [name for name in live.emptied() if name not in dumps]:
            return decision.failed(_why_not_emptied(unsaved, dumps), "volume")
        if not dumps:
            return decision
        if settled := self._by_files(decision, dumps):
            return settled
        if why := self._why_no_command(next(iter(live.pods.values()), live.before), source, dumps):
            return decision.failed(f"its dump is NOT loaded, because {why}. {_BY_HAND}", "volume")
        if claims := live.claims_returned_to():
            why = f"it goes back to the claim {claims[0]}, whose data could not be saved first"
            load = _load_for(live.before, DumpLoad({}, is_new=False), dict.fromkeys(dumps, why))
            return self._with_load(decision, load)
        if claims := live.claims_awaited():
            reason = (
                f"its rollout is held, so its Pod does not mount the claim {claims[0]} yet. "
                "Restore it with --no-dumps, let the Pod be replaced, and run this restore again"
            )
            return decision.failed(reason, "volume")
        load = self._into(live, dumps, unloaded, self._with_lost_claims(live, source, dumps))
        to_save = (name for name in dumps if name not in load.may_go_unsaved)
        if idle := [n for n in to_save if not (n in live.pods and is_running(live.pods[n]))]:
            reason = (
                f"{some_of(idle, 3)} is not running, so its present data cannot be saved first. "
                "Start it and run the command again, or pass --allow-unsaved to lose that data"
            )
            return decision.failed(reason, "volume")
        return self._warned_of_overwrite(decision, live, load)

    def _warned_of_overwrite(
        self, decision: Decision, live: LiveWorkload, load: DumpLoad
    ) -> Decision:
        warnings = ["its present data is dumped into the safety backup, and then REPLACED"]
        if not load.overwrites:
            warnings, load = [], _load_for(live.after, load, {})
        if clients := self._clients_of(live):
            risk = (
                f"{some_of(clients, 3)} may write to it, and what is written between the safety "
                "dump and the load is lost"
            )
            if self._spares_busy:
                reason = f"{risk}. Stop those clients first, or pass --overwrite-volumes"
                return decision.failed(reason, "volume")
            warnings.append(risk)
        warnings += (
            f"its Pod {key_of(pod).name} runs an older template, and has its data in an emptyDir. "
            "That data is lost once the held rollout replaces the Pod"
            for pod in live.held_back()
            if Storage.of(pod["spec"]).ends_with_pod
        )
        renames = self._inputs.engine.inputs.renames
        for name, dump in load.dumps.items():
            own = live.claims_of(name)
            given = [renames.target(claim).name for claim in dump.saved.claim_keys]
            if own and given and set(own).isdisjoint(given):
                warnings.append(
                    f"its dump was made on the claim {given[0]}, but goes into the claim {own[0]}"
                )
        note = "" if load.overwrites else _DUMPED_FIRST
        return self._with_load(decision.warned(*warnings), load, note)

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

    def _with_load(self, decision: Decision, load: DumpLoad, note: str = "") -> Decision:
        self.loads[decision.key] = load
        size = size_text(sum(each.saved.size for each in load.dumps.values()))
        loaded = f"the dump of {some_of(load.dumps, 3)} ({size}) is loaded" * bool(load.dumps)
        reason = "; ".join(filter(None, [loaded, note]))
        if load.problem:
            decision = decision.warned(f"it will fail: {load.problem}")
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


def _why_not_emptied(names: list[str], dumps: _Dumps) -> str:
    has_dumps = dumps.keys() >= set(names)
    saved = "--overwrite-volumes to save that data and load the dump, or " if has_dumps else ""
    return (
        f"the update would end the Pod of {some_of(names, 3)}, whose data is in an emptyDir. "
        f"Pass {saved}--no-dumps to give that data up"
    )


def _noted(decision: Decision, *notes: str) -> Decision:
    return replace(
        decision, reason="; ".join(filter(None, dict.fromkeys([decision.reason, *notes])))
    )


def _load_for(workload: Manifest, load: DumpLoad, withheld: dict[str, str]) -> DumpLoad:
    """Set aside the dumps that have no Pod, and say why those and the `withheld` are not loaded."""
    expected = expected_dumps(workload)
    postponed = tuple(name for name in load.dumps if expected is not None and name not in expected)
    problems = [
        f"the dump of {name} is NOT loaded, because {why}. To load it, restore again with "
        f"--overwrite-volumes once it runs. {_BY_HAND}, and --no-dumps accepts the data as it is"
        for name, why in list(withheld.items())[:1]
    ]
    if others := list(withheld)[1:]:
        problems.append(f"The same holds for {some_of(others, 3)}")
    if postponed and not withheld:
        problems.append(
            f"the dump of {some_of(postponed, 3)} is NOT loaded, because the workload has too few "
            "replicas. Once it has them, run the restore again"
        )
    return dataclasses.replace(
        load,
        dumps={name: dump for name, dump in load.dumps.items() if name not in postponed},
        unfinished=tuple(name for name in load.unfinished if name not in postponed),
        postponed=postponed,
        withheld=tuple(withheld),
        problem=". ".join(problems),
    )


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
