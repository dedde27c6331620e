"""Planning and applying a restore."""

import logging
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, Unpack

from kbackup._api.caveats import caveats_of
from kbackup._api.safety import save_live_versions, steps_at_risk, undo_command
from kbackup._api.stored_backup import Backup, not_continuous, reader_of, salvaged_objects_of
from kbackup._archive.caveats import NO_CAVEATS, Caveats
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.replay import State, gap_in_time
from kbackup._archive.objects import StoredObjects
from kbackup._base.errors import (
    DamagedError,
    Error,
    ExistsError,
    Interrupted,
    PartialError,
    UsageError,
)
from kbackup._base.schema import validate_options
from kbackup._base.text import counted, some_of
from kbackup._base.times import Moment, parse_moment
from kbackup._cluster.cluster import Cluster, client_of, flags_of
from kbackup._compare.deleted import with_deleted
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.progress import ProgressOption, reporting
from kbackup._display.restore_views import counts_text, plan_view, report_view
from kbackup._display.view import View
from kbackup._kube.identity import Key
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.progress import Meter, ProgressCallback
from kbackup._model.restore_options import RestoreArguments, RestoreOptions
from kbackup._model.results import Action, Actions, Gap, Problem, ReportInfo
from kbackup._restore.apply.dry_run import rehearse
from kbackup._restore.apply.runner import Applier
from kbackup._restore.apply.wait import await_ready
from kbackup._restore.plan.planner import Blueprint, make_blueprint, narrowed
from kbackup._rules.engine import BoundTransform
from kbackup.stores import StoreLike, open_store

log = logging.getLogger("kbackup")

DryRun = bool | Literal["client", "server"]

# Pulling images takes longer than anything else that a restore waits for.
_READY_SECONDS = 300


class _ShownActions(Displayed, Actions):
    def _summary(self) -> str:
        return f"{self.backup!r}: {counts_text(self)}"

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        names = ("group", "kind", "namespace", "name", "action", "reason", "wave", "warnings")
        return attribute_rows(self.items, *names)


class Report(_ShownActions, ReportInfo):
    """What a restore did with each object, and why."""

    def _view(self, limit: int | None) -> View:
        return report_view(self, limit)


