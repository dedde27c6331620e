"""Reading a continuous backup's log: its records, and the stretches of time that they cover."""

import bisect
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import cached_property

from kbackup._archive.blobs import (
    MAX_CHUNK_BYTES,
    MAX_RECORD_BYTES,
    first_missing,
    read_key,
    sizes_below,
)
from kbackup._archive.commits import PARALLEL_RECORD_READS
from kbackup._archive.envelope import digest, unseal
from kbackup._archive.log.format import (
    RANGES_KEPT,
    Base,
    Range,
    RecordedChange,
    Segment,
    decode_changes,
    record_name,
)
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Blob
from kbackup._archive.signatures import judge_signature
from kbackup._base.errors import DamagedError
from kbackup._base.threads import map_each
from kbackup.stores import KeyMissingError, StoredKey

_RECORD = re.compile(r"log/([0-9]{12})\.json")
_CHANGES = re.compile(r"changes/([0-9]{12})-[0-9a-f]{16}\.jsonl\.zst(?:\.age)?")
_PRUNED = re.compile(r"pruned/([0-9]{12})-([0-9]{12})")

EARLIEST = datetime.min.replace(tzinfo=UTC)
LATEST = datetime.max.replace(tzinfo=UTC)

Recorded = tuple[RecordedChange, Blob]
OnDamage = Callable[[int, DamagedError], None]
"""A callback that gets the number of a segment whose changes are lost, and the error."""


