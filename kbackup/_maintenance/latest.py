"""Choosing the backup that `latest` stands for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from kbackup._archive.encryption import Identities
from kbackup._archive.reader import BackupReader
from kbackup._archive.series import series_key
from kbackup._base.errors import NotFoundError, StoreError
from kbackup._base.text import some_of
from kbackup._display.backup_views import labels_text, status_of
from kbackup._maintenance.listing import ListedBackup, list_backups
from kbackup._maintenance.losses import Summary, loss_warnings, new_losses, predecessors
from kbackup._model.results import BackupInfo
from kbackup.stores import Store

_MOST_LOSS_WARNINGS = 3


@dataclass(frozen=True)
class Latest:
    """The newest complete backup that is no safety backup, and was not rescued."""

    reader: BackupReader
    warnings: tuple[str, ...]
    ambiguity: str
    """Why it must not be restored unasked, if the store holds several series."""


def find_latest(store: Store, labels: Mapping[str, str], identities: Identities) -> Latest:
    listed, unreadable = list_backups(store, labels, identities)
    candidates = [each for each in listed if not (each.info.safety or each.info.rescued)]
    infos = [each.info for each in candidates]
    complete = [(info, reader) for info, reader in candidates if reader and info.complete]
    if not complete:
        which = f" labelled {labels_text(labels)}" if labels else ""
        others = f" There are: {_with_status(infos)}." if infos else ""
        if rescued := [each.info.name for each in listed if each.info.rescued]:
            others += f" A rescued backup is never the latest; name it: {some_of(rescued)}."
        raise NotFoundError(f"No complete backup{which} in {store.url}.{others}")
    newest, reader = next((pair for pair in complete if not pair[0].misdated), complete[0])
    for each in unreadable:
        if each.read_failed and each.stored > newest.created:
            raise StoreError(f"{each.name!r} may be the latest backup. {each.error}")
    warnings = _passed_over(newest, infos) + _losses(newest, reader, candidates)
    return Latest(reader, tuple(warnings), _ambiguity(candidates))


def _with_status(backups: Iterable[BackupInfo]) -> str:
    return some_of(f"{b.name} ({'misdated' if b.misdated else status_of(b)})" for b in backups)


def _passed_over(newest: BackupInfo, candidates: list[BackupInfo]) -> list[str]:
    if newest.misdated:
        return [newest.warnings[-1]]
    if passed := [backup for backup in candidates if backup.created > newest.created]:
        return [f"Taking {newest.name}, and passing over newer: {_with_status(passed)}."]
    return []


def _losses(newest: BackupInfo, reader: BackupReader, candidates: list[ListedBackup]) -> list[str]:
    """Warn of each earlier backup in the store that has many objects that this one lacks."""
    if newest.continuous:
        return []
    series = series_key(reader.record)
    earlier = [
        Summary.of(other)
        for info, other in candidates
        if other and not (info.misdated or info.continuous)
        if info.created < newest.created and series_key(other.record) == series
    ]
    if not earlier:
        return []
    summary = Summary.of(reader).with_counts()
    if summary.losses is None:
        losses = new_losses(summary, [each.with_counts() for each in predecessors(earlier)])
    else:
        dates = {each.created for each in earlier}
        losses = [loss for loss in summary.losses if loss.created in dates]
    return loss_warnings(summary, losses)[:_MOST_LOSS_WARNINGS]


def _ambiguity(candidates: list[ListedBackup]) -> str:
    by_series: dict[str, BackupInfo] = {}
    for info, reader in sorted(candidates, key=lambda each: not each.info.complete):
        if reader:
            by_series.setdefault(series_key(reader.record), info)
    if len(by_series) == 1:
        return ""
    listed = map(_described, by_series.values())
    return (
        f"'latest' is ambiguous, because the store holds {len(by_series)} series: "
        f"{some_of(listed, 20)}. Name one of these backups, or narrow them with --label."
    )


def _described(backup: BackupInfo) -> str:
    data = f", with volume {backup.volume_data}" if backup.volume_data else ""
    return f"{backup.name} ({backup.source.name}, {backup.filters or 'encrypted'}{data})"
