"""Describing the backups in a store."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import NamedTuple

from kbackup._archive.caveats import NO_CAVEATS, Caveats
from kbackup._archive.clock import is_ahead
from kbackup._archive.commits import Commit, is_deleted
from kbackup._archive.envelope import NewerFormatError
from kbackup._archive.hints import Brief
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.log.coverage import about_latest_state
from kbackup._archive.log.format import Range
from kbackup._archive.log.reader import EARLIEST, LATEST, Timeline
from kbackup._archive.log.replay import State
from kbackup._archive.objects import StoredObjects
from kbackup._archive.overview import Overview, Wanted
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Details
from kbackup._archive.signatures import is_known_as_signed, judge_backup
from kbackup._backups.shrinkage.series import Summary, loss_warnings
from kbackup._base.errors import DamagedError, Error
from kbackup._base.times import timestamp
from kbackup._model.results import Source, all_accepted
from kbackup._results.backup import BackupInfo
from kbackup.stores import KeyArchivedError, Store

_RECORDS_AT_ONCE = 64


class ListedBackup(NamedTuple):
    """A backup in a store. One that cannot be read has no reader."""

    info: BackupInfo
    reader: BackupReader | None


def list_backups(
    overview: Overview,
    wanted: Wanted,
    keyring: Keyring,
    since: datetime = EARLIEST,
    until: datetime = LATEST,
    safety: bool = True,
) -> list[ListedBackup]:
    """List the wanted backups and all unreadable ones, newest first.

    A log counts if it began by `until`, and went on at least to `since`.
    """

    def is_meant(brief: Brief) -> bool:
        date, is_safety = overview.date_of(brief), brief.safety and not brief.rescued
        return date <= until and (brief.continuous or date >= since) and (safety or not is_safety)

    commits = overview.commits(lambda: filter(is_meant, overview.briefs(wanted)))
    for each in commits:  # One signature shows that the backups which lack one are not trusted.
        judge_backup(overview.store, keyring, each.record)
    found = describe_backups(overview, commits, keyring)
    found += (each for each in unreadable_in(overview) if each.info.created <= until)
    return _newest_first(each for each in found if each.info.created >= since)


def describe_backups(
    overview: Overview, commits: Iterable[Commit], keyring: Keyring
) -> list[ListedBackup]:
    """Describe these backups, newest first."""
    listed = ((c, _listed(BackupReader(overview.store, c.record, keyring))) for c in commits)
    return _newest_first(
        ListedBackup(_with_date_checked(backup.info, commit, overview), backup.reader)
        for commit, backup in listed
        if backup
    )


def oldest_first(
    overview: Overview, newest_first: list[Brief], since: datetime | None, keyring: Keyring
) -> Iterator[ListedBackup]:
    """Describe a few backups at a time, from the last one of each series before a moment."""
    names: set[str] = set()
    for members in overview.by_series(newest_first).values():
        earlier = [b for b in members if since and not b.continuous and b.created < since]
        names |= {each.name for each in members} - {each.name for each in earlier[1:]}
    chosen = [each for each in reversed(newest_first) if each.name in names]
    for start in range(0, len(chosen), _RECORDS_AT_ONCE):
        batch = partial(overview.still_listed, chosen[start : start + _RECORDS_AT_ONCE])
        listed = describe_backups(overview, overview.commits(batch), keyring)
        overview.forget_records()
        while listed:  # A reader keeps the files that it has read.
            yield listed.pop()
    yield from (each for each in unreadable_in(overview) if not since or each.info.created >= since)


def unreadable_in(overview: Overview) -> list[ListedBackup]:
    return [_placeholder(overview.store, e.name, e.stored, e.error) for e in overview.unreadable]


def _newest_first(backups: Iterable[ListedBackup]) -> list[ListedBackup]:
    return sorted(backups, key=lambda backup: backup.info.created, reverse=True)


def caveats_of(reader: BackupReader, objects: StoredObjects | None) -> Caveats:
    """Gather what is wrong with a backup, or with the moment of a log that has been read."""
    record = reader.record
    if isinstance(objects, State):
        end = NO_CAVEATS if objects.moment else about_latest_state(Timeline(reader))
        damage = Caveats(objects.damage.gaps, objects.stand_ins)
        return _about_signature(reader) + end + damage + _stored(objects.details)
    assert record.contents
    own = [each for each in record.losses or () if each.found == record.created]
    shrunk = Caveats(warnings=tuple(loss_warnings(Summary.of(reader), own)))
    details = objects.details if objects else record.contents.details
    return _about_signature(reader) + shrunk + _stored(details)


def _is_trusted(reader: BackupReader) -> bool | None:
    """Return whether the caller's keys vouch for the backup, or None if they cannot tell."""
    if not reader.verdict.problem:
        return True
    return False if is_known_as_signed(reader.store, reader.keyring) else None


