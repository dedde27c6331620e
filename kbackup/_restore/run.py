"""Running a plan from start to end: save what will change, apply, and wait."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from kbackup._base.errors import Error, ExistsError, Interrupted
from kbackup._base.text import some_of
from kbackup._model.progress import Meter, ProgressCallback
from kbackup._model.results import Problem, identify
from kbackup._restore.apply.dry_run import DryRunWriter
from kbackup._restore.apply.runner import Runner
from kbackup._restore.apply.wait import await_ready
from kbackup._restore.apply.writer import Writer
from kbackup._restore.plan.planner import Planned
from kbackup._restore.safety import SafetyPlace, save_live_versions
from kbackup._restore.types import Fail, RestorePlan

Report = TypeVar("Report")

# Pulling images takes longer than anything else that a restore waits for.
_READY_SECONDS = 300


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
    place: SafetyPlace,
    wait: bool,
    report: Callable[..., Report],
    callback: ProgressCallback | None,
) -> Report:
    """Run the plan. `report` gets the actions and a report's fields."""
    started, options = time.monotonic(), planned.engine.inputs.options
    refuse_conflicts(planned.plan)
    catalog, named = planned.engine.inputs.live.catalog, planned.request.named_kinds
    safety = save_live_versions(
        planned.plan, planned.client, catalog, place, options.existing, bool(named)
    )
    runner = _runner(planned, Writer(planned.client, options.timeout.total_seconds()))

    def so_far(stopped: str = "", **more: Any) -> Report:
        return report(runner.actions(stopped), duration=time.monotonic() - started, **safety | more)

    try:
        runner.run(callback)
    except KeyboardInterrupt:
        raise Interrupted(so_far("the restore was interrupted")) from None
    except Error as error:
        return so_far("the restore stopped", warnings=[f"The restore stopped. {error}"])
    try:
        return so_far(not_ready=_await_ready(planned, runner, callback) if wait else ())
    except KeyboardInterrupt:
        raise Interrupted(so_far()) from None


def _runner(planned: Planned, writer: Writer) -> Runner:
    request = planned.request
    return Runner(planned.plan, request.objects, planned.engine, writer, request.named_kinds)


def _await_ready(
    planned: Planned, runner: Runner, callback: ProgressCallback | None
) -> list[Problem]:
    keys = (item.key for item in runner.actions() if item.action not in ("skip", "fail"))
    there = map(planned.plan.by_key.__getitem__, keys)
    objects = [(d.key, d.type) for d in there if not d.relations.left_to_controller]
    options, seconds = planned.engine.inputs.options, float(_READY_SECONDS)
    if "timeout" in options.model_fields_set:
        seconds = options.timeout.total_seconds()
    with Meter(callback, "wait") as meter:
        return await_ready(planned.client, objects, seconds, meter)
