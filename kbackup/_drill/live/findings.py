"""Saying what a live drill has brought back, and what it has left untested."""

from collections.abc import Iterator

from kbackup._base.errors import DamagedError
from kbackup._base.text import counted
from kbackup._drill.live.confining import WORKLOADS, Confinement
from kbackup._drill.live.watching import Steadiness
from kbackup._drill.trial import TrialFindings, as_problems, selected_dumps
from kbackup._kube.identity import Key
from kbackup._model.volumes import CLAIM
from kbackup._restore.apply.dump_pods import AGAIN
from kbackup._restore.outcomes import WRITTEN
from kbackup._restore.plan.planner import Planned
from kbackup._restore.ready import ReadyPlan
from kbackup._results.restore import ReportInfo

_NOT_ISOLATED = "It was not proven that the copy, with its Secrets, is cut off from the network."


def findings_of(
    ready: ReadyPlan,
    report: ReportInfo,
    confinement: Confinement,
    pods: Steadiness,
    is_isolated: bool,
) -> TrialFindings:
    """Judge a drill's restore. Objects go by their saved names, since the copy will be gone."""
    planned = ready.planned
    saved = {key: each.candidate.entry.key for key, each in planned.plan.by_key.items()}
    failures = pods.failed | {each.key: each.reason for each in report.failures}
    failures |= {each.key: f"it is not ready: {each.reason}" for each in report.not_ready}
    back = {each.key for each in report.items if each.action in ("create", "update", "unchanged")}
    back -= failures.keys()
    loads = [planned.volumes.loads[key] for key in back & planned.volumes.loads.keys()]
    running = len(back & pods.running)
    idle = [key for key in back - pods.running if key.qualified_kind in WORKLOADS]
    empty = _empty_claims(planned, back)
    unloaded = dict(_unloaded(planned))
    untried = {key: why for key, why in confinement.untried.items() if key in planned.decided}
    untried |= {saved[key]: "it started empty, since the backup lacks its data" for key in empty}
    untried |= {saved[key]: "it had no Pods" for key in idle}
    untried |= dict.fromkeys(unloaded, "its dump was read, but not loaded")
    by_source = {saved.get(key, key): _about_copy(why) for key, why in failures.items()}
    by_source |= {key: damage for key, damage in unloaded.items() if damage}
    exercised = (
        (len(back), "object", "{}"),
        (running, "running workload", "{}"),
        (len(back & planned.volumes.fillings.keys()), "claim", "the data of {}"),
        (sum(len(each.dumps) for each in loads), "dump", "{}"),
    )
    never_tried = (
        (len(confinement.skipped_workloads), "privileged workload", "{}"),
        (len(idle), "workload", "{} with no Pods"),
        (len(empty), "claim", "the data of {}"),
        (len(unloaded), "workload", "the dumps of {}"),
    )
    has_run_nothing = not (running or failures)
    return TrialFindings(
        sandbox_version=ready.origin.target.version,
        restored=len(back),
        restore_duration=report.duration,
        exercised=_phrases(exercised),
        never_tried=(
            *([] if is_isolated else ["isolation from the network"]),
            *_phrases(never_tried),
            "operators",
            "traffic from outside",
            "Jobs and schedules",
        ),
        problems=("it has no workload that a drill can run",) if has_run_nothing else (),
        failures=as_problems(by_source),
        not_exercised=as_problems(untried),
        gaps=report.gaps,
        warnings=() if is_isolated else (_NOT_ISOLATED,),
    )


def _about_copy(reason: str) -> str:
    """Take out what a restore says of finishing an object, since a drill removes its copy."""
    return reason.removeprefix(f"{WRITTEN}, but not finished: ").removesuffix(f". {AGAIN}")


def _empty_claims(planned: Planned, back: set[Key]) -> list[Key]:
    """Return the restored claims that got neither their own data nor a dump."""
    volumes, renames = planned.volumes, planned.engine.inputs.renames
    dumps = (dump.saved for load in volumes.loads.values() for dump in load.dumps.values())
    with_data = {*volumes.fillings, *(renames.target(k) for dump in dumps for k in dump.claim_keys)}
    return [key for key in back - with_data if key.qualified_kind == CLAIM]


def _unloaded(planned: Planned) -> Iterator[tuple[Key, str]]:
    """Read the selected dumps that are not loaded. Yield each one's workload, and any damage."""
    for dump in selected_dumps(planned):
        source = dump.saved.key
        decision = planned.decided.get(source)
        load = planned.volumes.loads.get(decision.key) if decision else None
        if not (load and dump in load.dumps.values()):
            try:
                dump.check()
            except DamagedError as error:
                yield source, f"its dump cannot be read: {error}"
                return
            yield source, ""


def _phrases(counts: tuple[tuple[int, str, str], ...]) -> tuple[str, ...]:
    return tuple(phrase.format(counted(number, noun)) for number, noun, phrase in counts if number)
