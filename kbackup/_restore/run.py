"""Running a plan from start to end: save what will change, apply, and wait."""

import contextlib
import logging
import time
from collections.abc import Iterable
from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import Any

from kbackup._archive.encryption import (
    refuse_readable_dumps,
    require_encryption_choice,
)
from kbackup._archive.layout import generated_name
from kbackup._archive.restores import tell_to_stop
from kbackup._archive.writer import BackupWriter
from kbackup._base.errors import Error, StoreError
from kbackup._base.schema import fields_of
from kbackup._base.stopping import holding_interrupts
from kbackup._base.threads import finishes_within
from kbackup._kube.manifests import each
from kbackup._model.progress import Meter, ProgressCallback
from kbackup._model.redaction import is_secret
from kbackup._model.results import Action, Problem, identify
from kbackup._restore.apply.dry_run import DryRunWriter
from kbackup._restore.apply.runner import Runner
from kbackup._restore.apply.wait import await_ready
from kbackup._restore.apply.writer import Writer
from kbackup._restore.keeping import Keeping, choose_keeping
from kbackup._restore.plan.planner import Planned
from kbackup._restore.ready import ReadyPlan, refuse_unless_allowed
from kbackup._restore.record import Recorder
from kbackup._restore.safety import SafetyBackup, save_live_versions
from kbackup._restore.types import (
    Decision,
    Delete,
    Patch,
    ResumeAndUpdate,
    Update,
)
from kbackup._results.restore import ReportInfo

log = logging.getLogger("kbackup")


# How long to wait for the record after Ctrl-C or SIGTERM. The store may be what hangs.
_RECORD_SECONDS = 5


class _Stop(StrEnum):
    """Why a run ended early."""

    INTERRUPTED = "the restore was interrupted"
    FAILED = "the restore stopped"


def _destroys(decision: Decision) -> bool:
    """Return whether the decision loses an object's contents.

    Freeing a volume or a dependent loses only a dead UID.
    """
    if isinstance(decision, Update):
        return not (decision.owners_only or decision.fills_in)
    return isinstance(decision, Delete | Patch | ResumeAndUpdate)


def keeping_for(ready: ReadyPlan, **choices: Any) -> Keeping:
    """Choose the store and the keys of a plan's safety backup and record."""
    return choose_keeping(ready.origin, bool(ready.planned.plan.waves), **choices)


def refuse_before_writing(ready: ReadyPlan, keeping: Keeping) -> None:
    """Refuse a plan that is not allowed, or that would put Secrets into a remote store unasked."""
    refuse_unless_allowed(ready)
    if any(map(is_secret, ready.planned.plan.changed_objects())):
        require_encryption_choice(
            keeping.store, keeping.recipients, keeping.no_encryption, "safety backup"
        )
    if ready.planned.volumes.dumped_first:
        refuse_readable_dumps(
            keeping.store, keeping.recipients, keeping.no_encryption, "safety backup"
        )


def dry_run(ready: ReadyPlan, asks_server: bool, callback: ProgressCallback | None) -> ReportInfo:
    """Report what the plan would do, and with `asks_server` what the server says to each write."""
    if not asks_server:
        return ReportInfo(**fields_of(ready.shown), dry_run="client")
    writer = DryRunWriter(
        ready.planned.client, ready.planned.plan, _bypassed_webhooks(ready.planned)
    )
    runner = _runner(ready.planned, writer)
    runner.run(callback)
    unchecked = [Problem(**identify(key), reason=why) for key, why in writer.unchecked.items()]
    fields = {"items": tuple(runner.actions()), "dry_run": "server", "unchecked": unchecked}
    return ReportInfo(**fields_of(ready.shown) | fields)


def _bypassed_webhooks(planned: Planned) -> set[str]:
    live = map(planned.engine.inputs.live.get, planned.backends.bypassed)
    return {webhook["name"] for webhook in each(list(live), "webhooks")}


