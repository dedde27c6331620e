"""The plan of a restore, and the report that applying it gives."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Unpack

import kbackup
from kbackup._archive.caveats import NO_CAVEATS, Caveats
from kbackup._archive.encryption import Identity, Recipients, check_one_choice, given_keys
from kbackup._archive.log.replay import State, gap_in_time
from kbackup._base.errors import (
    PartialError,
    UsageError,
)
from kbackup._base.schema import OneOrMany, validate_options
from kbackup._base.text import counted
from kbackup._cluster.cluster import Cluster
from kbackup._display.progress import ProgressOption, reporting
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.results import Action, Gap
from kbackup._restore import run
from kbackup._restore.plan import planner
from kbackup._restore.record import Keeping, Origin
from kbackup._restore.target import described
from kbackup._restore.types import Fail
from kbackup._results.restore import Actions, ReportInfo, why_partial
from kbackup.stores import StoreLike, open_store

DryRun = bool | Literal["client", "server"]


class Report(ReportInfo):
    """What a restore did with each object, and why."""

    _undo: Callable[..., "Report"] | None = None

    def undo(
        self,
        *,
        dry_run: DryRun = False,
        delete_claims: bool = False,
        restore_status: OneOrMany | None = None,
        identity: Identity | None = None,
        no_encryption: bool = False,
        allow_partial: bool = False,
        progress: ProgressOption = None,
    ) -> "Report":
        """Take this restore back, as `kbackup.undo` does."""
        if self.name is None or self._undo is None:
            raise UsageError("This restore cannot be undone: it wrote nothing, or left no record.")
        given = {"identity": identity, "no_encryption": no_encryption}
        return self._undo(
            **{name: value for name, value in given.items() if value},
            name=self.name,
            dry_run=dry_run,
            delete_claims=delete_claims,
            restore_status=restore_status,
            allow_partial=allow_partial,
            progress=progress,
        )


@dataclass(frozen=True)
class PlanContext:
    """What a plan has beside its decisions."""

    origin: Origin
    cluster: Cluster
    caveats: Caveats = NO_CAVEATS
    source: str | None = None
    check_latest: Callable[..., None] = lambda *_: None
    """Refuses further filters under which `latest` has lost most of its objects."""


class Plan(Actions):
    """What a restore would do. Making one writes nothing."""

    _planned: planner.Planned
    _context: PlanContext
    _shown: dict[str, Any]

    @property
    def waves(self) -> list[list[Action]]:
        """The writes in order. Those of one wave are made in parallel."""
        self._refuse_edited()
        waves: list[list[Action]] = [[] for _ in self._planned.plan.waves]
        for item in self.items:
            if item.wave:
                waves[item.wave - 1].append(item)
        return waves

    def narrow(self, **filters: Unpack[FilterArguments]) -> "Plan":
        """This plan for only the matching objects, by their saved names, and what they need."""
        self._refuse_edited()
        chosen = validate_options(Filters, filters)
        context = replace(self._context, check_latest=partial(self._context.check_latest, chosen))
        context.check_latest()
        return as_plan(planner.narrow(self._planned, chosen), context)

    def _refuse_edited(self) -> None:
        if dict(self) != getattr(self, "_shown", None):
            raise UsageError(
                "This plan was edited, so it no longer shows what it would write. "
                "Use Plan.narrow() to take a part of a plan."
            )

    def apply(
        self,
        *,
        dry_run: DryRun = False,
        wait: bool = False,
        safety_store: StoreLike | None = None,
        encrypt_to: OneOrMany | None = None,
        passphrase: str | None = None,
        no_encryption: bool = False,
        allow_partial: bool = False,
        progress: ProgressOption = None,
    ) -> Report:
        """Carry the plan out. An object that has changed since is left alone, and reported.

        The safety backup is encrypted like the backup, unless another key is given.
        """
        self._refuse_edited()
        if dry_run not in (False, True, "client", "server"):
            raise UsageError(f"dry_run is True, 'client' or 'server', not {dry_run!r}.")
        with reporting(progress) as callback:
            if dry_run == "server":
                report = run.ask_server(self._planned, self._report, callback)
            elif dry_run:
                report = self._report(self.items, dry_run="client")
            else:
                origin = self._context.origin
                keeping = keeping_for(self, safety_store, encrypt_to, passphrase, no_encryption)
                undo = partial(
                    kbackup.undo,
                    keeping.store,
                    cluster=self._context.cluster,
                    identity=origin.identities.identity,
                    passphrase=passphrase or origin.identities.passphrase,
                    no_encryption=no_encryption,
                )
                make_report = partial(self._report, undo=undo)
                report = run.apply(self._planned, origin, keeping, wait, make_report, callback)
        if not (report.complete or allow_partial):
            raise PartialError(why_partial(report), report)
        return report

    def _report(
        self,
        items: Iterable[Action],
        warnings: Iterable[str] = (),
        undo: Callable[..., Report] | None = None,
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
        report._undo = undo
        return report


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
    if objection := run.objection_to(planned, context.origin):
        warnings.append(f"Applying this plan will be refused. {objection}")
    result = Plan(
        backup=context.origin.backup,
        cluster=described(context.origin.target),
        source=context.source,
        undoes=context.origin.undoes,
        added=planned.added,
        items=plan.actions,
        gaps=(*caveats.gaps, *planned.gaps, *_lost_chunks(planned)),
        warnings=tuple(warnings),
    )
    result._planned, result._context, result._shown = planned, context, dict(result)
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


def keeping_for(
    plan: Plan,
    store: StoreLike | None,
    encrypt_to: OneOrMany | None,
    passphrase: str | None,
    no_encryption: bool,
) -> Keeping:
    """Choose the store and the keys of a plan's safety backup and record."""
    origin, keys = plan._context.origin, given_keys(encrypt_to)
    opened = origin.store if store is None else open_store(store)
    check_one_choice(bool(keys) or passphrase is not None, no_encryption)
    recipients = Recipients() if keys or passphrase is not None else origin.recipients()
    if plan._planned.plan.waves and not recipients.public_keys:
        # Whoever has opened a plain backup with a passphrase would not want a plain copy.
        known = origin.identities.passphrase
        if not (keys or no_encryption) and passphrase is None and isinstance(known, str):
            passphrase = known
        recipients = Recipients.make(keys, passphrase, no_encryption)
    return Keeping(opened, recipients, no_encryption)


def refuse_before_asking(plan: Plan, safety_store: StoreLike | None, **keys: Any) -> None:
    """Raise what applying the plan would raise before its first write."""
    run.refuse_unless_allowed(plan._planned, plan._context.origin)
    run.refuse_readable_secrets(plan._planned, keeping_for(plan, safety_store, **keys))
