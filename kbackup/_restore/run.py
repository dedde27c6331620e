"""Running a plan from start to end: save what will change, apply, and wait."""

import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeVar

from kbackup._archive.encryption import require_encryption_choice
from kbackup._archive.restores import tell_to_stop
from kbackup._base.errors import Error, ExistsError, Interrupted, StoreError, UsageError
from kbackup._base.text import some_of
from kbackup._base.threads import finishes_within
from kbackup._model.progress import Meter, ProgressCallback
from kbackup._model.redaction import is_secret
from kbackup._model.results import Action, Problem, all_accepted, identify
from kbackup._restore.apply.dry_run import DryRunWriter
from kbackup._restore.apply.runner import Runner
from kbackup._restore.apply.wait import await_ready
from kbackup._restore.apply.writer import Writer
from kbackup._restore.plan.planner import Planned
from kbackup._restore.record import Keeping, Origin, Recorder
from kbackup._restore.safety import SafetyBackup, save_live_versions
from kbackup._restore.types import (
    Create,
    Decision,
    Delete,
    Fail,
    Fill,
    Patch,
    Resume,
    ResumeAndUpdate,
    Update,
)

log = logging.getLogger("kbackup")

Report = TypeVar("Report")

# After Ctrl-C or SIGTERM. The store may be the very thing that hangs.
_RECORD_SECONDS = 5
_INTERRUPTED = "the restore was interrupted"


def objection_to(planned: Planned, origin: Origin) -> str:
    """Say why the plan must not be applied to its target, if it must not."""
    if not planned.plan.waves:
        return ""
    changes = (d for d in planned.plan.writes if _changes_live(d))
    is_changing = bool(planned.volumes.overwritten) or any(changes)
    return origin.objections.to_any_write or (origin.objections.to_changes if is_changing else "")


def _changes_live(decision: Decision) -> bool:
    """Whether it writes to an object that someone else has made."""
    fills_in = isinstance(decision, Update) and decision.fills_in
    return bool(decision.patches_first) or not (
        fills_in or type(decision) in (Create, Resume, Fill)
    )


def _destroys(decision: Decision) -> bool:
    """Whether contents are lost. Freeing a volume or a dependent loses only a dead UID."""
    if isinstance(decision, Update):
        return not (decision.owners_only or decision.fills_in)
    return isinstance(decision, Delete | Patch | ResumeAndUpdate)


def refuse_unless_allowed(planned: Planned, origin: Origin) -> None:
    """Refuse a plan for a doubtful target, or with `existing="fail"` for objects that exist."""
    if objection := objection_to(planned, origin):
        raise UsageError(f"Nothing was written. {objection}")
    others = planned.plan.others
    if existing := sorted(d.key for d in others if isinstance(d, Fail) and d.cause == "exists"):
        raise ExistsError(f"Nothing was written, because these exist already: {some_of(existing)}.")


def refuse_readable_secrets(planned: Planned, keeping: Keeping) -> None:
    """Refuse a plan whose safety backup would put Secrets into a remote store unasked."""
    if any(map(is_secret, planned.plan.changed_objects())):
        require_encryption_choice(
            keeping.store, keeping.recipients, keeping.no_encryption, "safety backup"
        )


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
    keeping: Keeping,
    wait: bool,
    report: Callable[..., Report],
    callback: ProgressCallback | None,
) -> Report:
    """Run the plan, after storing its safety backup and the start of its record."""
    started, options = time.monotonic(), planned.engine.inputs.options
    refuse_unless_allowed(planned, origin)
    refuse_readable_secrets(planned, keeping)
    for name in origin.stops:
        with contextlib.suppress(StoreError):  # The restore could not store its beats either.
            tell_to_stop(origin.store, name)
    warnings: list[str] = []
    safety, recorder = _prepare(planned, origin, keeping, warnings, callback)
    planned = replace(planned, volumes=replace(planned.volumes, refused=safety.refused))
    with contextlib.closing(recorder) if recorder else contextlib.nullcontext():
        writer = Writer(planned.client, options.timeout.total_seconds(), recorder)
        runner, stopped = _runner(planned, writer), ""
        try:
            runner.run(callback)
        except KeyboardInterrupt:
            stopped = _INTERRUPTED
        except Error as error:
            stopped = "the restore stopped"
            warnings.append(f"The restore stopped. {error}")
        actions = list(runner.actions(stopped))
        fields: dict[str, Any] = {"safety_backup": safety.name}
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
    planned: Planned,
    origin: Origin,
    keeping: Keeping,
    warnings: list[str],
    callback: ProgressCallback | None,
) -> tuple[SafetyBackup, Recorder | None]:
    """Store the safety backup, and begin the record. Only a plan that destroys nothing may not."""
    plan, inputs, safety = planned.plan, planned.engine.inputs, SafetyBackup()
    if not plan.waves:
        return safety, None
    overwritten = planned.volumes.overwritten
    try:
        safety = save_live_versions(
            plan,
            planned.client,
            inputs.live.catalog,
            origin.target,
            keeping.store,
            keeping.recipients,
            planned.volumes,
            callback,
        )
        warnings += safety.warnings
        return safety, Recorder(plan, inputs.options, overwritten, origin, keeping, safety)
    except StoreError as error:
        advice = f"{error} Name a store that can be written with --safety-store."
        if overwritten or any(map(_destroys, plan.writes)):
            what = "restore's record" if safety.name else "safety backup"
            raise StoreError(
                f"Nothing was changed, because the {what} could not be stored. {advice}"
            ) from error
        warnings.append(
            f"This restore cannot be undone, because its record could not be stored. {advice}"
        )
        log.warning("%s", warnings[-1])
        return safety, None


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
