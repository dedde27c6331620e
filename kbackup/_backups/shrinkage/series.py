"""Noticing that a backup lacks most of the objects or data that the one before it has."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import TypeVar

from kbackup._archive.clock import is_ahead
from kbackup._archive.hints import SHORT_ID, Brief
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.log.reader import EARLIEST
from kbackup._archive.objects import read_objects
from kbackup._archive.overview import Overview, described_by_id, how_to_settle
from kbackup._archive.owners import cluster_id
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Contents, Loss, VolumeData
from kbackup._archive.series import Earlier, Lineage
from kbackup._archive.volume_sizes import ALL_DATA, DATA, data_counts, is_data
from kbackup._archive.writer import BackupWriter
from kbackup._backups.shrinkage.thresholds import OF_BACKUP, has_lost_data, has_shrunk
from kbackup._base.errors import DamagedError, StoreError
from kbackup._base.text import size_text, some_of
from kbackup._base.times import now
from kbackup.stores import KeyArchivedError, Store

KEEP_AFTER_LOSS = timedelta(days=30)
OVERALL = "*"

# These bound a record's size where namespaces come and go all the time.
MOST_NAMESPACES = 10
_MOST_LOSSES = 50
# Of the last 30 days, this many records are read to find when each claim was fullest.
_MOST_SAMPLES = 60


@dataclass(frozen=True)
class Summary:
    """What is compared of a backup, or of one base of a continuous backup."""

    name: str
    created: datetime
    reader: BackupReader | None
    contents: Contents
    encrypted: bool
    losses: tuple[Loss, ...] | None = None
    """The recorded losses, or None if it was not compared with its predecessors when written."""
    only: frozenset[str] | None = None
    """The places in which a later backup is compared with it, if not in all."""

    @classmethod
    def of(cls, reader: BackupReader) -> "Summary":
        record = reader.record
        assert record.contents
        encrypted = bool(record.recipients)
        return cls(record.name, record.created, reader, record.contents, encrypted, record.losses)

    @property
    def complete(self) -> bool:
        return self.contents.complete

    @cached_property
    def data(self) -> dict[str, int] | None:
        return data_counts(self.contents, self.reader.record if self.reader else None)

    def with_counts(self) -> "Summary":
        """Count by namespace from the index, if the record has no counts and no key is needed."""
        # The first records in format 1 have no counts by namespace.
        if self.contents.namespace_counts is not None or self.encrypted or not self.reader:
            return self
        try:
            objects = read_objects(self.reader, self.contents)
            counts = Counter(entry.namespace for entry in objects.all_entries())
        except (DamagedError, KeyArchivedError):
            return self
        counts.pop("", None)
        contents = self.contents.model_copy(update={"namespace_counts": dict(counts)})
        return replace(self, contents=contents)

    def counts_comparable_with(self, other: "Summary") -> dict[str, int]:
        counts = {OVERALL: self.contents.objects, **(self.data or {})}
        counts |= self.contents.namespace_counts or {}
        # Encryption changes the names of namespaces and claims.
        if self.encrypted != other.encrypted:
            counts = _totals(counts)
        return {place: n for place, n in counts.items() if self.only is None or place in self.only}

    def lacks_most_of(self, counts: Mapping[str, int]) -> dict[str, int]:
        """Return the counts of an earlier backup of which this backup has less than half."""
        lost = {}
        for place, before in counts.items():
            after = self.count(place)
            if after is not None and _is_loss(place, before, after):
                lost[place] = before
        return lost

    def count(self, place: str) -> int | None:
        if place == OVERALL:
            return self.contents.objects
        counts = self.data if is_data(place) else self.contents.namespace_counts
        return None if counts is None else counts.get(place, 0)


_Known = TypeVar("_Known", Summary, Brief)


def _totals(counts: Mapping[str, int]) -> dict[str, int]:
    return {place: count for place, count in counts.items() if place in (OVERALL, ALL_DATA)}


def largest(amounts: Mapping[str, int]) -> list[str]:
    """Return the few places with the most objects, and the few with the most bytes."""
    places = sorted(amounts, key=lambda place: -amounts[place])
    of_objects = [place for place in places if not is_data(place)]
    return [*of_objects[:MOST_NAMESPACES], *list(filter(is_data, places))[:MOST_NAMESPACES]]


def predecessors(newest_first: Iterable[_Known]) -> list[_Known]:
    """Choose the first of these earlier backups, and the first complete one if that is another."""
    found: list[_Known] = []
    for each in newest_first:
        if not found or each.complete:
            found.append(each)
        if each.complete:
            break
    return found


class Predecessors(list[Summary]):
    """The backups that a new one follows, and what else the store says of it."""

    fullest: Summary | None = None
    """The backup of the last 30 days with the most objects, unless it is a predecessor."""
    recent: Sequence[Summary] = ()
    """Backups from all over the last 30 days, if the series has volume data."""
    warning: str = ""


def stored_predecessors(
    store: Store, lineage: Lineage, signing: Keyring | None = None
) -> Predecessors:
    """Return the predecessors that a new backup would have. It also renews the store's hints.

    With the keys that sign the new backup, only those count that the keys vouch for.
    """
    overview = Overview(store, lineage, keyring=signing, by_hints=True)
    before: list[Brief] = []
    recent: list[Brief] = []

    def choose() -> list[Brief]:
        members = [
            each
            for each in overview.in_series(lineage.series, overview.series_of(lineage))
            if not (each.continuous or is_ahead(each.created, each.stored))
        ]
        # Another cluster's backups stand in only for the first, as after a rebuild.
        own = overview.by_owner(members).get(overview.id_of(lineage), members)
        before[:] = predecessors(own)
        recent[:] = (each for each in own if now() - each.created <= KEEP_AFTER_LOSS)
        return [*before, *heapq.nlargest(1, recent, key=lambda each: each.objects)]

    commits = overview.commits(choose)
    since = min((each.stored for each in before), default=EARLIEST)
    for each in overview.unreadable:
        if each.read_failed and each.stored >= since:
            raise each.error
    overview.save_hints()
    summaries = [Summary.of(BackupReader(store, each.record, Keyring())) for each in commits]
    found = Predecessors(each.with_counts() for each in summaries[: len(before)])
    found.fullest = next(iter(summaries[len(before) :]), None)
    if any(each.record.has_data for each in commits):
        step = len(recent) // _MOST_SAMPLES + 1
        sample = overview.commits(lambda: overview.still_listed(recent[::-step][::-1]))
        found.recent = [Summary.of(BackupReader(store, c.record, Keyring())) for c in sample]
    found.warning = about_other_clusters(overview, lineage)
    if signing and not lineage.cluster_name:
        own = (b for b in overview.briefs() if b.by_writer_key and b.source_id == lineage.source.id)
        if name := next((each.cluster_name for each in own), None):
            found.warning = (
                f"A writer key signs this cluster's backups as {name!r}. This backup has no "
                "cluster name, so it does not count as one of those. Pass --cluster-name."
            )
    return found


def signed_since(looking_back: Callable[[], Predecessors]) -> datetime | None:
    """Return when the series of a new backup began to be signed, as its predecessors tell."""
    try:
        records = [each.reader.record for each in looking_back() if each.reader]
    except StoreError:
        return None
    return min((e.signed_since or e.created for e in records if e.signature), default=None)


def about_other_clusters(overview: Overview, lineage: Lineage) -> str:
    """Warn if another cluster has backups under the name that a new backup takes."""
    if not (name := lineage.cluster_name):
        return ""
    others = overview.by_owner(overview.written_under(name))
    others.pop(overview.id_of(lineage), None)
    if not others:
        return ""
    listed = some_of((described_by_id(id, own[0]) for id, own in others.items()), 10)
    return (
        f"Another cluster has backups under the name {name!r}: {listed}. This cluster has the id "
        f"{cluster_id(lineage.source)[:SHORT_ID]}. Each is pruned by itself, and `restore latest` "
        f"is refused for that name. {how_to_settle(name)}"
    )


def earlier_backups(
    overview: Overview, own: Brief, moment: datetime, losses: Iterable[Loss]
) -> tuple[Earlier, ...]:
    """Return the backups with which to compare one whose state is of this moment, newest first."""
    owner = overview.owner_of(own)
    members = [
        each
        for each in overview.in_series(overview.series_of(own))
        if each.created < moment
        and not (each.name == own.name or each.safety or overview.is_misdated(each))
    ]
    periodic = [b for b in members if not b.continuous and overview.owner_of(b) == owner]
    just_before = {loss.created for loss in losses}
    just_before |= {each.created for each in predecessors([] if own.continuous else periodic)}
    return tuple(
        Earlier(each.name, None if each.continuous else each.objects, each.created in just_before)
        for each in members
        if each.created in just_before
        or (
            overview.owner_of(each) == owner
            and (each.continuous or moment - each.created <= KEEP_AFTER_LOSS)
        )
    )


def _is_loss(place: str, before: int, after: int) -> bool:
    if is_data(place):
        return has_lost_data(before, after)
    return has_shrunk(before, after, OF_BACKUP)


def compare_with_predecessors(
    writer: BackupWriter,
    contents: Contents,
    looking_back: Callable[[], Predecessors],
    volumes: tuple[VolumeData, ...] = (),
) -> tuple[Loss, ...] | None:
    """Warn if a new backup has shrunk or has another cluster's name, and return its losses."""
    try:
        earlier = looking_back()
    except StoreError as error:
        writer.warnings.append(f"It could not be compared with the backup before it. {error}")
        return None
    new = Summary(writer.name, writer.started, None, contents, bool(writer.recipients.public_keys))
    names = {digest: name for name, digest in writer.contents.namespace_digests.items()}
    names |= {DATA + digest: name for name, digest in writer.contents.claim_digests.items()}
    compared = [*earlier, *_before_slow_loss(new, earlier), *_before_slow_data_loss(new, earlier)]
    writer.warnings += filter(None, [earlier.warning])
    writer.warnings += (
        f"Its volume data could not be compared with that of {each.name!r}, whose record has no "
        "sizes. Prune keeps that backup for 30 days."
        for each in earlier
        if each.data is None
    )
    writer.warnings += loss_warnings(new, new_losses(new, compared), names)
    return losses_to_record(new, compared)


