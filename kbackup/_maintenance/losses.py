"""Noticing that a backup lacks most of the objects that the one before it has."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from kbackup._archive.clock import is_ahead
from kbackup._archive.encryption import Identities
from kbackup._archive.hints import SHORT_ID, Brief
from kbackup._archive.log.reader import EARLIEST
from kbackup._archive.objects import read_objects
from kbackup._archive.overview import Overview, described_by_id, how_to_settle
from kbackup._archive.owners import cluster_id
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Contents, Loss, VolumeData
from kbackup._archive.series import Earlier, Lineage
from kbackup._archive.writer import BackupWriter
from kbackup._base.errors import DamagedError, StoreError
from kbackup._base.text import some_of
from kbackup._base.times import now
from kbackup.stores import KeyArchivedError, Store

KEEP_AFTER_LOSS = timedelta(days=30)
OVERALL = "*"

# Every namespace holds two objects that the cluster makes, and losing those is no loss.
FEWEST_LOST = 3
# These bound a record's size where namespaces come and go all the time.
MOST_NAMESPACES = 10
_MOST_LOSSES = 50


@dataclass(frozen=True)
class Summary:
    """What is compared of a backup, or of one base of a continuous backup."""

    name: str
    created: datetime
    reader: BackupReader | None
    contents: Contents
    encrypted: bool
    losses: tuple[Loss, ...] | None = None
    """None if it was not compared with its predecessors when it was written."""

    @classmethod
    def of(cls, reader: BackupReader) -> "Summary":
        record = reader.record
        assert record.contents
        encrypted = bool(record.recipients)
        return cls(record.name, record.created, reader, record.contents, encrypted, record.losses)

    def with_counts(self) -> "Summary":
        """Count by namespace from the index, if the record has no counts and no key is needed."""
        if self.contents.namespace_counts is not None or self.encrypted or not self.reader:
            return self
        try:
            objects = read_objects(self.reader, self.contents)
            counts = Counter(entry.namespace for entry in objects.all_entries())
        except (DamagedError, KeyArchivedError):
            return self
        counts.pop("", None)
        contents = self.contents.model_copy(update={"namespace_counts": dict(counts)})
        return Summary(self.name, self.created, None, contents, self.encrypted, self.losses)

    def counts_comparable_with(self, other: "Summary") -> dict[str, int]:
        counts = {OVERALL: self.contents.objects}
        if self.encrypted == other.encrypted:  # Otherwise namespaces go by other names.
            counts |= self.contents.namespace_counts or {}
        return counts

    def lacks_most_of(self, counts: Mapping[str, int]) -> dict[str, int]:
        """Those of an earlier backup's counts of which this has less than half."""
        lost = {}
        for place, before in counts.items():
            after = self.count(place)
            if after is not None and _is_loss(before, after):
                lost[place] = before
        return lost

    def count(self, place: str) -> int | None:
        if place == OVERALL:
            return self.contents.objects
        counts = self.contents.namespace_counts
        return None if counts is None else counts.get(place, 0)


def predecessors(newest_first: Iterable[Summary]) -> list[Summary]:
    """The first of these earlier backups, and the first complete one if that is another."""
    found: list[Summary] = []
    for each in newest_first:
        if not found or each.contents.complete:
            found.append(each)
        if each.contents.complete:
            break
    return found


class Predecessors(list[Summary]):
    """The backups that a new one follows, and what else the store says of it."""

    fullest: Summary | None = None
    """The one of the last 30 days that has the most objects, if that is another."""
    warning: str = ""


def stored_predecessors(store: Store, lineage: Lineage) -> Predecessors:
    """The predecessors that a new backup would have. It also renews the store's hints."""
    overview = Overview(store, lineage)
    series = {lineage.series, lineage.named_series or overview.series_of(lineage)}
    before: list[Brief] = []

    def choose() -> list[Brief]:
        members = [
            each
            for each in overview.in_series(*series)
            if not (each.continuous or is_ahead(each.created, each.stored))
        ]
        # Another cluster's backups stand in only for the first, as after a rebuild.
        own = overview.by_owner(members).get(overview.id_of(lineage), members)
        before[:] = first_and_complete(own)
        recent = (each for each in own if now() - each.created <= KEEP_AFTER_LOSS)
        return [*before, *heapq.nlargest(1, recent, key=lambda each: each.objects)]

    commits = overview.commits(choose)
    since = min((each.stored for each in before), default=EARLIEST)
    for each in overview.unreadable:
        if each.read_failed and each.stored >= since:
            raise each.error
    overview.save_hints()
    summaries = [Summary.of(BackupReader(store, each.record, Identities())) for each in commits]
    found = Predecessors(each.with_counts() for each in summaries[: len(before)])
    found.fullest = next(iter(summaries[len(before) :]), None)
    found.warning = about_other_clusters(overview, lineage)
    return found