def _about_signature(reader: BackupReader) -> Caveats:
    if _is_trusted(reader) is not False:
        return NO_CAVEATS
    warning = f"The backup {reader.record.name!r} is not trusted: {reader.verdict.problem}."
    return Caveats(warnings=(warning,))


def _stored(details: Details | None) -> Caveats:
    return Caveats(details.gaps, details.warnings) if details else NO_CAVEATS


def info_of(reader: BackupReader, objects: StoredObjects | None = None) -> BackupInfo:
    """Describe a backup by what needs no key, and by its objects if they have been read."""
    record, contents = reader.record, reader.record.contents
    if isinstance(objects, State):
        return _info_of_state(objects)
    if contents is None:
        return _info_of_log(Timeline(reader))
    return _info(
        reader,
        objects.details if objects else contents.details,
        caveats_of(reader, objects),
        created=record.created,
        object_count=contents.objects,
        size=sum(blob.size for blob in contents.blobs),
        complete=contents.complete,
    )


def _info_of_log(timeline: Timeline) -> BackupInfo:
    tail, base = timeline.tail, next(timeline.bases(), None)
    details, complete = None, False
    if base:
        contents = timeline.base(base.number).contents
        details, complete = contents.details, contents.complete and base.number == tail.base_number
    damage = Caveats(warnings=tuple(timeline.known_damage())) + _about_signature(timeline.reader)
    return _info(
        timeline.reader,
        details,
        coverage=timeline.coverage,
        caveats=about_latest_state(timeline) + damage + _stored(details),
        created=tail.end,
        object_count=tail.objects,
        size=tail.size,
        complete=complete,
    )


def _info_of_state(state: State) -> BackupInfo:
    timeline = state.timeline
    return _info(
        state.reader,
        state.details,
        caveats_of(state.reader, state),
        coverage=timeline.coverage,
        created=state.moment or timeline.tail.end,
        object_count=sum(len(state.entries(type)) for type in state.types),
        size=timeline.tail.size,
        complete=True,
    )


def _info(
    reader: BackupReader,
    details: Details | None,
    caveats: Caveats,
    *,
    created: datetime,
    object_count: int,
    size: int,
    complete: bool,
    coverage: tuple[Range, ...] = (),
) -> BackupInfo:
    record, known = reader.record, details or Details()
    return BackupInfo(
        name=record.name,
        store=reader.store.url,
        created=created,
        object_count=object_count,
        size=size,
        complete=complete and all_accepted(caveats.gaps),
        point_in_time=record.is_point_in_time,
        gaps=caveats.gaps,
        unpinned=known.unpinned,
        volume_data=record.volumes[0].method if record.volumes else None,
        volumes=tuple(each.public() for each in record.saved_volumes(details)) if details else (),
        dump_count=record.dump_count,
        dumps=tuple(each.public() for each in known.dumps or ()),
        source=record.source,
        cluster_name=record.cluster_name,
        filters=details.filters if details else None,
        series=record.series,
        labels=record.labels,
        expires=record.expires,
        duration=record.duration,
        encrypted=bool(record.recipients),
        opens_with=(*record.recipients[:-1], "passphrase")
        if record.wrapped_key
        else record.recipients,
        signed_by=str(record.signature.claim) if record.signature else None,
        trusted=_is_trusted(reader),
        safety=record.safety and not record.rescued,
        rescued=bool(record.rescued),
        continuous=record.contents is None,
        coverage=coverage,
        warnings=caveats.warnings,
    )


def _listed(reader: BackupReader) -> ListedBackup | None:
    try:
        return ListedBackup(info_of(reader), reader)
    except (DamagedError, NewerFormatError, KeyArchivedError) as error:
        if is_deleted(reader.store, reader.record):
            return None
        return _placeholder(reader.store, reader.record.name, reader.record.created, error)


def _with_date_checked(backup: BackupInfo, commit: Commit, overview: Overview) -> BackupInfo:
    present = overview.present
    if backup.continuous:  # Its date is that of its last segment.
        problem = is_ahead(backup.created, present) and f"it ends at {timestamp(backup.created)}"
    else:
        problem = commit.wrong_date(present)
    if not problem:
        return backup
    warning = f"The date of {backup.name!r} is in the future: {problem}. Check its writer's clock."
    return backup.model_copy(
        update={
            "created": min(commit.stored, present),
            "misdated": True,
            "warnings": (*backup.warnings, warning),
        }
    )


def _placeholder(store: Store, name: str, created: datetime, error: Error) -> ListedBackup:
    info = BackupInfo(
        name=name,
        store=store.url,
        created=created,
        object_count=0,
        size=0,
        complete=False,
        point_in_time=False,
        source=Source(id=""),
        series="",
        damage=str(error),
        archived=isinstance(error, KeyArchivedError),
    )
    return ListedBackup(info, None)