def _before_slow_loss(new: Summary, earlier: Predecessors) -> list[Summary]:
    """Return the fullest recent backup if a slow decline has now lost over half of it."""
    if earlier.fullest is None:
        return []
    if not _passes_half(OVERALL, earlier.fullest.contents.objects, new, earlier):
        return []
    places = frozenset([OVERALL, *(earlier.fullest.contents.namespace_counts or ())])
    return [replace(earlier.fullest, only=places)]


def _before_slow_data_loss(new: Summary, earlier: Predecessors) -> list[Summary]:
    """Return each claim's fullest recent backup if a slow decline has now lost most of it."""
    found = []
    for place, (most, at) in peaks(earlier.recent, new).items():
        if is_data(place) and _passes_half(place, most, new, earlier):
            found.append((at, place))
    return [
        replace(earlier.recent[at], only=frozenset(p for where, p in found if where == at))
        for at in sorted({at for at, _ in found})
    ]


def _passes_half(place: str, most: int, new: Summary, earlier: Sequence[Summary]) -> bool:
    left = new.count(place) or 0
    between = (each.counts_comparable_with(new).get(place, 0) for each in earlier)
    is_known = any(_is_loss(place, most, n) or _is_loss(place, n, left) for n in between)
    return _is_loss(place, most, left) and not is_known


