"""Comparing a backup with a cluster, or with another backup."""

import logging
from functools import partial
from typing import Unpack

from kbackup._api.caveats import about_other_cluster, caveats_of
from kbackup._api.plans import Plan
from kbackup._api.restore import make_plan, parse_arguments
from kbackup._api.stored_backup import Backup, objects_of, refuse_doubtful_latest
from kbackup._archive.objects import StoredObjects
from kbackup._base.arguments import checked
from kbackup._base.errors import PartialError, UsageError
from kbackup._base.schema import validate_options
from kbackup._base.text import some_of
from kbackup._base.times import Moment
from kbackup._cluster.cluster import Cluster, by_default, client_of, or_current
from kbackup._compare.diff import find_drift
from kbackup._compare.live import read_live
from kbackup._display.progress import ProgressOption, reporting
from kbackup._kube.identity import Key
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.objects import ObjectSet
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreArguments
from kbackup._model.results import Change
from kbackup._results.diff import DiffInfo

log = logging.getLogger("kbackup")


class Diff(DiffInfo):
    """What differs, read from the first side to the second. It is true if anything does."""

    _saved: StoredObjects | None = None
    _cluster: Cluster | None = None
    _found: frozenset[Key] = frozenset()
    _backup: Backup | None = None
    _shown: tuple[Change, ...] = ()
    _filters: Filters = Filters()
    _at: Moment | None = None

    def __bool__(self) -> bool:
        return bool(self.items)

    @checked
    def plan(
        self,
        *,
        cluster: Cluster | None = None,
        progress: ProgressOption = None,
        **arguments: Unpack[RestoreArguments],
    ) -> Plan:
        """A plan that brings back what was removed or changed, from the first backup.

        What was added stays, and is listed in `added`. `existing` defaults to "update" here.
        """
        if self._saved is None or self._backup is None:
            raise UsageError("A plan needs a backup on one side of the diff.")
        if self.items != self._shown:
            raise UsageError(
                "This diff was edited, so its plan would differ from what it shows. "
                "Pass filters to plan(), or use Plan.narrow()."
            )
        own, options = parse_arguments(arguments)
        check = partial(
            refuse_doubtful_latest,
            self._backup,
            self._filters,
            own,
            moment=self._at,
            volume_data=options.volume_data,
        )
        check()
        target = or_current(cluster or (self._cluster and by_default(self._cluster)))
        given, caveats = {"existing": "update", **arguments}, caveats_of(self._backup, self._saved)
        return make_plan(
            self._saved, target, given, progress, self._found, caveats=caveats, check_latest=check
        )


@checked
def diff(
    first: Backup | Cluster,
    second: Backup | Cluster | None = None,
    *,
    at: Moment | None = None,
    show_secrets: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    **filters: Unpack[FilterArguments],
) -> Diff:
    """Compare two sides, within each backup's own filters. `second` defaults to the cluster.

    Server noise and what controllers make are left out. `at` is for the first backup given.
    """
    chosen = validate_options(Filters, filters)
    sides = [first, or_current(None) if second is None else second]
    backups = [side for side in sides if not isinstance(side, Cluster)]
    if at is not None and not backups:
        raise UsageError("`at` needs a backup on one side of the diff.")
    saved = [objects_of(side, at) for side in backups[:1]]
    saved += [objects_of(side) for side in backups[1:]]
    reference = saved[0] if saved else None
    warnings: tuple[str, ...] = ()
    for cluster in (side for side in sides if isinstance(side, Cluster)):
        if backups and backups[0]._is_latest:
            warnings = about_other_cluster(backups[0], client_of(cluster).source())
    for warning in warnings:
        log.warning("%s", warning)
    with reporting(progress) as callback:
        with Meter(callback, "diff") as meter:
            sets: list[ObjectSet] = list(saved)
            for position, side in enumerate(sides):
                if isinstance(side, Cluster):
                    sets.insert(position, read_live(client_of(side), reference, chosen, meter))
        with Meter(callback, "diff") as meter:
            drift = find_drift(sets[0], sets[1], chosen, show_secrets, meter)
    if drift.not_compared:
        warnings += (
            "These cluster-scoped objects only came along with the backup, and are not compared: "
            f"{some_of(drift.not_compared, 3)}. Pass --cluster-resources all to compare them.",
        )
    names = [
        f"{'cluster' if isinstance(side, Cluster) else 'backup'} {side.name}" for side in sides
    ]
    result = Diff(
        first=names[0],
        second=names[1],
        items=tuple(drift.changes),
        unknown=tuple(drift.unknown),
        gaps=tuple(drift.gaps),
        warnings=warnings,
    )
    result._saved, result._shown = reference, result.items
    result._filters, result._at = chosen, at
    result._backup = backups[0] if backups else None
    result._cluster = next((side for side in sides if isinstance(side, Cluster)), None)
    result._found = frozenset([*(change.key for change in drift.changes), *drift.unshown])
    if not (result.complete or allow_partial):
        unread = some_of((gap for gap in result.gaps if not gap.accepted), 3)
        raise PartialError(
            f"The comparison is partial, because these were not read: {unread}.", result
        )
    return result