class Timeline:
    """Reads a log as it stood when this was made: its records, bases, changes and coverage.

    Only `segment`, `record_blob` and `base` insist on one record. The rest pass over damaged ones.
    """

    def __init__(self, reader: BackupReader) -> None:
        self.reader = reader
        self.is_checked = not (reader.keyring.allow_unsigned or reader.verdict.problem)
        """Whether a record that is not trusted counts as damaged."""
        self._read: dict[int, tuple[Segment, Blob]] = {}
        self._damage: dict[int, str] = {}
        self._stored = {int(m[1]): each.modified for m, each in self._listed("log/", _RECORD)}
        self._numbers = sorted(self._stored)
        marks = [(int(m[1]), int(m[2])) for m, _ in self._listed("pruned/", _PRUNED)]
        newest_first = sorted(marks, reverse=True)
        self.first, self.first_base = next(filter(self._is_true_mark, newest_first), (1, 1))
        """The first segment and the first base that prune has left."""
        self.last = self._last_number()
        self._numbers = [number for number in self._numbers if self.first <= number <= self.last]
        self._damage = {n: why for n, why in self._damage.items() if self.first <= n <= self.last}

    def _listed(
        self, folder: str, pattern: re.Pattern[str]
    ) -> Iterator[tuple[re.Match[str], StoredKey]]:
        prefix = self.reader.record.prefix
        for each in self.reader.store.list(prefix + folder):
            if found := pattern.fullmatch(each.key.removeprefix(prefix)):
                yield found, each

    def _is_true_mark(self, mark: tuple[int, int]) -> bool:
        """Return whether a mark of pruning fits the log. Marks are not signed."""
        if not self.is_checked:
            return True
        first, first_base = mark
        segment = self.sound(first_base)
        is_its_start = bool(segment and segment.base and segment.base.replay_from == first)
        return is_its_start and not (first - 1 in self._stored and self.sound(first - 1))

    def _last_number(self) -> int:
        """Return the last record's number. A stray one far past a signed log is none of its."""
        last = max(self._numbers, default=0)
        if self.is_checked:
            tail = self.sound_until(last)
            last = tail.number if tail else self.first - 1
            while last + 1 in self._stored:
                last += 1
        return last

    def segment(self, number: int) -> Segment:
        if number in self._damage:
            raise DamagedError(self._damage[number])
        if number not in self._read:
            try:
                self._read[number] = self._read_record(number)
            except DamagedError as error:
                self._damage[number] = str(error)
                raise
        return self._read[number][0]

    def _read_record(self, number: int) -> tuple[Segment, Blob]:
        key = self.reader.record.prefix + record_name(number)
        try:
            data = read_key(self.reader.store, key, MAX_RECORD_BYTES)
        except KeyMissingError:
            raise DamagedError(f"Segment {number} ({key}) is missing.") from None
        segment = unseal(data, Segment, key)
        if segment.number != number or not 0 < segment.base_number <= number:
            raise DamagedError(f"{key} does not belong at number {number}.")
        if self.is_checked:
            self._check_signature(segment, key)
        return segment, Blob(name=record_name(number), size=len(data), sha256=digest(data))

    def _check_signature(self, segment: Segment, key: str) -> None:
        reader, record = self.reader, self.reader.record
        if segment.signature:
            segment.signature.stored = self._stored.get(segment.number)
        signed_as = record.signed_prefix + record_name(segment.number)
        verdict = judge_signature(
            reader.store, reader.keyring, segment.signature, record.cluster_name or "", signed_as
        )
        if verdict.problem:
            raise DamagedError(f"{key} is not trusted: {verdict.problem}.")

    def sound(self, number: int) -> Segment | None:
        try:
            return self.segment(number)
        except DamagedError:
            return None

    def sound_from(self, number: int) -> Segment | None:
        """Return the first sound record with this number or a higher one."""
        positions = range(bisect.bisect_left(self._numbers, number), len(self._numbers))
        return next(filter(None, (self.sound(self._numbers[at]) for at in positions)), None)

    def sound_until(self, number: int) -> Segment | None:
        """Return the last sound record with this number or a lower one."""
        positions = reversed(range(bisect.bisect_right(self._numbers, number)))
        return next(filter(None, (self.sound(self._numbers[at]) for at in positions)), None)

    def known_damage(self, since: int = 0) -> list[str]:
        """Return the damage found in the records read so far.

        `sound_segments` reads all records.
        """
        return [self._damage[number] for number in sorted(self._damage) if number >= since]

    def record_blob(self, number: int) -> Blob:
        """Return a segment's record, as a file."""
        self.segment(number)
        return self._read[number][1]

    @property
    def tail(self) -> Segment:
        """The last sound record."""
        try:
            return self.sound_until(self.last) or self.segment(max(self.last, self.first))
        except DamagedError as error:
            raise DamagedError(f"{error}{self.reader.where_whole}") from None

    def base(self, number: int) -> Base:
        base = self.segment(number).base
        if base is None:
            raise DamagedError(f"Segment {number} should hold a base, but does not.")
        return base

    def base_numbers(self, until: int) -> Iterator[int]:
        """Yield the numbers of the known bases up to `until`, damaged or not, newest first."""
        while (segment := self.sound_until(until)) and segment.base_number >= self.first_base:
            yield segment.base_number
            until = segment.base_number - 1

    def bases(self) -> Iterator[Segment]:
        """Yield the sound records that hold a base, newest first."""
        found = map(self.sound, self.base_numbers(self.last))
        return (segment for segment in found if segment and segment.base)

    def time_of(self, number: int) -> tuple[datetime, datetime]:
        """Return the times between which a segment lies, as far as the sound records tell."""
        before, after = self.sound_until(number - 1), self.sound_from(number)
        return before.end if before else EARLIEST, after.end if after else LATEST

    @cached_property
    def start(self) -> datetime:
        """When the first base that prune has left was stored."""
        if first := self.sound(self.first_base):
            return first.end
        return max(self.time_of(self.first_base)[0], self.reader.record.created)

    @cached_property
    def coverage(self) -> tuple[Range, ...]:
        """The latest covered stretches that have a base."""
        if self.sound(self.first_base):
            earliest = self.start
        else:
            earliest = min((base.end for base in self.bases()), default=LATEST)
        return tuple(
            (max(start, earliest), end) for start, end in self.tail.covered if end >= earliest
        )

    def stretches(self, since: datetime) -> list[Range]:
        """Return every covered stretch that reaches this moment or a later one, oldest first."""
        segment = self.tail
        ends = dict(segment.covered)
        # A record lists only the latest stretches. Earlier ones are in the record that began the
        # oldest of them.
        while len(segment.covered) >= RANGES_KEPT and segment.covered[0][0] > since:
            earlier = self.sound_from(self.number_at(segment.covered[0][0]))
            if earlier is None or earlier.number >= segment.number:
                break
            segment, ends = earlier, dict(earlier.covered) | ends
        return [(start, end) for start, end in sorted(ends.items()) if end >= since]

    def number_at(self, moment: datetime) -> int:
        """Return the number of the first segment that may hold the moment.

        If there is none, the number is past the last sound segment.
        """

        def end_of(number: int) -> datetime:
            segment = self.sound_from(number)
            return segment.end if segment else LATEST

        return self.first + bisect.bisect_left(range(self.first, self.last + 1), moment, key=end_of)

    def covers(self, start: datetime, end: datetime | None = None) -> bool:
        """Return whether one covered stretch holds this moment, or all of this span."""
        segment = self.sound_from(self.number_at(end or start))
        if segment is None or start < self.start:
            return False
        if any(a <= start and (end or start) <= b for a, b in segment.covered):
            return True
        # A later record may know that a stretch went on for longer than this one could say.
        return any(a <= start and (end or start) <= b for a, b in self.stretches(start))

    def changes(
        self, numbers: Iterable[int], on_damage: OnDamage | None = None
    ) -> Iterator[Recorded]:
        """Yield the changes in order. With `on_damage`, report damaged segments and go on."""

        def read(number: int) -> tuple[list[Recorded], DamagedError | None]:
            try:
                return self._changes_in(self.segment(number).changes), None
            except DamagedError as error:
                if self._had_no_changes(number):
                    return [], None
                salvaged = self._unchecked_changes(number) if on_damage else []
                return salvaged, error

        remaining = iter(numbers)
        while batch := list(itertools.islice(remaining, 4 * PARALLEL_RECORD_READS)):
            results = map_each(read, batch, PARALLEL_RECORD_READS // 2)
            for number, (found, error) in zip(batch, results, strict=True):
                if error and on_damage:
                    on_damage(number, error)
                elif error:
                    raise error
                yield from found

    def _changes_in(self, blob: Blob | None) -> list[Recorded]:
        return [(c, blob) for c in decode_changes(self.reader.read(blob), blob)] if blob else []

    def _had_no_changes(self, number: int) -> bool:
        """Return whether the sound records around a damaged one show that it had no changes."""
        before, after = self.sound_until(number), self.sound_from(number)
        if after is None or after.number == number:
            return False
        if after.last_changes is not None:
            return after.last_changes < number
        # The first logs in format 1 have no `last_changes`, so their sizes must tell.
        if before is None or before.base_number != after.base_number:
            return False
        return after.size == before.size + (after.changes.size if after.changes else 0)

    def _unchecked_changes(self, number: int) -> list[Recorded]:
        """Return a damaged record's changes, if their file exists and passes zstd's checksum."""
        names = self.changes_files.get(number, [])
        # In a signed log, nothing would vouch for that file.
        if self.is_checked or self.sound(number) or len(names) != 1:
            return []
        try:
            data = read_key(
                self.reader.store, self.reader.record.prefix + names[0], MAX_CHUNK_BYTES
            )
            return self._changes_in(Blob(name=names[0], size=len(data), sha256=digest(data)))
        except (DamagedError, KeyMissingError):
            return []

    @cached_property
    def changes_files(self) -> dict[int, list[str]]:
        """The names of the files of changes in the store, by segment."""
        names: dict[int, list[str]] = {}
        for found, _ in self._listed("changes/", _CHANGES):
            names.setdefault(int(found[1]), []).append(found[0])
        return names

    def missing_file(self) -> str:
        """Name what the latest state needs and the store lacks, or return "".

        It goes by a listing, since a log can have thousands of records after its last base.
        """
        tail, prefix = self.tail, self.reader.record.prefix
        sizes = sizes_below(self.reader.store, prefix)
        blobs = (*self.reader.record.blobs, *self.base(tail.base_number).contents.blobs)
        if lost := first_missing(prefix, blobs, sizes):
            return lost
        # A record's size is that of its base and of all the changes since.
        expected = tail.size - self.segment(tail.base_number).size
        for found in filter(None, map(_CHANGES.fullmatch, sizes)):
            if tail.base_number < (number := int(found[1])) <= tail.number:
                if record_name(number) not in sizes:
                    return prefix + record_name(number)
                expected -= sizes[found[0]]
        return f"some of {prefix}changes/" if expected > 0 else ""

    def sound_segments(self) -> tuple[list[Segment], list[str]]:
        """Return every readable record, and a list of the log's problems."""
        numbers = range(self.first, max(self.last, self.first_base) + 1)
        segments = list(filter(None, map_each(self.sound, numbers, PARALLEL_RECORD_READS)))
        problems = self.known_damage()
        problems += [
            f"Segment {later.number} does not follow from the one before it."
            for earlier, later in itertools.pairwise(segments)
            if later.number == earlier.number + 1
            and later.previous != self.record_blob(earlier.number).sha256
        ]
        return segments, problems