def apply(
    ready: ReadyPlan, keeping: Keeping, wait: bool, callback: ProgressCallback | None
) -> ReportInfo:
    """Run the plan, after storing its safety backup and the start of its record."""
    started, origin = time.monotonic(), ready.origin
    refuse_before_writing(ready, keeping)
    for name in origin.stops:
        with contextlib.suppress(StoreError):  # The restore could not store its beats either.
            tell_to_stop(origin.store, name)
    warnings: list[str] = []
    safety, recorder = _prepare(ready, keeping, warnings, callback)
    planned = replace(ready.planned, volumes=replace(ready.planned.volumes, refused=safety.refused))
    more: dict[str, Any] = {"safety_backup": safety.name}
    with contextlib.closing(recorder) if recorder else contextlib.nullcontext():
        seconds = planned.engine.inputs.options.timeout.total_seconds()
        writer = Writer(planned.client, seconds, recorder)
        runner = _runner(planned, writer)
        stop = _run(runner, warnings, callback)
        report = ReportInfo(**fields_of(ready.shown) | {"items": tuple(runner.actions(stop or ""))})
        if recorder:
            more |= {"name": recorder.name, "undo_command": recorder.undo_command()}
            try:
                with holding_interrupts():
                    warnings += _end_record(recorder, report, writer, stop)
            except KeyboardInterrupt:
                stop = _Stop.INTERRUPTED
    try:
        if wait and not stop:
            more["not_ready"] = tuple(_await_ready(planned, report.items, callback))
    except KeyboardInterrupt:
        stop = _Stop.INTERRUPTED
    more |= {"warnings": (*warnings, *report.warnings), "duration": time.monotonic() - started}
    return report.model_copy(update=more | {"interrupted": stop is _Stop.INTERRUPTED})


def _run(runner: Runner, warnings: list[str], callback: ProgressCallback | None) -> _Stop | None:
    try:
        runner.run(callback)
    except KeyboardInterrupt:
        return _Stop.INTERRUPTED
    except Error as error:
        warnings.append(f"The restore stopped. {error}")
        return _Stop.FAILED
    return None


def _end_record(
    recorder: Recorder, report: ReportInfo, writer: Writer, stop: _Stop | None
) -> list[str]:
    """Finish the record, and return a warning if that fails."""
    under_way = set(writer.under_way.copy().values())
    end = partial(recorder.end, report, list(writer.mutations), under_way, bool(stop))
    try:
        if stop is not _Stop.INTERRUPTED:
            end()
        elif not finishes_within(end, _RECORD_SECONDS):
            raise StoreError("The store did not answer in time.")
    except StoreError as error:
        return [f"The end of this restore's record could not be stored. {error} Undo still works."]
    return []


def _prepare(
    ready: ReadyPlan,
    keeping: Keeping,
    warnings: list[str],
    callback: ProgressCallback | None,
) -> tuple[SafetyBackup, Recorder | None]:
    """Store the safety backup, and begin the record.

    If the store fails, only a plan that destroys nothing goes on.
    """
    planned, origin = ready.planned, ready.origin
    plan, inputs, safety = planned.plan, planned.engine.inputs, SafetyBackup()
    if not plan.waves:
        return safety, None
    overwritten = [*planned.volumes.overwritten, *planned.volumes.dumped_first]
    try:
        safety = save_live_versions(
            plan,
            planned.client,
            inputs.live.catalog,
            origin.target,
            BackupWriter(
                keeping.store, generated_name("safety"), keeping.recipients, signer=keeping.signer
            ),
            planned.volumes,
            inputs.options,
            callback,
        )
        warnings += safety.warnings
        return safety, Recorder(
            plan, ready.shown, inputs.options, overwritten, origin, keeping, safety
        )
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
        planned.backends,
    )


def _await_ready(
    planned: Planned, actions: Iterable[Action], callback: ProgressCallback | None
) -> list[Problem]:
    keys = (item.key for item in actions if item.action not in ("skip", "fail", "delete"))
    there = map(planned.plan.by_key.__getitem__, keys)
    objects = [(d.key, d.type) for d in there if not d.relations.left_to_controller]
    seconds = planned.engine.inputs.options._long_timeout
    with Meter(callback, "wait") as meter:
        return await_ready(planned.client, objects, seconds, meter)
