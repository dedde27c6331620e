"""Judging each series of a store by its newest backups."""

import itertools
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any

from kbackup._archive.encryption import Identities
from kbackup._archive.hints import Brief
from kbackup._archive.log.coverage import covered_until
from kbackup._archive.log.reader import Timeline
from kbackup._archive.overview import SHORT_ID, Overview, Wanted
from kbackup._archive.reader import BackupReader
from kbackup._archive.watch_names import about_earlier_log
from kbackup._base.text import counted
from kbackup._base.threads import map_each
from kbackup._base.times import rough_duration
from kbackup._display.backup_views import labels_text
from kbackup._maintenance.latest import losses_since, newest_of, shared_name
from kbackup._maintenance.listing import ListedBackup, described
from kbackup._model.results import BackupInfo
from kbackup._model.status import Period, SeriesStatus, State

PERIODS = 30
_AT_ONCE = 8


class StatusReader:
    """Reads a few records of each series."""

    def __init__(self, overview: Overview, wanted: Wanted, max_age: timedelta | None) -> None:
        self._overview, self._wanted, self._max_age = overview, wanted, max_age
        self.period = max_age or timedelta(days=1)
        self._series: dict[tuple[str, bool], list[Brief]] = {}

    def rows(self) -> list[tuple[Brief, SeriesStatus]]:
        """Each series with its newest backup. A watcher has a row of its own, and hides none."""
        commits = {c.record.name: c for c in self._overview.commits(self._choose)}

        def read(members: list[Brief]) -> tuple[list[ListedBackup], str]:
            own = (commits[each.name] for each in members if each.name in commits)
            listed = described(self._overview, own, Identities())
            last = _last_complete(listed)
            return listed, _missing_file(last[1]) if last else ""

        series = list(self._series.values())
        found = zip(series, map_each(read, series, _AT_ONCE), strict=True)
        return [(each[0], self._row(each, *more)) for each, more in found if more[0]]

    def _choose(self) -> Iterator[Brief]:
        overview = self._overview
        taken = (b for b in overview.briefs(self._wanted) if not (b.safety or b.imported))
        self._series = {
            (series, continuous): own
            for series, members in overview.by_series(taken).items()
            for continuous in (False, True)
            if (own := [each for each in members if each.continuous == continuous])
        }
        for members in self._series.values():
            yield from newest_of(overview, members)
            sound = (b for b in members if b.complete and not overview.is_misdated(b))
            yield from itertools.islice(sound, 2)

    def _row(self, members: list[Brief], listed: list[ListedBackup], missing: str) -> SeriesStatus:
        overview, newest = self._overview, listed[0].info
        warnings = list(filter(None, [shared_name(members)]))
        facts: dict[str, Any] = {}
        if last := _last_complete(listed):
            info, reader = last
            before = _last_complete([each for each in listed if each.info.created < info.created])
            if info.continuous:
                created = covered_until(Timeline(reader))
                losses = about_earlier_log(reader, [each for _, each in listed if each])
            else:
                created, losses = info.created, losses_since(overview, reader, members)
            age = max(0, (overview.present - created).total_seconds())
            facts = {"backup": info.name, "created": created, "age": age, "size": info.size}
            facts |= {"objects": info.object_count, "shrunk": bool(losses)}
            facts["trend"] = before and info.object_count - before[0].object_count
            warnings += losses
        if newest.continuous and (reader_of_log := listed[0].reader):
            lag = overview.present - covered_until(Timeline(reader_of_log))
            facts["lag"] = max(0, lag.total_seconds())
            warnings += (each for each in newest.warnings if "does not cover" in each)
        if last and newest is not last[0]:
            warnings.append(f"The newest backup, {newest.name}, {_what_is_wrong(newest)}.")
        state, reason = self._judge(newest, facts, missing)
        return SeriesStatus(
            cluster=overview.described(members[0]),
            series=overview.series_of(members[0])[:SHORT_ID],
            continuous=members[0].continuous,
            contents=_contents(newest),
            state=state,
            reason=reason,
            gaps=_gaps(newest),
            backups=len(members),
            timeline=self._timeline(members, listed),
            warnings=tuple(warnings),
            **facts,
        )

    def _judge(self, newest: BackupInfo, last: dict[str, Any], missing: str) -> tuple[State, str]:
        if "backup" not in last:
            reason = f"it has no complete backup, and {newest.name} {_what_is_wrong(newest)}"
            return "damaged" if newest.damage else "stale" if newest.misdated else "partial", reason
        if missing:
            return "damaged", f"{missing} is missing"
        age = timedelta(seconds=last["age"])
        if self._max_age is not None and age > self._max_age:
            what = "its log ends" if newest.continuous else "its last complete backup was taken"
            return "stale", f"{what} {rough_duration(age)} ago"
        return "ok", ""

    def _timeline(self, members: list[Brief], listed: list[ListedBackup]) -> tuple[Period, ...]:
        spans: list[tuple[datetime, datetime, bool]] = [
            (*span, info.complete) for info, _ in listed for span in info.coverage
        ]
        dated = ((self._overview.date_of(b), b.complete) for b in members if not b.continuous)
        periods: list[Period] = ["none"] * PERIODS
        for start, end, is_complete in [*spans, *((at, at, c) for at, c in dated)]:
            oldest, newest = ((self._overview.present - at) // self.period for at in (start, end))
            for ago in range(max(newest, 0), min(max(oldest, 0) + 1, PERIODS)):
                if periods[ago] != "complete":
                    periods[ago] = "complete" if is_complete else "partial"
        return tuple(reversed(periods))


def _last_complete(listed: Iterable[ListedBackup]) -> tuple[BackupInfo, BackupReader] | None:
    return next(((i, r) for i, r in listed if r and i.complete and not i.misdated), None)


def _missing_file(reader: BackupReader) -> str:
    """A lifecycle rule can take a backup's files, and leave its record."""
    record = reader.record
    if record.contents is None:
        return ""
    sizes = {each.key: each.size for each in reader.store.list(record.prefix)}
    keys = ((record.prefix + blob.name, blob.size) for blob in record.blobs)
    return next((key for key, size in keys if sizes.get(key) != size), "")


def _what_is_wrong(backup: BackupInfo) -> str:
    if backup.damage:
        return f"cannot be read: {backup.damage.rstrip('.')}"
    if backup.misdated:
        return "is dated in the future"
    gaps = [gap for gap in backup.gaps if not gap.accepted]
    more = f" and has {counted(len(gaps) - 1, 'more gap')}" if len(gaps) > 1 else ""
    return f"lacks {gaps[0]}{more}" if gaps else "is partial"


def _gaps(backup: BackupInfo) -> int | None:
    return sum(not gap.accepted for gap in backup.gaps) or (0 if backup.complete else None)


def _contents(backup: BackupInfo) -> str:
    parts = ["continuous" if backup.continuous else "", str(backup.filters or "encrypted")]
    parts += [f"volume {backup.volume_data}" if backup.volume_data else ""]
    return "; ".join(filter(None, [*parts, labels_text(backup.labels)]))