class Plan(_ShownActions):
    """What a restore would do. Making one writes nothing."""

    _blueprint: Blueprint
    _cluster: Cluster
    _caveats: Caveats

    @property
    def waves(self) -> list[list[Action]]:
        """The writes in order. Those of one wave are made in parallel."""
        waves: list[list[Action]] = [[] for _ in self._blueprint.arrangement.waves]
        for item in self.items:
            if item.wave:
                waves[item.wave - 1].append(item)
        return waves

    def narrow(self, **filters: Unpack[FilterArguments]) -> "Plan":
        """This plan for only the matching objects, by their saved names, and what they need."""
        blueprint = narrowed(self._blueprint, validate_options(Filters, filters))
        return as_plan(blueprint, self._cluster, self._caveats)

    def apply(
        self,
        *,
        dry_run: DryRun = False,
        wait: bool = False,
        safety_store: StoreLike | None = None,
        allow_partial: bool = False,
        progress: ProgressOption = None,
    ) -> Report:
        """Carry the plan out. An object that has changed since is left alone, and reported."""
        if dry_run not in (False, True, "client", "server"):
            raise UsageError(f"dry_run is True, 'client' or 'server', not {dry_run!r}.")
        with reporting(progress) as callback:
            report = (
                self._rehearse(dry_run, callback)
                if dry_run
                else self._run(wait, safety_store, callback)
            )
        if not (report.complete or allow_partial):
            raise PartialError(_why_partial(report), report)
        return report

    def _rehearse(self, side: DryRun, callback: ProgressCallback | None) -> Report:
        if side != "server":
            return self._report(self.items, dry_run="client")
        with Meter(callback, "restore") as meter:
            items, unchecked = rehearse(self._blueprint, meter)
        return self._report(items, dry_run="server", unchecked=unchecked)

    def _run(
        self, wait: bool, safety_store: StoreLike | None, callback: ProgressCallback | None
    ) -> Report:
        blueprint, started = self._blueprint, time.monotonic()
        refuse_conflicts(self)
        safety = self._save_live_versions(safety_store)
        total = sum(map(len, blueprint.arrangement.waves))
        with Meter(callback, "restore", total) as meter:
            applier = Applier(blueprint, meter)

            def report(stopped: str = "", **more: Any) -> Report:
                seconds = time.monotonic() - started
                return self._report(applier.actions(stopped), duration=seconds, **safety, **more)

            try:
                applier.run()
            except KeyboardInterrupt:
                raise Interrupted(report("the restore was interrupted")) from None
            except Error as error:
                return report("the restore stopped", warnings=[f"The restore stopped. {error}"])
        try:
            return report(not_ready=self._await_ready(applier, callback) if wait else ())
        except KeyboardInterrupt:
            raise Interrupted(report()) from None

    def _save_live_versions(self, safety_store: StoreLike | None) -> dict[str, str]:
        blueprint = self._blueprint
        if not steps_at_risk(blueprint):
            return {}
        store = (
            blueprint.snapshot.reader.store if safety_store is None else open_store(safety_store)
        )
        name = save_live_versions(blueprint, store)
        command = undo_command(blueprint, name, store, flags_of(self._cluster))
        return {"safety_backup": name, "undo_command": command}

    def _await_ready(self, applier: Applier, callback: ProgressCallback | None) -> list[Problem]:
        blueprint, options = self._blueprint, self._blueprint.options
        there = {item.key for item in applier.actions() if item.action not in ("skip", "fail")}
        steps = (s for s in blueprint.arrangement.steps if s.key in there and not s.subordinate)
        seconds = (
            options.timeout.total_seconds()
            if "timeout" in options.model_fields_set
            else _READY_SECONDS
        )
        with Meter(callback, "wait") as meter:
            return await_ready(blueprint.client, ((s.key, s.type) for s in steps), seconds, meter)

    def _report(self, items: Iterable[Action], warnings: Iterable[str] = (), **more: Any) -> Report:
        return Report(
            backup=self.backup,
            cluster=self.cluster,
            items=tuple(items),
            gaps=self.gaps,
            warnings=(*warnings, *self.warnings),
            **more,
        )

    def _view(self, limit: int | None) -> View:
        return plan_view(self, limit)


def plan(
    backup: Backup,
    *,
    cluster: Cluster | None = None,
    at: Moment | None = None,
    deleted_since: Moment | None = None,
    progress: ProgressOption = None,
    **arguments: Unpack[RestoreArguments],
) -> Plan:
    """Work out a restore without writing anything. It takes the filters and the restore options.

    For a continuous backup, `at` is the moment to restore, and `deleted_since` chooses what was
    deleted after a moment, as it was just before.
    """
    files = reader_of(backup)
    if backup._ambiguity:
        raise UsageError(backup._ambiguity)
    salvage = validate_options(RestoreOptions, {"salvage": arguments.get("salvage")}).salvage
    if deleted_since is None:
        snapshot = salvaged_objects_of(backup, at)
        if isinstance(snapshot, State) and not salvage:
            snapshot.losses.refuse()
        caveats = caveats_of(backup, snapshot)
        return make_plan(snapshot, cluster or Cluster(), arguments, progress, caveats=caveats)
    if not backup.continuous:
        raise not_continuous(files)
    if at is not None:
        raise UsageError("Give either a moment (--at) or --deleted-since, not both.")
    snapshot, deleted, caveats = with_deleted(Timeline(files), parse_moment(deleted_since), salvage)
    return make_plan(snapshot, cluster or Cluster(), arguments, progress, deleted, caveats=caveats)


def restore(
    backup: Backup,
    *,
    cluster: Cluster | None = None,
    at: Moment | None = None,
    deleted_since: Moment | None = None,
    dry_run: DryRun = False,
    wait: bool = False,
    safety_store: StoreLike | None = None,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    **arguments: Unpack[RestoreArguments],
) -> Report:
    """Plan a restore and apply it. It is safe to run again after any interruption."""
    return plan(
        backup, cluster=cluster, at=at, deleted_since=deleted_since, progress=progress, **arguments
    ).apply(
        dry_run=dry_run,
        wait=wait,
        safety_store=safety_store,
        allow_partial=allow_partial,
        progress=progress,
    )


