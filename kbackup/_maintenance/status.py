"""Judging each series of a store by its newest backups."""

import itertools
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from kbackup._archive.blobs import first_missing, sizes_below
from kbackup._archive.hints import SHORT_ID, Brief
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.log.coverage import about_latest_state, covered_until
from kbackup._archive.log.reader import Timeline
from kbackup._archive.overview import Overview, Wanted, how_to_settle
from kbackup._archive.reader import BackupReader
from kbackup._backups.drills import Evidence, SeriesDrills
from kbackup._backups.latest import losses_since, newest_of
from kbackup._backups.listing import ListedBackup, describe_backups
from kbackup._backups.named import about_earlier_log
from kbackup._base.text import counted
from kbackup._base.threads import map_each
from kbackup._base.times import rough_duration
from kbackup._results.backup import BackupInfo, labels_text
from kbackup._results.status import DRILL_STATES, Period, SeriesStatus, State

PERIODS = 30
_AT_ONCE = 8
# Without --max-drill-age, a failure that no drill of its kind has followed is shown for this long.
_FAILURES_SHOWN = timedelta(days=7)


class _Part(NamedTuple):
    """One cluster's part of a series, which is all of it unless clusters share a name."""

    newest: Brief
    listed: list[ListedBackup]
    missing: str
    series: list[Brief]
    listed_of_series: list[ListedBackup]
    drills: Evidence


class StatusReader:
    """Reads a few records of each series."""

    def __init__(
        self,
        overview: Overview,
        keyring: Keyring,
        wanted: Wanted,
        max_age: timedelta | None,
        max_drill_age: timedelta | None,
    ) -> None:
        self._callers_keys, self._max_drill_age = keyring, max_drill_age
        self._keyring = overview.checking or Keyring(allow_unsigned=True)
        self._overview, self._wanted, self._max_age = overview, wanted, max_age
        self.period = max_age or timedelta(days=1)
        self._series: dict[tuple[str, bool], list[Brief]] = {}

    def rows(self) -> list[tuple[Brief, SeriesStatus]]:
        """Return each series with its newest backup, once for each cluster that writes to it.

        A watcher has a row of its own, and hides none.
        """
        commits = {c.record.name: c for c in self._overview.commits(self._choose)}

        def read(members: list[Brief]) -> list[_Part]:
            chosen = (commits[each.name] for each in members if each.name in commits)
            whole, parts = describe_backups(self._overview, chosen, self._keyring), []
            for own in by_cluster(self._overview, members):
                names = {each.name for each in own}
                if listed := [each for each in whole if each.info.name in names]:
                    last = _last_complete(listed)
                    missing = _missing_file(last[1]) if last else ""
                    drills = SeriesDrills(self._overview, self._callers_keys, own)
                    evidence = drills.evidence(self._max_drill_age or _FAILURES_SHOWN)
                    parts.append(_Part(own[0], listed, missing, members, whole, evidence))
            return parts

        found = map_each(read, list(self._series.values()), _AT_ONCE)
        return [(part.newest, self._row(part)) for parts in found for part in parts]

    def worst_of_each(self, rows: Iterable[tuple[Brief, SeriesStatus]]) -> list[SeriesStatus]:
        """Return each series' worst row, so that no cluster hides another that has its name."""
        found: dict[tuple[str, bool], SeriesStatus] = {}
        for brief, row in sorted(
            rows, key=lambda each: (bool(each[1]), each[1].state in DRILL_STATES)
        ):
            found.setdefault((self._overview.series_of(brief), brief.continuous), row)
        return list(found.values())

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
            yield from (each for each in members if each.continuous)
            for own in by_cluster(overview, members):
                yield from newest_of(overview, own)
                sound = (b for b in own if b.complete and not overview.is_misdated(b))
                yield from itertools.islice(sound, 2)

    def _row(self, part: _Part) -> SeriesStatus:
        own, listed, missing, members, whole, drills = part
        overview, newest = self._overview, listed[0].info
        shared = overview.about_shared_name(own.cluster_name, members)
        warnings = [f"{shared} {how_to_settle(own.cluster_name)}"] if shared else []
        facts: dict[str, Any] = {}
        if last := _last_complete(listed):
            info, reader = last
            before = _last_complete([each for each in listed if each.info.created < info.created])
            if info.continuous:
                created = covered_until(Timeline(reader))
                losses = about_earlier_log(reader, [each for _, each in whole if each])
            else:
                created, losses = info.created, losses_since(overview, reader, members)
            age = max(0, (overview.present - created).total_seconds())
            facts = {"backup": info.name, "created": created, "age": age, "size": info.size}
            facts |= {"objects": info.object_count, "shrunk": bool(losses)}
            facts["trend"] = before and info.object_count - before[0].object_count
            warnings += losses
        if newest.continuous and (reader_of_log := listed[0].reader):
            timeline = Timeline(reader_of_log)
            lag = overview.present - covered_until(timeline)
            facts["lag"] = max(0, lag.total_seconds())
            warnings += about_latest_state(timeline).warnings
        if last and newest is not last[0]:
            warnings.append(f"The newest backup, {newest.name}, {_what_is_wrong(newest)}.")
        state, reason = self._judge(newest, facts, missing)
        if self._max_drill_age is not None:
            of_drills = _judge_drills(drills, overview.present, self._max_drill_age)
            facts["drill_ok"] = of_drills[0] == "ok"
            state, reason = of_drills if state == "ok" else (state, reason)
        if shared and reason:
            reason += (
                f" (as id {own.cluster_id[:SHORT_ID]}; if it was rebuilt, see `prune --retire`)"
            )
        owned = overview.by_owner(members)[overview.owner_of(own)]
        return SeriesStatus(
            cluster=overview.described(own),
            series=overview.series_of(own)[:SHORT_ID],
            continuous=own.continuous,
            contents=_contents(newest),
            state=state,
            reason=reason,
            gaps=_gaps(newest),
            backups=len(owned),
            timeline=self._timeline(owned, listed),
            warnings=(*warnings, *drills.warnings),
            drill=drills.passed,
            failed_drill=drills.failed,
            **facts,
        )

    def _judge(self, newest: BackupInfo, last: dict[str, Any], missing: str) -> tuple[State, str]:
        if "backup" not in last:
            reason = f"it has no complete backup, and {newest.name} {_what_is_wrong(newest)}"
            return "damaged" if newest.damage else "stale" if newest.misdated else "partial", reason
        if missing:
            return "damaged", f"{missing} is missing or changed"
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


