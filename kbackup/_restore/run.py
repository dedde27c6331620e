"""Running a plan from start to end: save what will change, apply, and wait."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeVar

from kbackup._base.errors import Error, ExistsError, Interrupted, StoreError
from kbackup._base.text import some_of
from kbackup._base.threads import finishes_within
from kbackup._model.progress import Meter, ProgressCallback
from kbackup._model.results import Action, Problem, all_accepted, identify
from kbackup._restore.apply.dry_run import DryRunWriter
from kbackup._restore.apply.runner import Runner
from kbackup._restore.apply.wait import await_ready
from kbackup._restore.apply.writer import Writer
from kbackup._restore.plan.planner import Planned
from kbackup._restore.record import Origin, Recorder
from kbackup._restore.safety import needs_safety_backup, save_live_versions
from kbackup._restore.types import Fail, RestorePlan
from kbackup.stores import Store

log = logging.getLogger("kbackup")

Report = TypeVar("Report")

# After Ctrl-C or SIGTERM. The store may be the very thing that hangs.
_RECORD_SECONDS = 5
_INTERRUPTED = "the restore was interrupted"


def refuse_conflicts(plan: RestorePlan) -> None:
    """With `existing="fail"`, refuse the whole restore if any object exists."""
    if existing := sorted(
        d.key for d in plan.others if isinstance(d, Fail) and d.cause == "exists"
    ):
        raise ExistsError(f"Nothing was written, because these exist already: {some_of(existing)}.")


def ask_server(
    planned: Planned, report: Callable[..., Report], callback: ProgressCallback | None
) -> Report:
    """Run the plan as a server-side dry run. `report` gets the actions and a report's fields."""
    writer = DryRunWriter(planned.client, planned.plan)
    runner = _runner(planned, writer)
    runner.run(callback)
    unchecked = [Problem(**identify(key), reason=why) for key, why in writer.unchecked.items()]
    return report(runner.actions(), dry_run="server", unchecked=unchecked)


def apply(
    planned: Planned,
    origin: Origin,
    store: Store,
    wait: bool,
    report: Callable[..., Report],
    callback: ProgressCallback | None,
) -> Report:
    """Run the plan. `store` gets the safety backup and the record."""
    started, options = time.monotonic(), planned.engine.inputs.options
    refuse_conflicts(planned.plan)
    warnings: list[str] = []
    safety_backup, recorder = _prepare(planned, origin, store, warnings)
    writer = Writer(planned.client, options.timeout.total_seconds())
    runner, stopped = _runner(planned, writer), ""
    try:
        runner.run(callback)
    except KeyboardInterrupt:
        stopped = _INTERRUPTED
    except Error as error:
        stopped = "the restore stopped"
        warnings.append(f"The restore stopped. {error}")
    actions = list(runner.actions(stopped))
    fields: dict[str, Any] = {"safety_backup": safety_backup}
    if recorder:
        fields |= {"name": recorder.name, "undo_command": recorder.undo_command()}
        warnings += _end_record(recorder, planned, actions, writer, stopped)

    def result(**more: Any) -> Report:
        return report(actions, warnings, duration=time.monotonic() - started, **fields, **more)

    if stopped == _INTERRUPTED:
        raise Interrupted(result())
    try:
        return result(
            not_ready=_await_ready(planned, actions, callback) if wait and not stopped else ()
        )
    except KeyboardInterrupt:
        raise Interrupted(result()) from None


def _prepare(
    planned: Planned, origin: Origin, store: Store, warnings: list[str]
) -> tuple[str | None, Recorder | None]:
    """Store the safety backup, and begin the record."""
    plan, inputs, safety_backup = planned.plan, planned.engine.inputs, None
    if not plan.waves:
        return None, None
    try:
        safety_backup = save_live_versions(
            plan, planned.client, inputs.live.catalog, origin.target, store, origin.recipients()
        )
        overwritten = planned.volumes.overwritten
        recorder = Recorder(plan, inputs.options, overwritten, origin, store, safety_backup)
        return safety_backup, recorder
    except StoreError as error:
        advice = f"{error} Name a store that can be written with --safety-store."
        if safety_backup is None and needs_safety_backup(plan):
            raise StoreError(
                f"Nothing was changed, because the safety backup could not be stored. {advice}"
            ) from error
        warnings.append(
            f"This restore cannot be undone, because its record could not be stored. {advice}"
        )
        log.warning("%s", warnings[-1])
        return safety_backup, None


def _end_record(
    recorder: Recorder, planned: Planned, actions: list[Action], writer: Writer, stopped: str
) -> list[str]:
    """Finish the record, and return a warning if that fails."""
    outcome: Literal["complete", "partial", "interrupted"] = "complete"
    if stopped:
        outcome = "interrupted"
    elif not all_accepted(planned.gaps) or any(each.action == "fail" for each in actions):
        outcome = "partial"
    under_way = set(writer.under_way.copy().values())
    end = partial(recorder.end, actions, list(writer.mutations), under_way, outcome)
    try:
        if stopped != _INTERRUPTED:
            end()
        elif not finishes_within(end, _RECORD_SECONDS):
            raise StoreError("The store did not answer in time.")
    except StoreError as error:
        return [f"The end of this restore's record could not be stored. {error} Undo still works."]
    return []


def _runner(planned: Planned, writer: Writer) -> Runner:
    request = planned.request
    return Runner(
        planned.plan,
        request.objects,
        planned.engine,
        writer,
        request.named_kinds,
        planned.volumes,
        planned.hooked,
    )


def _await_ready(
    planned: Planned, actions: list[Action], callback: ProgressCallback | None
) -> list[Problem]:
    keys = (item.key for item in actions if item.action not in ("skip", "fail", "delete"))
    there = map(planned.plan.by_key.__getitem__, keys)
    objects = [(d.key, d.type) for d in there if not d.relations.left_to_controller]
    seconds = planned.engine.inputs.options._long_timeout
    with Meter(callback, "wait") as meter:
        return await_ready(planned.client, objects, seconds, meter)