def peaks(newest_first: Sequence[Summary], later: Summary) -> dict[str, tuple[int, int]]:
    """Return the highest count of each place, and the position of the newest backup that has it."""
    found: dict[str, tuple[int, int]] = {}
    for at, each in enumerate(newest_first):
        for place, count in each.counts_comparable_with(later).items():
            if count > found.get(place, (0, 0))[0]:
                found[place] = count, at
    return found


def new_losses(backup: Summary, earlier: Sequence[Summary]) -> list[Loss]:
    losses = []
    for each in earlier:
        if lost := backup.lacks_most_of(each.counts_comparable_with(backup)):
            losses.append(
                Loss(
                    backup=each.name,
                    created=each.created,
                    found=backup.created,
                    counts={place: lost[place] for place in largest(lost)},
                )
            )
    return losses


def losses_to_record(backup: Summary, earlier: Sequence[Summary]) -> tuple[Loss, ...]:
    """Return the shrinkages to store: the new ones, and those of the last 30 days."""
    losses: dict[datetime, Loss] = {}
    for each in earlier:
        for loss in each.losses or ():
            if each.encrypted != backup.encrypted:
                loss = loss.model_copy(update={"counts": _totals(loss.counts)})
            known = losses.get(loss.created, loss)
            if is_recent(loss, backup.created) and loss.found >= known.found:
                losses[loss.created] = loss
    for loss in new_losses(backup, earlier):
        known = losses.setdefault(loss.created, loss)
        # One backup may be the last to have several claims, which were lost on different days.
        is_more = any(map(is_data, loss.counts.keys() - known.counts.keys()))
        if is_more or known.found == loss.found:
            counts = known.counts | loss.counts
            kept = {place: counts[place] for place in largest(counts)}
            losses[loss.created] = loss.model_copy(update={"counts": kept})
    newest_first = sorted(losses.values(), key=lambda loss: loss.found, reverse=True)
    return tuple(newest_first[:_MOST_LOSSES])


