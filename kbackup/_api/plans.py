"""The plan of a restore, and the report that applying it gives."""

from collections.abc import Callable, Iterable, Set
from functools import partial
from threading import Event
from typing import Any, Literal, Unpack

import kbackup
from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Identity
from kbackup._base.errors import (
    Error,
    Interrupted,
    PartialError,
    UsageError,
)
from kbackup._base.schema import OneOrMany, fields_of, validate_options
from kbackup._calls.public import public
from kbackup._cluster.cluster import Cluster
from kbackup._display.progress import ProgressOption, reporting
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import NAMESPACE, Key
from kbackup._kube.manifests import Manifest
from kbackup._model.containers import refuse_truth
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.picking import Pick, picked
from kbackup._model.results import Action
from kbackup._restore import planning, run
from kbackup._restore.keeping import Keeping
from kbackup._restore.ready import ReadyPlan
from kbackup._results.restore import PlanInfo, ReportInfo, why_partial
from kbackup.stores import StoreLike

DryRun = bool | Literal["client", "server"]


class Report(ReportInfo):
    """What a restore did with each object, and why."""

    _undo: Callable[..., "Report"] | None = None
    _catalog: Catalog | None = None

    def __bool__(self) -> bool:
        refuse_truth(self, "`.complete`")

    def _instead_of_pickle(self) -> str:
        return f"To take the restore back, call kbackup.undo(store, {self.name!r})."

    @public
    def undo(
        self,
        *,
        dry_run: DryRun = False,
        delete_claims: bool = False,
        overwrite_volumes: bool = False,
        allow_unsaved: bool = False,
        restore_status: OneOrMany | None = None,
        identity: Identity | None = None,
        no_encryption: bool = False,
        allow_partial: bool = False,
        progress: ProgressOption = None,
        cancel: Event | None = None,
    ) -> "Report":
        """Take this restore back, as `kbackup.undo` does.

        Example:
            report = kbackup.restore(backup, existing="update")
            report.undo()

        Args:
            overwrite_volumes: Load a database's earlier data even while it has running clients.
            identity: An age key that opens the safety backup. By default the keys of the restore.
            no_encryption: Let the undo's own safety backup hold Secrets readable, even in a remote
                store.
        """
        if self.name is None or self._undo is None:
            raise UsageError("This restore cannot be undone: it wrote nothing, or left no record.")
        given = {"identity": identity, "no_encryption": no_encryption}
        return self._undo(
            **{name: value for name, value in given.items() if value},
            name=self.name,
            dry_run=dry_run,
            delete_claims=delete_claims,
            overwrite_volumes=overwrite_volumes,
            allow_unsaved=allow_unsaved,
            restore_status=restore_status,
            allow_partial=allow_partial,
            progress=progress,
        )


