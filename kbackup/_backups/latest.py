"""Choosing the backup that `latest` stands for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kbackup._archive.encryption import Identities
from kbackup._archive.hints import Brief
from kbackup._archive.overview import Overview, Wanted, why_ambiguous
from kbackup._archive.reader import BackupReader
from kbackup._archive.series import Earlier
from kbackup._backups.listing import ListedBackup, describe_backups, unreadable_in
from kbackup._backups.named import about_earlier_log
from kbackup._backups.shrinkage.series import (
    Summary,
    earlier_backups,
    loss_warnings,
    new_losses,
    predecessors,
)
from kbackup._base.errors import NotFoundError, StoreError
from kbackup._base.text import some_of
from kbackup._results.backup import BackupInfo, condition_of

_MOST_LOSS_WARNINGS = 3


@dataclass(frozen=True)
class Latest:
    """The newest complete backup that is no safety backup, and was not rescued."""

    reader: BackupReader
    warnings: tuple[str, ...]
    ambiguity: str
    """Why restoring it needs an explicit choice, if the store holds several series or clusters."""
    earlier: tuple[Earlier, ...]
    """The backups that tell whether it has shrunk, newest first."""


def newest_of(overview: Overview, members: list[Brief]) -> Iterator[Brief]:
    """Yield a series' candidates: every log, the newest backup and the newest complete one.

    Every log counts, because its date is not in its record.
    """
    yield from (each for each in members if each.continuous)
    periodic = [each for each in members if not each.continuous]
    yield from predecessors(periodic)
    yield from predecessors(each for each in periodic if not overview.is_misdated(each))


def find_latest(overview: Overview, wanted: Wanted, identities: Identities) -> Latest:
    briefs: list[Brief] = []

    def choose() -> Iterator[Brief]:
        briefs[:] = (each for each in overview.briefs(wanted) if not each.safety)
        for members in overview.by_series(briefs).values():
            for own in overview.by_owner(members).values():
                yield from newest_of(overview, own)

    listed = describe_backups(overview, overview.commits(choose), identities)
    # A log's date and status are not in its record.
    known = {info.name: info for info, _ in (*listed, *unreadable_in(overview))}
    complete = [(info, reader) for info, reader in listed if reader and info.complete]
    if not complete:
        raise _none_complete(overview, wanted, _statuses(overview, briefs, known))
    by_name = {each.name: each for each in briefs}
    newest, reader = min(
        complete, key=lambda pair: (pair[0].misdated, overview.is_retired(by_name[pair[0].name]))
    )
    for each in overview.unreadable:
        if each.read_failed and each.stored > newest.created:
            raise StoreError(f"{each.name!r} may be the latest backup. {each.error}")
    own = by_name[newest.name]
    series = overview.by_series(briefs)[overview.series_of(own)]
    warnings = [
        *_passed_over(overview, newest, briefs, known),
        *_other_clusters(overview, own, [by_name[info.name] for info, _ in listed]),
    ]
    # Labels do not tell which of the clusters is meant.
    name, unlabelled = overview.written_as(own), overview.briefs(Wanted(wanted.cluster_name))
    if shared := overview.about_shared_name(name, unlabelled):
        warnings.append(f"'latest' is {own.name}. {shared}")
    if newest.continuous:
        warnings += about_earlier_log(reader, [r for _, r in listed if r])
    else:
        warnings += losses_since(overview, reader, series)
    ambiguity = why_ambiguous("latest", name, shared)
    ambiguity = ambiguity or _ambiguity(overview, listed, by_name)
    earlier = earlier_backups(overview, own, newest.created, reader.record.losses or ())
    return Latest(reader, tuple(warnings), ambiguity, earlier)


def _none_complete(overview: Overview, wanted: Wanted, others: list[str]) -> NotFoundError:
    more = f" There are: {some_of(others)}." if others else overview.other_clusters(wanted)
    if rescued := [each.name for each in overview.briefs(wanted) if each.rescued]:
        more += f" A rescued backup is never the latest; name it: {some_of(rescued)}."
    return NotFoundError(f"No complete backup{wanted} in {overview.store.url}.{more}")


def _statuses(
    overview: Overview, briefs: Iterable[Brief], known: dict[str, BackupInfo]
) -> list[str]:
    """Name these backups and the known ones, each with what is wrong with it, newest first."""
    found = {
        each.name: (overview.date_of(each), "misdated" if overview.is_misdated(each) else "partial")
        for each in briefs
    }
    for name, info in known.items():
        found[name] = info.created, "misdated" if info.misdated else condition_of(info)
    newest_first = sorted(found.items(), key=lambda item: item[1], reverse=True)
    return [f"{name} ({status})" for name, (_, status) in newest_first]


def _passed_over(
    overview: Overview, newest: BackupInfo, briefs: list[Brief], known: dict[str, BackupInfo]
) -> list[str]:
    if newest.misdated:
        return [newest.warnings[-1]]
    newer = (b for b in briefs if b.name not in known and overview.date_of(b) > newest.created)
    known = {name: info for name, info in known.items() if info.created > newest.created}
    if passed := _statuses(overview, newer, known):
        return [f"Taking {newest.name}, and passing over newer: {some_of(passed)}."]
    return []


def _other_clusters(overview: Overview, own: Brief, candidates: list[Brief]) -> Iterator[str]:
    cluster = overview.described(own)
    if others := sorted({overview.described(each) for each in candidates} - {cluster}):
        yield (
            f"'latest' is {own.name}, of the cluster {cluster}. The store also has backups of "
            f"{some_of(others, 12)}; choose with --cluster-name."
        )


def losses_since(overview: Overview, reader: BackupReader, series: list[Brief]) -> list[str]:
    """Warn of each earlier backup in the store that has many objects that this one lacks."""
    earlier = {
        each.name: each
        for each in series
        if each.created < reader.record.created
        and not (each.continuous or overview.is_misdated(each))
    }
    if not earlier:
        return []
    summary = Summary.of(reader).with_counts()
    if summary.losses is None:
        commits = overview.commits(
            lambda: predecessors(each for each in overview.briefs() if each.name in earlier)
        )
        readers = (BackupReader(overview.store, c.record, reader.identities) for c in commits)
        losses = new_losses(summary, [Summary.of(each).with_counts() for each in readers])
    else:
        dates = {each.created for each in earlier.values()} if summary.losses else set()
        losses = [loss for loss in summary.losses if loss.created in dates]
    return loss_warnings(summary, losses)[:_MOST_LOSS_WARNINGS]


def _ambiguity(overview: Overview, listed: list[ListedBackup], briefs: dict[str, Brief]) -> str:
    by_series: dict[tuple[str, str], BackupInfo] = {}
    for info, reader in sorted(listed, key=lambda each: not each.info.complete):
        if reader:
            brief = briefs[info.name]
            by_series.setdefault((overview.series_of(brief), overview.owner_of(brief)), info)
    if len(by_series) == 1:
        return ""
    named = (_described(each, overview.described(briefs[each.name])) for each in by_series.values())
    return (
        f"'latest' is ambiguous, because the store holds {len(by_series)} series: "
        f"{some_of(named, 20)}. Name one of these backups, or narrow them with --cluster-name "
        "or --label."
    )


def _described(backup: BackupInfo, cluster: str) -> str:
    data = f", with volume {backup.volume_data}" if backup.volume_data else ""
    return f"{backup.name} ({cluster}, {backup.filters or 'encrypted'}{data})"