def losses_of(newest_first: Sequence[Summary], present: datetime) -> list[tuple[Loss, ...]]:
    """Return the losses of each backup of a series: as recorded, or else found by comparing now."""
    series, found = list(newest_first), []
    for at, backup in enumerate(newest_first):
        if backup.losses is not None or present - backup.created > KEEP_AFTER_LOSS:
            found.append(backup.losses or ())
            continue
        earlier = [each.with_counts() for each in predecessors(series[at + 1 :])]
        found.append(tuple(new_losses(series[at].with_counts(), earlier)) if earlier else ())
        series[at + 1 : at + 2] = earlier[:1]  # Its index need not be read again.
    return found


def is_recent(loss: Loss, present: datetime) -> bool:
    return present - loss.found <= KEEP_AFTER_LOSS


def loss_warnings(
    backup: Summary, losses: Iterable[Loss], names: Mapping[str, str] | None = None
) -> list[str]:
    """Return a warning for each loss that the backup has not made up.

    `names` has the namespaces and claims for the digests that stand for them under encryption.
    """
    warnings = []
    for loss in losses:
        parts, lost = [], backup.lacks_most_of(loss.counts)
        for place, before in lost.items():
            if is_data(place):
                continue
            if place == OVERALL:
                where = "overall"
            elif backup.encrypted:
                where = f"in {(names or {}).get(place, 'one namespace')}"
            else:
                where = f"in {place}"
            parts.append(f"{before:,} down to {backup.count(place):,} {where}")
        if parts:
            has, doubt = _certainty(backup, [place for place in lost if not is_data(place)])
            warnings.append(
                f"The backup {backup.name!r} {has} lost most of the objects that {loss.backup!r} "
                f"has: {some_of(parts)}. See `kbackup diff {loss.backup} {backup.name}`.{doubt}"
            )
        if parts := _lost_data(backup, lost, names or {}):
            has, doubt = _certainty(backup, list(filter(is_data, lost)))
            warnings.append(
                f"The backup {backup.name!r} {has} lost most of the data that "
                f"{loss.backup!r} has: {some_of(parts)}. See `kbackup show {loss.backup}`.{doubt}"
            )
    return warnings


def _certainty(backup: Summary, places: list[str]) -> tuple[str, str]:
    """Return a loss's verb, and a sentence to add if the places may only have new digests."""
    known = {OVERALL, ALL_DATA, *(backup.contents.namespace_counts or ()), *(backup.data or ())}
    if not (backup.encrypted and known.isdisjoint(places)):
        return "has", ""
    doubt = " Under encryption, a namespace or claim that was created again counts as lost too."
    return "may have", doubt


def _lost_data(backup: Summary, lost: Mapping[str, int], names: Mapping[str, str]) -> list[str]:
    parts = []
    claims = [place for place in lost if is_data(place) and place != ALL_DATA]
    for place in claims or lost.keys() & {ALL_DATA}:
        claim = (
            names.get(place, "one claim or dump") if backup.encrypted else place.removeprefix(DATA)
        )
        where = f"in {claim}" if claims else "overall"
        left = (backup.data or {}).get(place)
        after = "nothing" if left is None else size_text(left)
        parts.append(f"{size_text(lost[place])} down to {after} {where}")
    return parts