def by_cluster(overview: Overview, members: list[Brief]) -> list[list[Brief]]:
    """Group a series' backups by cluster. A retired one's count only if its successor has none."""
    return [
        [each for each in own if not overview.is_retired(each)] or own
        for own in overview.by_owner(members).values()
    ]


def _judge_drills(drills: Evidence, present: datetime, limit: timedelta) -> tuple[State, str]:
    if failed := drills.failed:
        kind = "live" if failed.live else "sandbox"
        why = "; ".join(filter(None, (", ".join(failed.problems), failed.doubt)))
        when = f"{rough_duration(present - failed.date)} ago"
        return "drill failed", f"a {kind} drill {failed.about_scope} failed {when}: {why}"
    if drills.passed is None:
        return "undrilled", "no drill of a whole, recent backup has passed"
    if (age := present - drills.passed.date) > limit:
        return "undrilled", f"its last drill passed {rough_duration(age)} ago"
    return "ok", ""


def _last_complete(listed: Iterable[ListedBackup]) -> tuple[BackupInfo, BackupReader] | None:
    return next(((i, r) for i, r in listed if r and i.complete and not i.misdated), None)


def _missing_file(reader: BackupReader) -> str:
    """Name a file that is missing or has the wrong size, or return "".

    A lifecycle rule can delete a backup's files and leave its record.
    """
    record = reader.record
    if record.contents is None:
        return Timeline(reader).missing_file()
    return first_missing(record.prefix, record.blobs, sizes_below(reader.store, record.prefix))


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
    parts += ["dumps" if backup.dump_count else ""]
    return "; ".join(filter(None, [*parts, labels_text(backup.labels)]))
