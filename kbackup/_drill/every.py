"""Drilling the latest backup of each series."""

import logging
from collections.abc import Iterator

from kbackup._archive.hints import Brief
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.overview import Overview, Wanted
from kbackup._archive.reader import BackupReader
from kbackup._backups.latest import newest_of
from kbackup._backups.listing import describe_backups
from kbackup._base.errors import Error, NotFoundError, PartialError
from kbackup._base.times import now
from kbackup._display.progress import ProgressOption
from kbackup._drill.run import about_backup, open_for_drill, run_drill
from kbackup._drill.trial import Trial, TrialFindings
from kbackup._maintenance.status import by_cluster
from kbackup._maintenance.store_status import about_untrusted
from kbackup._model.filters import Filters
from kbackup._model.restore_options import RestoreOptions
from kbackup._results.drill import Drill, Drills, why_some_fell_short
from kbackup.stores import Store

log = logging.getLogger("kbackup")


def drill_every_series(
    store: Store,
    keyring: Keyring,
    wanted: Wanted,
    filters: Filters,
    options: RestoreOptions,
    trial: Trial,
    *,
    allow_partial: bool = False,
    progress: ProgressOption = None,
) -> Drills:
    """Drill each wanted series in turn, whatever becomes of the others."""
    date, overview = now(), Overview(store, keyring=keyring.for_checking)
    readers = _latest_of_each(overview, wanted, keyring)
    problems = [str(each.error) for each in overview.unreadable if not each.is_archived]
    problems += about_untrusted(overview, wanted, [], None)
    problems += filter(None, [overview.why_unchecked(overview.briefs(wanted))])
    if not readers:
        hint = overview.other_clusters(wanted) or " Is that the right bucket and prefix?"
        problems.insert(0, f"No backup{wanted} in {store.url} can be drilled.{hint}")
        nothing = Drills(store=store.url, date=date, items=(), problems=tuple(problems))
        raise NotFoundError(" ".join(problems), nothing)
    items = []
    for number, reader in enumerate(readers, 1):
        log.info("Drilling %s (%d of %d).", reader.record.name, number, len(readers))
        items.append(_drill(reader, filters, options, trial, progress))
        reader.forget()
    result = Drills(store=store.url, date=date, items=tuple(items), problems=tuple(problems))
    if not (result.complete or allow_partial):
        raise PartialError(why_some_fell_short(result), result)
    return result


def _drill(
    reader: BackupReader,
    filters: Filters,
    options: RestoreOptions,
    trial: Trial,
    progress: ProgressOption,
) -> Drill:
    date = now()
    try:
        opened = open_for_drill(reader, trial.live)
        return run_drill(
            opened, None, filters, options, trial, allow_partial=True, progress=progress
        )
    except Error as error:
        if isinstance(drill := error.result, Drill):
            return drill.model_copy(update={"warnings": (str(error), *drill.warnings)})
        found = TrialFindings(problems=("the drill could not be run",), warnings=(str(error),))
        return Drill(**vars(found), **about_backup(reader), duration=0, live=trial.live, date=date)


def _latest_of_each(overview: Overview, wanted: Wanted, keyring: Keyring) -> list[BackupReader]:
    """Return each series' last complete backup, or its newest if it has none.

    As in `status`, a watcher counts apart, and so does each of the clusters that share a name.
    """
    groups: list[list[Brief]] = []

    def choose() -> Iterator[Brief]:
        ordinary = (each for each in overview.briefs(wanted) if not each.safety)
        groups[:] = (
            own
            for members in overview.by_series(ordinary).values()
            for continuous in (False, True)
            for own in by_cluster(overview, [e for e in members if e.continuous == continuous])
        )
        return (brief for own in groups for brief in newest_of(overview, own))

    commits = {each.record.name: each for each in overview.commits(choose)}
    readers = []
    for own in groups:
        candidates = (commits[each.name] for each in own if each.name in commits)
        infos = [each.info for each in describe_backups(overview, candidates, keyring)]
        # A damaged log is the one to drill, so that an earlier log does not hide it.
        for best in sorted(infos, key=lambda e: (not (e.complete or e.damage), e.misdated))[:1]:
            readers.append(BackupReader(overview.store, commits[best.name].record, keyring))
    return sorted(readers, key=lambda each: (about_backup(each)["cluster"], each.record.name))
