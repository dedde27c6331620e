"""Comparing a backup with a cluster, or with another backup."""

from collections.abc import Iterable
from datetime import datetime
from functools import partial
from threading import Event
from typing import Unpack

from kbackup._api.arguments import with_filters
from kbackup._api.plans import Plan, as_plan
from kbackup._api.stored_backup import Backup, opened_of
from kbackup._backups.opened import OpenedBackup
from kbackup._base.errors import PartialError, UsageError
from kbackup._base.schema import fields_of, has_lost, validate_options
from kbackup._base.text import some_of
from kbackup._base.times import Moment, parse_optional
from kbackup._calls.public import public
from kbackup._cluster.cluster import Cluster, by_default, or_current
from kbackup._compare.sides import compare
from kbackup._display.progress import ProgressOption, reporting
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Key
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.picking import Pick, picked
from kbackup._model.restore_options import RestoreArguments, RestoreOptions
from kbackup._model.results import Change
from kbackup._restore.planning import in_target, pick, plan_restore
from kbackup._results.diff import DiffInfo


class Diff(DiffInfo):
    """What differs, read from the first side to the second. It is true if anything does."""

    _backup: OpenedBackup | None = None
    _at: datetime | None = None
    _cluster: Cluster | None = None
    _filters: Filters = Filters()
    _found: frozenset[Key] = frozenset()
    _shown: tuple[Change, ...] = ()
    _left_out: frozenset[Key] = frozenset()
    _is_picked: bool = False
    __pickled__ = ("_left_out",)

    def _known_kinds(self) -> Catalog | None:
        if has_lost(self, "_backup") or self._backup is None:
            return None
        return self._backup.at(self._at).catalog

    @public
    def only(self, *picks: Pick) -> "Diff":
        """Return a diff of only these objects. Its `plan` brings back only them.

        A reference that matches nothing is refused, because it is probably misspelt.

        Example:
            diff.only("deploy/web", lambda change: change.change == "removed").plan()
        """
        return self._picking(picks, keeps=True)

    @public
    def without(self, *picks: Pick) -> "Diff":
        """Return a diff of everything except these objects.

        Example:
            diff.without("secret/db").plan().apply()
        """
        return self._picking(picks, keeps=False)

    def _picking(self, picks: Iterable[Pick], keeps: bool) -> "Diff":
        self._refuse_edited()
        catalog = self._known_kinds()
        result = self.model_copy(update={"items": picked(self.items, picks, keeps, catalog)})
        dropped = {item.key for item in self.items} - {item.key for item in result.items}
        result._shown, result._is_picked = result.items, True
        result._left_out = self._left_out if keeps else self._left_out | dropped
        return result

    def _refuse_edited(self) -> None:
        if not has_lost(self, "_backup") and self._backup and self.items != self._shown:
            raise UsageError(
                "This diff was edited, so its plan would differ from what it shows. "
                "Use only() or without() to take a part of a diff."
            )

    @public
    def plan(
        self,
        *,
        cluster: Cluster | None = None,
        progress: ProgressOption = None,
        cancel: Event | None = None,
        **arguments: Unpack[RestoreArguments],
    ) -> Plan:
        """Return a plan that brings back what was removed or changed, from the first backup.

        What was added stays, and is listed in `added`.

        Example:
            kbackup.diff(backup, namespaces="shop").plan().apply()

        Args:
            cluster: The cluster to plan for. By default the one that was compared.
            existing: What to do with an object that exists and differs: "update" (the default
                here), "replace", "skip" or "fail".
        """
        if self._backup is None:
            raise UsageError("A plan needs a backup on one side of the diff.")
        self._refuse_edited()
        own, options = with_filters(RestoreOptions, {"existing": "update", **arguments})
        check = partial(
            self._backup.refuse_if_doubtful,
            self._filters,
            own,
            moment=self._at,
            volume_data=options.volume_data,
        )
        check()
        target = or_current(cluster or (self._cluster and by_default(self._cluster)))
        objects = self._backup.at(self._at, again=True)
        ready = plan_restore(objects, target, own, options, progress, self._found)
        if self._is_picked:
            kept = {item.key for item in self.items}
            ready = pick(ready, in_target(ready, kept), in_target(ready, self._left_out))
        return as_plan(ready, target, check)


@public
def diff(
    first: Backup | Cluster,
    second: Backup | Cluster | None = None,
    *,
    at: Moment | None = None,
    show_secrets: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
    **filters: Unpack[FilterArguments],
) -> Diff:
    """Compare two sides, within each backup's own filters. `second` defaults to the cluster.

    Server noise and what controllers make are left out. `at` is for the first backup given.

    Example:
        for change in kbackup.diff(kbackup.open(store, "nightly"), namespaces="shop"):
            print(change.change, change.key)

    Args:
        first: A Backup or a Cluster. Changes are read from it to the second side.
        second: A Backup or a Cluster. By default the cluster that kubectl would use.
    """
    chosen, moment = validate_options(Filters, filters), parse_optional(at)
    given = first, or_current(None) if second is None else second
    one, other = (side if isinstance(side, Cluster) else opened_of(side) for side in given)
    backup = None
    if isinstance(one, OpenedBackup):
        backup, moment = one.chosen_for(moment)
        one = backup
    elif isinstance(other, OpenedBackup):
        backup, moment = other.chosen_for(moment)
        other = backup
    elif moment:
        raise UsageError("`at` needs a backup on one side of the diff.")
    with reporting(progress) as callback:
        found, keys = compare(one, other, moment, chosen, show_secrets, callback)
    result = Diff(**fields_of(found))
    result._backup, result._at, result._filters = backup, moment, chosen
    result._cluster = next((side for side in given if isinstance(side, Cluster)), None)
    result._found, result._shown = keys, result.items
    if not (result.complete or allow_partial):
        unread = some_of((gap for gap in result.gaps if not gap.accepted), 3)
        raise PartialError(
            f"The comparison is partial, because these were not read: {unread}.", result
        )
    return result
