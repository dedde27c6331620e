"""Reading the two sides of a diff, and comparing them."""

from datetime import datetime
from functools import cache, partial

from kbackup._backups.opened import OpenedBackup
from kbackup._base.text import some_of
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._cluster.discovery import discover
from kbackup._compare.diff import find_drift
from kbackup._compare.guessed_types import with_real_plurals
from kbackup._compare.live import read_cluster
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Key
from kbackup._kube.types.builtin import builtin_catalog
from kbackup._model.filters import Filters
from kbackup._model.moved_objects import with_moved_kinds
from kbackup._model.progress import Meter, ProgressCallback
from kbackup._model.unmatched import unmatched_warnings
from kbackup._results.diff import DiffInfo


def compare(
    first: OpenedBackup | Cluster,
    second: OpenedBackup | Cluster,
    at: datetime | None,
    filters: Filters,
    show_secrets: bool,
    callback: ProgressCallback | None,
) -> tuple[DiffInfo, frozenset[Key]]:
    """Return the differences, and every object that a plan made from them may write.

    `at` is for the first of the sides that is a backup.
    """
    backups = [side for side in (first, second) if isinstance(side, OpenedBackup)]
    saved = [side.at(moment) for side, moment in zip(backups, (at, None), strict=False)]
    served = cache(partial(_served_types, first, second))
    sets = [with_moved_kinds(each, served) for each in saved]
    for at_side in range(len(sets)):
        others = [each.catalog for each in sets if each is not sets[at_side]]
        known = others.pop if others else served
        sets[at_side], filters = with_real_plurals(sets[at_side], filters, known)
    reference = next(iter(sets), None)
    warnings: list[str] = []
    with Meter(callback, "diff") as meter:
        for position, side in enumerate((first, second)):
            if isinstance(side, Cluster):
                client = client_of(side)
                if backups and backups[0].is_latest:
                    warnings += backups[0].about_other_cluster(client.source())
                    backups[0].warn(*warnings)
                live = read_cluster(client, reference, filters, meter)
                sets.insert(position, with_moved_kinds(live, served))
    with Meter(callback, "diff") as meter:
        drift = find_drift(sets[0], sets[1], filters, show_secrets, meter)
    if backups:
        kept, other = sets if first is backups[0] else reversed(sets)
        warnings += unmatched_warnings(kept, drift.asked, other.select(drift.asked))
    if drift.not_compared:
        warnings.append(
            "These cluster-scoped objects only came along with the backup, and are not compared: "
            f"{some_of(drift.not_compared, 3)}. Pass --cluster-resources all to compare them."
        )
    found = DiffInfo(
        first=_name_of(first),
        second=_name_of(second),
        items=tuple(drift.changes),
        unknown=tuple(drift.unknown),
        gaps=tuple(drift.gaps),
        warnings=tuple(dict.fromkeys([*(w for each in saved for w in each.warnings), *warnings])),
    )
    return found, frozenset([*(change.key for change in drift.changes), *drift.unshown])


def _served_types(*sides: OpenedBackup | Cluster) -> Catalog:
    cluster = next((side for side in sides if isinstance(side, Cluster)), None)
    return discover(client_of(cluster).transport) if cluster else builtin_catalog()


def _name_of(side: OpenedBackup | Cluster) -> str:
    return f"cluster {side.name}" if isinstance(side, Cluster) else f"backup {side.info.name}"