def parse_arguments(arguments: Mapping[str, Any]) -> tuple[Filters, RestoreOptions]:
    filters = {name: value for name, value in arguments.items() if name in Filters.model_fields}
    others = {name: value for name, value in arguments.items() if name not in filters}
    return validate_options(Filters, filters), validate_options(
        RestoreOptions, others, Filters.model_fields
    )


def make_plan(
    snapshot: StoredObjects,
    cluster: Cluster,
    arguments: Mapping[str, Any],
    progress: ProgressOption,
    only: Collection[Key] | None = None,
    transforms: Iterable[BoundTransform] = (),
    caveats: Caveats = NO_CAVEATS,
) -> Plan:
    filters, options = parse_arguments(arguments)
    # These come first, because they may explain why planning finds no such namespace.
    for warning in caveats.warnings:
        if warning not in caveats.logged:
            log.warning("%s", warning)
    with reporting(progress) as callback, Meter(callback, "plan") as meter:
        try:
            blueprint = make_blueprint(
                snapshot, client_of(cluster), filters, options, meter, only, transforms
            )
        except UsageError as error:
            if not caveats.gaps:
                raise
            raise UsageError(f"{error} The backup lacks {caveats.gaps[0].reason}.") from error
        except DamagedError as error:
            raise DamagedError(
                f"{error} Nothing was written. --salvage restores the rest."
            ) from error
    for warning in blueprint.warnings:
        log.warning("%s", warning)
    return as_plan(blueprint, cluster, caveats)


def as_plan(blueprint: Blueprint, cluster: Cluster, caveats: Caveats) -> Plan:
    steps = blueprint.arrangement.steps
    claims = sum(step.writes and step.type.id == "persistentvolumeclaims" for step in steps)
    volumes = (
        [f"The data in volumes is not restored ({counted(claims, 'claim')})."] if claims else []
    )
    result = Plan(
        backup=blueprint.snapshot.reader.record.name,
        cluster=cluster.name
        if cluster.name == cluster.server
        else f"{cluster.name} ({cluster.server})",
        items=tuple(step.as_action() for step in steps),
        gaps=(*caveats.gaps, *blueprint.gaps, *_lost_chunks(blueprint)),
        warnings=(
            *caveats.warnings,
            *blueprint.warnings,
            *volumes,
            *blueprint.arrangement.warnings,
        ),
    )
    result._blueprint, result._cluster, result._caveats = blueprint, cluster, caveats
    return result


def _lost_chunks(blueprint: Blueprint) -> list[Gap]:
    """Gaps for the salvage of a log, so that all of its damage is named in one place."""
    if not isinstance(blueprint.snapshot, State):
        return []
    lost = Counter(step.entry.chunk for step in blueprint.drafts.values() if step.lost)
    return [
        gap_in_time(f"{counted(count, 'object')}, because of damage to {chunk}")
        for chunk, count in lost.items()
    ]


def refuse_conflicts(plan: Plan) -> None:
    steps = plan._blueprint.arrangement.steps
    existing = [step.key for step in steps if step.exists and step.action == "fail"]
    if existing and plan._blueprint.options.existing == "fail":
        raise ExistsError(f"Nothing was written, because these exist already: {some_of(existing)}.")


def _why_partial(report: Report) -> str:
    causes = [f"{item.key}: {item.reason}" for item in report.failures]
    causes += [
        f"the backup lacks {gap.reason if gap.group == '*' and not gap.namespace else gap}"
        for gap in report.gaps
        if not gap.accepted
    ]
    more = f", and {len(causes) - 1:,} more" if len(causes) > 1 else ""
    verb = "would be" if report.dry_run else "is"
    return f"The restore {verb} partial ({counts_text(report)}). {causes[0]}{more}."
