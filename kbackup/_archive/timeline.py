"""Reading a continuous backup: which moments it covers, and its objects at one of them."""

import bisect
import itertools
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cached_property

from kbackup._archive.blobs import MAX_RECORD_BYTES, read_key
from kbackup._archive.commits import PARALLEL_RECORD_READS
from kbackup._archive.files import Files
from kbackup._archive.records import Blob, digest, unseal
from kbackup._archive.segments import (
    Base,
    Range,
    RecordedChange,
    Segment,
    decode_changes,
    record_name,
)
from kbackup._archive.snapshot import Snapshot
from kbackup._model.errors import DamagedError, NotFoundError
from kbackup._model.parallel import map_each
from kbackup._model.times import timestamp
from kbackup._model.wording import some_of
from kbackup.stores import KeyMissingError

_RECORD = re.compile(r"log/([0-9]{12})\.json")
_PRUNED = re.compile(r"pruned/([0-9]{12})-([0-9]{12})")


class Timeline:
    """The log as it stood when this was made."""

    def __init__(self, files: Files) -> None:
        self.files = files
        numbers = [int(found[1]) for found in self._listed("log/", _RECORD)]
        marks = [(int(found[1]), int(found[2])) for found in self._listed("pruned/", _PRUNED)]
        self.first, self.first_base = max(marks, default=(1, 1))
        """Prune has dropped what lies before."""
        self.last = max(numbers, default=0)
        self._read: dict[int, tuple[Segment, Blob]] = {}

    def _listed(self, folder: str, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
        prefix = self.files.record.prefix
        keys = (each.key.removeprefix(prefix) for each in self.files.store.list(prefix + folder))
        return filter(None, map(pattern.fullmatch, keys))

    def segment(self, number: int) -> Segment:
        if number not in self._read:
            key = self.files.record.prefix + record_name(number)
            try:
                data = read_key(self.files.store, key, MAX_RECORD_BYTES)
            except KeyMissingError:
                raise DamagedError(f"Segment {number} ({key}) is missing.") from None
            segment = unseal(data, Segment, key)
            if segment.number != number or not 0 < segment.base_number <= number:
                raise DamagedError(f"{key} does not belong at number {number}.")
            self._read[number] = (
                segment,
                Blob(name=record_name(number), size=len(data), sha256=digest(data)),
            )
        return self._read[number][0]

    def as_blob(self, number: int) -> Blob:
        """A segment's record, as a file."""
        self.segment(number)
        return self._read[number][1]

    @property
    def tail(self) -> Segment:
        return self.segment(max(self.last, 1))

    def base(self, number: int) -> Base:
        base = self.segment(number).base
        if base is None:
            raise DamagedError(f"Segment {number} should hold a base, but does not.")
        return base

    def bases(self) -> Iterator[Segment]:
        """Newest first."""
        number = self.tail.base_number
        while number >= self.first_base:
            yield self.segment(number)
            number = self.segment(number - 1).base_number if number > self.first_base else 0

    @cached_property
    def coverage(self) -> tuple[Range, ...]:
        earliest = self.segment(self.first_base).end
        return tuple(
            (max(start, earliest), end) for start, end in self.tail.covered if end >= earliest
        )

    def number_at(self, moment: datetime) -> int:
        """The segment in whose time the moment lies; one past the last if there is none."""
        numbers = range(self.first, self.last + 1)
        return self.first + bisect.bisect_left(numbers, moment, key=lambda n: self.segment(n).end)

    def snapshot(self, moment: datetime | None = None) -> Snapshot:
        """Without a moment, the latest durable state."""
        if moment is not None and not self.covers(moment):
            ranges = (
                f"{timestamp(a, precise=True)} to {timestamp(b, precise=True)}"
                for a, b in reversed(self.coverage)
            )
            raise NotFoundError(
                f"The backup {self.files.record.name!r} does not cover "
                f"{timestamp(moment, precise=True)}. "
                f"It covers: {some_of(ranges, 10) or 'only its latest state'}."
            )
        return self.last_known(moment)

    def covers(self, moment: datetime) -> bool:
        number = self.number_at(moment)
        if number > self.last or moment < self.segment(self.first_base).end:
            return False
        # The next segment may know that a stretch went on for longer than this one could say.
        stretches = (
            each
            for n in {number, min(number + 1, self.last), self.last}
            for each in self.segment(n).covered
        )
        return any(start <= moment <= end for start, end in stretches)

    def last_known(self, moment: datetime | None) -> Snapshot:
        """What had been recorded by then, whether or not the moment is covered."""
        last = (
            self.last
            if moment is None
            else max(min(self.number_at(moment), self.last), self.first_base)
        )
        segment = self.segment(last) if last else self.tail
        too_new = moment and segment.base and moment < segment.end and last > self.first_base
        base = self.base(self.segment(last - 1).base_number if too_new else segment.base_number)
        snapshot = Snapshot(self.files, base.contents)
        for change, blob in self.changes(range(base.replay_from, last + 1)):
            if moment is None or change.time <= moment:
                snapshot.change(change.entry, None if change.removes else blob)
        return snapshot

    def changes(self, numbers: Iterable[int]) -> Iterator[tuple[RecordedChange, Blob]]:
        def read(number: int) -> list[tuple[RecordedChange, Blob]]:
            blob = self.segment(number).changes
            return [(c, blob) for c in decode_changes(self.files.read(blob), blob)] if blob else []

        remaining = iter(numbers)
        while batch := list(itertools.islice(remaining, 4 * PARALLEL_RECORD_READS)):
            for of_one_segment in map_each(read, batch, PARALLEL_RECORD_READS // 2):
                yield from of_one_segment

    def sound_segments(self) -> tuple[list[Segment], list[str]]:
        """Every record that can be read, and what is wrong with the log."""

        def read(number: int) -> Segment | str:
            try:
                return self.segment(number)
            except DamagedError as error:
                return str(error)

        found = map_each(
            read, range(self.first, max(self.last, self.first_base) + 1), PARALLEL_RECORD_READS
        )
        segments = [each for each in found if isinstance(each, Segment)]
        problems = [each for each in found if isinstance(each, str)]
        problems += [
            f"Segment {later.number} does not follow from the one before it."
            for earlier, later in itertools.pairwise(segments)
            if later.number == earlier.number + 1
            and later.previous != self.as_blob(earlier.number).sha256
        ]
        return segments, problems
