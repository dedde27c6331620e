"""Planning and applying a restore."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Unpack

import kbackup
from kbackup._api.caveats import caveats_of
from kbackup._api.stored_backup import (
    Backup,
    reader_of,
    refuse_doubtful_latest,
    salvaged_objects_of,
)
from kbackup._archive.caveats import NO_CAVEATS, Caveats
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.replay import State, gap_in_time, not_continuous
from kbackup._archive.objects import StoredObjects
from kbackup._base.errors import (
    DamagedError,
    PartialError,
    UsageError,
)
from kbackup._base.schema import validate_options
from kbackup._base.text import counted
from kbackup._base.times import Moment, parse_moment
from kbackup._cluster.cluster import Cluster, client_of, flags_of
from kbackup._compare.deleted import with_deleted
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.progress import ProgressOption, reporting
from kbackup._display.restore_views import counts_text, plan_view, report_view
from kbackup._display.view import View
from kbackup._kube.identity import Key
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreArguments, RestoreOptions
from kbackup._model.results import Action, Actions, Gap, ReportInfo, Source, is_same_cluster
from kbackup._restore import run
from kbackup._restore.plan import planner
from kbackup._restore.record import Origin
from kbackup._restore.types import Fail
from kbackup._volumes.filling import StoredFiles
from kbackup.rules import Rule
from kbackup.stores import Store, StoreLike, open_store

log = logging.getLogger("kbackup")

DryRun = bool | Literal["client", "server"]


class _ShownActions(Displayed, Actions):
    def _summary(self) -> str:
        return f"{self.backup!r}: {counts_text(self)}"

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        names = ("group", "kind", "namespace", "name", "action", "reason", "wave", "warnings")
        return attribute_rows(self.items, *names)


class Report(_ShownActions, ReportInfo):
    """What a restore did with each object, and why."""

    _undo: Callable[..., "Report"] | None = None

    def undo(
        self,
        *,
        dry_run: DryRun = False,
        delete_claims: bool = False,
        allow_partial: bool = False,
        progress: ProgressOption = None,
    ) -> "Report":
        """Take this restore back, as `kbackup.undo` does."""
        if self.name is None or self._undo is None:
            raise UsageError("This restore cannot be undone: it wrote nothing, or left no record.")
        return self._undo(
            name=self.name,
            dry_run=dry_run,
            delete_claims=delete_claims,
            allow_partial=allow_partial,
            progress=progress,
        )

    def _view(self, limit: int | None) -> View:
        return report_view(self, limit)


@dataclass(frozen=True)
class PlanContext:
    """What a plan has beside its decisions, which narrowing leaves as it is."""

    origin: Origin
    cluster: Cluster
    caveats: Caveats = NO_CAVEATS
    source: str | None = None


class Plan(_ShownActions):
    """What a restore would do. Making one writes nothing."""

    _planned: planner.Planned
    _context: PlanContext

    @property
    def waves(self) -> list[list[Action]]:
        """The writes in order. Those of one wave are made in parallel."""
        waves: list[list[Action]] = [[] for _ in self._planned.plan.waves]
        for item in self.items:
            if item.wave:
                waves[item.wave - 1].append(item)
        return waves

    def narrow(self, **filters: Unpack[FilterArguments]) -> "Plan":
        """This plan for only the matching objects, by their saved names, and what they need."""
        planned = planner.narrow(self._planned, validate_options(Filters, filters))
        return as_plan(planned, self._context)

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
            if dry_run == "server":
                report = run.ask_server(self._planned, self._report, callback)
            elif dry_run:
                report = self._report(self.items, dry_run="client")
            else:
                origin = self._context.origin
                store = origin.store if safety_store is None else open_store(safety_store)
                make_report = partial(self._report, store=store)
                report = run.apply(self._planned, origin, store, wait, make_report, callback)
        if not (report.complete or allow_partial):
            raise PartialError(_why_partial(report), report)
        return report

    def _report(
        self,
        items: Iterable[Action],
        warnings: Iterable[str] = (),
        store: Store | None = None,
        **more: Any,
    ) -> Report:
        report = Report(
            backup=self.backup,
            cluster=self.cluster,
            source=self.source,
            undoes=self.undoes,
            items=tuple(items),
            added=self.added,
            gaps=self.gaps,
            warnings=(*warnings, *self.warnings),
            **more,
        )
        if store is not None:
            keys = self._context.origin.identities
            report._undo = partial(
                kbackup.undo,
                store,
                cluster=self._context.cluster,
                identity=keys.identity,
                passphrase=keys.passphrase,
            )
        return report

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
    reader = reader_of(backup)
    filters, options = parse_arguments(arguments)
    refuse_doubtful_latest(backup, filters)
    salvage = options.salvage
    if deleted_since is None:
        stored = salvaged_objects_of(backup, at)
        if isinstance(stored, State) and not salvage:
            stored.losses.refuse()
        caveats = caveats_of(backup, stored)
        return make_plan(stored, cluster or Cluster(), arguments, progress, caveats=caveats)
    if not backup.continuous:
        raise not_continuous(reader)
    if at is not None:
        raise UsageError("Give either a moment (--at) or --deleted-since, not both.")
    stored, deleted, caveats = with_deleted(Timeline(reader), parse_moment(deleted_since), salvage)
    return make_plan(stored, cluster or Cluster(), arguments, progress, deleted, caveats=caveats)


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
    stored: StoredObjects,
    cluster: Cluster,
    arguments: Mapping[str, Any],
    progress: ProgressOption,
    only: Collection[Key] | None = None,
    extra_rules: Iterable[Rule] = (),
    caveats: Caveats = NO_CAVEATS,
) -> Plan:
    """Plan the restore of stored objects, and log what the user must know first."""
    filters, options = parse_arguments(arguments)
    stored.forget()  # What was read earlier says nothing about the store now.
    # These come first, because they may explain why planning finds no such namespace.
    for warning in caveats.warnings:
        if warning not in caveats.logged:
            log.warning("%s", warning)
    if options.prune and caveats.gaps:
        raise UsageError(f"--prune is refused, because the backup lacks {caveats.gaps[0].reason}.")
    client, reader = client_of(cluster), stored.reader
    target, source = client.source(), reader.record.source
    moment = (stored.moment or stored.timeline.tail.end) if isinstance(stored, State) else None
    is_here = is_same_cluster(source, target)
    taken_here = (moment or reader.record.created) if is_here else None
    with reporting(progress) as callback, Meter(callback, "plan") as meter:
        try:
            planned = planner.make_plan(
                stored,
                client,
                filters,
                options,
                meter,
                only,
                extra_rules,
                taken_here,
                open_files=partial(StoredFiles, reader.store, client, options),
            )
        except UsageError as error:
            if not caveats.gaps:
                raise
            raise UsageError(f"{error} The backup lacks {caveats.gaps[0].reason}.") from error
        except DamagedError as error:
            raise DamagedError(
                f"{error} Nothing was written. --salvage restores the rest."
            ) from error
    for warning in planned.warnings:
        log.warning("%s", warning)
    origin = Origin(
        stored.name,
        reader.store,
        lambda: reader.recipients,
        reader.identities,
        target,
        flags_of(cluster),
        moment,
    )
    # Manifests and Velero's backups do not tell their cluster.
    other = (
        None if is_here or (source.name == "imported" and not source.server) else _described(source)
    )
    return as_plan(planned, PlanContext(origin, cluster, caveats, other))


def _described(cluster: Source) -> str:
    if cluster.server in ("", cluster.name):
        return cluster.name
    return f"{cluster.name} ({cluster.server})"


def as_plan(planned: planner.Planned, context: PlanContext) -> Plan:
    caveats = context.caveats
    plan, warnings = planned.plan, [*caveats.warnings, *planned.warnings]
    restored = (
        d for d in plan.writes if d.action != "delete" and d.key not in planned.volumes.fillings
    )
    if claims := sum(decision.type.id == "persistentvolumeclaims" for decision in restored):
        warnings.append(f"The data in volumes is not restored ({counted(claims, 'claim')}).")
    warnings += [
        f"{a} and {b} need each other, so {a} does not wait." for a, b in sorted(plan.broken)
    ]
    result = Plan(
        backup=context.origin.backup,
        cluster=_described(context.origin.target),
        source=context.source,
        undoes=context.origin.undoes,
        added=planned.added,
        items=plan.actions,
        gaps=(*caveats.gaps, *planned.gaps, *_lost_chunks(planned)),
        warnings=tuple(warnings),
    )
    result._planned, result._context = planned, context
    return result


def _lost_chunks(planned: planner.Planned) -> list[Gap]:
    """Make gaps of a log's damaged chunks, so that all of its damage is named in one place."""
    if not isinstance(planned.request.objects, State):
        return []
    damaged = (d for d in planned.plan.others if isinstance(d, Fail) and d.cause == "damaged")
    lost = Counter(decision.candidate.entry.chunk for decision in damaged)
    return [
        gap_in_time(f"{counted(count, 'object')}, because of damage to {chunk}")
        for chunk, count in lost.items()
    ]


def refuse_conflicts(plan: Plan) -> None:
    run.refuse_conflicts(plan._planned.plan)


def _why_partial(report: Report) -> str:
    causes = [f"{item.key}: {item.reason}" for item in report.failures]
    causes += [
        f"the backup lacks {gap.reason if gap.group == '*' and not gap.namespace else gap}"
        for gap in report.gaps
        if not gap.accepted
    ]
    more = f", and {len(causes) - 1:,} more" if len(causes) > 1 else ""
    verb = "would be" if report.dry_run else "is"
    what = "undo" if report.undoes else "restore"
    return f"The {what} {verb} partial ({counts_text(report)}). {causes[0]}{more}."