def about_other_clusters(overview: Overview, lineage: Lineage) -> str:
    """Warn if another cluster has backups under the name that a new backup takes."""
    if not (name := lineage.cluster_name):
        return ""
    others = overview.by_owner(overview.written_under(name))
    others.pop(overview.id_of(lineage), None)
    if not others:
        return ""
    listed = some_of((described_by_id(own[0]) for own in others.values()), 10)
    return (
        f"Another cluster has backups under the name {name!r}: {listed}. This cluster has the id "
        f"{cluster_id(lineage.source)[:SHORT_ID]}. Each is pruned by itself, and `restore latest` "
        f"is refused for that name. {how_to_settle(name)}"
    )


def earlier_backups(
    overview: Overview, own: Brief, moment: datetime, losses: Iterable[Loss]
) -> tuple[Earlier, ...]:
    """The backups with which to compare one whose state is of this moment, newest first."""
    owner = overview.owner_of(own)
    members = [
        each
        for each in overview.in_series(overview.series_of(own))
        if each.created < moment
        and not (each.name == own.name or each.safety or overview.is_misdated(each))
    ]
    periodic = [b for b in members if not b.continuous and overview.owner_of(b) == owner]
    just_before = {loss.created for loss in losses}
    just_before |= {each.created for each in first_and_complete([] if own.continuous else periodic)}
    return tuple(
        Earlier(each.name, None if each.continuous else each.objects, each.created in just_before)
        for each in members
        if each.created in just_before
        or (
            overview.owner_of(each) == owner
            and (each.continuous or moment - each.created <= KEEP_AFTER_LOSS)
        )
    )


def first_and_complete(newest_first: Iterable[Brief]) -> list[Brief]:
    """Those that `predecessors` would choose."""
    found: list[Brief] = []
    for each in newest_first:
        if not found or each.complete:
            found.append(each)
        if each.complete:
            break
    return found


def _is_loss(before: int, after: int) -> bool:
    return 2 * after < before and before - after >= FEWEST_LOST


def compare_with_predecessors(
    writer: BackupWriter,
    contents: Contents,
    looking_back: Callable[[], Predecessors],
    volumes: tuple[VolumeData, ...] = (),
) -> tuple[Loss, ...] | None:
    """Warn if a new backup has shrunk or has another cluster's name. Returns its losses."""
    try:
        earlier = looking_back()
    except StoreError as error:
        writer.warnings.append(f"It could not be compared with the backup before it. {error}")
        return None
    new = Summary(writer.name, writer.started, None, contents, bool(writer.recipients.public_keys))
    names = {digest: name for name, digest in writer.contents.namespace_digests.items()}
    compared = [*earlier, *_before_slow_loss(new, earlier)]
    writer.warnings += filter(None, [earlier.warning])
    writer.warnings += loss_warnings(new, new_losses(new, compared), names)
    return losses_to_record(new, compared)


def _before_slow_loss(new: Summary, earlier: Predecessors) -> list[Summary]:
    """The fullest recent backup, if it is this step of a decline that takes it over half."""
    if earlier.fullest is None:
        return []
    most, left = earlier.fullest.contents.objects, new.contents.objects
    is_known = any(
        _is_loss(most, each.contents.objects) or _is_loss(each.contents.objects, left)
        for each in earlier
    )
    return [earlier.fullest] if _is_loss(most, left) and not is_known else []


def new_losses(backup: Summary, earlier: Sequence[Summary]) -> list[Loss]:
    losses = []
    for each in earlier:
        if lost := backup.lacks_most_of(each.counts_comparable_with(backup)):
            largest = sorted(lost.items(), key=lambda item: -item[1])[:MOST_NAMESPACES]
            losses.append(
                Loss(
                    backup=each.name,
                    created=each.created,
                    found=backup.created,
                    counts=dict(largest),
                )
            )
    return losses


def losses_to_record(backup: Summary, earlier: Sequence[Summary]) -> tuple[Loss, ...]:
    """Its own losses, then its predecessor's recent ones, which must outlive that record."""
    losses = {}
    for each in earlier:
        for loss in each.losses or ():
            if each.encrypted != backup.encrypted:
                overall = {p: count for p, count in loss.counts.items() if p == OVERALL}
                loss = loss.model_copy(update={"counts": overall})
            if is_recent(loss, backup.created):
                losses[loss.created] = loss
    for loss in new_losses(backup, earlier):
        losses.setdefault(loss.created, loss)
    newest_first = sorted(losses.values(), key=lambda loss: loss.found, reverse=True)
    return tuple(newest_first[:_MOST_LOSSES])


def losses_of(newest_first: Sequence[Summary], present: datetime) -> list[tuple[Loss, ...]]:
    """The losses of each backup of a series: as recorded, or else found by comparing now."""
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
    """A warning for each loss that the backup has not made up.

    `names` has the namespaces for the digests that stand for them under encryption.
    """
    warnings = []
    for loss in losses:
        parts = []
        for place, before in backup.lacks_most_of(loss.counts).items():
            if place == OVERALL:
                where = "overall"
            elif backup.encrypted:
                where = f"in {(names or {}).get(place, 'one namespace')}"
            else:
                where = f"in {place}"
            parts.append(f"{before:,} down to {backup.count(place):,} {where}")
        if parts:
            warnings.append(
                f"The backup {backup.name!r} has lost most of the objects that {loss.backup!r} "
                f"has: {some_of(parts)}. See `kbackup diff {loss.backup} {backup.name}`."
            )
    return warnings