class Plan(PlanInfo):
    """What a restore would do. Making one writes nothing."""

    _ready: ReadyPlan
    _cluster: Cluster
    _check_latest: Callable[..., None]
    """Refuses further filters under which `latest` has lost most of its objects."""
    _catalog: Catalog | None = None

    def __bool__(self) -> bool:
        refuse_truth(self, "`.waves` for whether it writes anything, `.complete`")

    def _instead_of_pickle(self) -> str:
        return "Plan again, in the process that applies the plan."

    @property
    def overwritten_claims(self) -> list[Key]:
        """The claims whose present files the plan replaces."""
        return self._ready.planned.volumes.overwritten

    @property
    def overwritten_databases(self) -> list[Key]:
        """The live workloads into which the plan loads a dump."""
        return self._ready.planned.volumes.overwritten_databases

    @property
    def waves(self) -> list[list[Action]]:
        """The writes in order. Those of one wave are made in parallel."""
        self._refuse_edited()
        waves: list[list[Action]] = [[] for _ in self._ready.planned.plan.waves]
        for item in self.items:
            if item.wave:
                waves[item.wave - 1].append(item)
        return waves

    @public
    def narrow(self, **filters: Unpack[FilterArguments]) -> "Plan":
        """Return a plan for only the matching objects, by saved name, and what they need.

        Example:
            plan.narrow(kinds="deploy", selector="app=web").apply()
        """
        self._refuse_edited()
        chosen = validate_options(Filters, filters)
        check_latest = partial(self._check_latest, chosen)
        check_latest()
        return as_plan(planning.narrow(self._ready, chosen), self._cluster, check_latest)

    @public
    def only(self, *picks: Pick) -> "Plan":
        """Return a plan for only these objects, and for what they need.

        A reference that matches nothing is refused, because it is probably misspelt.

        Example:
            plan.only("deploy/web", lambda item: item.kind == "ConfigMap").apply()
        """
        return self._picking(self._keys(picks))

    @public
    def without(self, *picks: Pick) -> "Plan":
        """Return a plan for everything except these objects.

        Example:
            plan.without("secret/db").apply()
        """
        kept = self._keys(picks, keeps=False)
        return self._picking(kept, {item.key for item in self.items} - kept)

    @public
    def manifest(self, reference: str | Action) -> Manifest:
        """Return what would be written for one object. A Secret's values are in it.

        Example:
            plan.manifest("deploy/web")["spec"]["replicas"]

        Args:
            reference: One object, such as "deploy/web" or "shop/deploy/web", or its item.
        """
        keys = self._keys([reference])
        namespaces = {key for key in keys if key.qualified_kind == NAMESPACE}
        if len(keys := namespaces or keys) != 1:
            raise UsageError(f"{reference!r} names {len(keys)} objects, and must name one.")
        return planning.manifest_of(self._ready, *keys)

    def _keys(self, picks: Iterable[Pick], keeps: bool = True) -> set[Key]:
        self._refuse_edited()
        return {item.key for item in picked(self.items, picks, keeps, self._catalog)}

    def _picking(self, kept: Set[Key], left_out: Set[Key] = frozenset()) -> "Plan":
        return as_plan(
            planning.pick(self._ready, kept, left_out), self._cluster, self._check_latest
        )

    def _refuse_edited(self) -> None:
        ready = getattr(self, "_ready", None)
        if ready is None or fields_of(self) != fields_of(ready.shown):
            raise UsageError(
                "This plan was edited, so it no longer shows what it would write. "
                "Use only(), without() or narrow() to take a part of a plan."
            )

    @public
    def apply(
        self,
        *,
        dry_run: DryRun = False,
        wait: bool = False,
        safety_store: StoreLike | None = None,
        writer_key: KeySource | None = None,
        encrypt_to: OneOrMany | None = None,
        passphrase: str | None = None,
        no_encryption: bool = False,
        allow_partial: bool = False,
        progress: ProgressOption = None,
        cancel: Event | None = None,
    ) -> Report:
        """Carry the plan out. An object that has changed since is left alone, and reported.

        The safety backup is encrypted like the backup, unless another key is given. If the backup's
        signature was checked, the identity, `writer_key` or passphrase signs the safety backup.

        Example:
            plan = kbackup.plan(backup, existing="update")
            if plan.complete:
                report = plan.apply(wait=True)
        """
        self._refuse_edited()
        if dry_run not in (False, True, "client", "server"):
            raise UsageError(f"dry_run is True, 'client' or 'server', not {dry_run!r}.")
        undo = None
        with reporting(progress) as callback:
            if dry_run:
                result = run.dry_run(self._ready, dry_run == "server", callback)
            else:
                keeping = run.keeping_for(
                    self._ready,
                    safety_store=safety_store,
                    writer_key=writer_key,
                    encrypt_to=encrypt_to,
                    passphrase=passphrase,
                    no_encryption=no_encryption,
                )
                undo = self._undo_with(keeping, passphrase)
                result = run.apply(self._ready, keeping, wait, callback)
        report = Report(**fields_of(result))
        report._undo, report._catalog = undo, self._catalog
        if report.interrupted:
            raise Interrupted(report)
        if not (report.complete or allow_partial):
            raise PartialError(why_partial(report), report)
        if report.not_ready and not allow_partial:
            first, count = report.not_ready[0], len(report.not_ready)
            raise Error(f"Restored, but {count:,} not ready. {first.key}: {first.reason}.", report)
        return report

    def _undo_with(self, keeping: Keeping, passphrase: str | None) -> Callable[..., Report]:
        keyring = keeping.keyring
        undo = partial(
            kbackup.undo,
            keeping.store,
            cluster=self._cluster,
            identity=keyring.identity,
            passphrase=passphrase or keyring.passphrase,
            trust=keyring.trust,
            writer_key=keyring.writer_key,
            cluster_name=keyring.cluster_name,
            allow_unsigned=keeping.lacks_signature,
            no_encryption=keeping.no_encryption,
        )
        return lambda **more: undo(**more)  # The repr of a partial would show the keys.


def as_plan(
    ready: ReadyPlan, cluster: Cluster, check_latest: Callable[..., None] = lambda *_: None
) -> Plan:
    plan = Plan(**fields_of(ready.shown))
    plan._ready, plan._cluster, plan._check_latest = ready, cluster, check_latest
    inputs = ready.planned.engine.inputs
    plan._catalog = inputs.saved.catalog.joined(inputs.live.catalog)
    return plan


def refuse_before_asking(plan: Plan, **keeping: Any) -> None:
    """Raise what applying the plan with these arguments would raise before its first write."""
    run.refuse_before_writing(plan._ready, run.keeping_for(plan._ready, **keeping))
