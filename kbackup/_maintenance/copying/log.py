"""Copying the log of a continuous backup, or what has been added to it since an earlier copy."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kbackup._archive.blobs import (
    MAX_CHUNK_BYTES,
    PARALLEL_TRANSFERS,
    create_key,
    put_packed,
    read_key,
)
from kbackup._archive.contents import ContentsWriter
from kbackup._archive.encryption import Recipients
from kbackup._archive.envelope import digest, seal
from kbackup._archive.keys.signers import Signer
from kbackup._archive.log.format import Base, Segment, mark_name, record_name, unique_stem
from kbackup._archive.log.reader import Timeline
from kbackup._archive.objects import read_objects
from kbackup._backups.part import part_of
from kbackup._base.errors import DamagedError
from kbackup._base.threads import map_each, run_each
from kbackup._maintenance.copying.files import copy_blob, read_back, write_anew
from kbackup._model.filters import Filters
from kbackup._model.progress import Meter
from kbackup.stores import KeyMissingError, Store


@dataclass
class LogCopier:
    """Copies a log's segments below one prefix of another store. Damage is copied as damage."""

    timeline: Timeline
    to: Store
    prefix: str
    meter: Meter
    is_rewritten: bool = False
    """Whether the records are written anew, for the `recipients` and by the `signer`."""
    recipients: Recipients | None = None
    signer: Signer | None = None
    signed_prefix: str = ""

    def copy(self, earlier: Timeline | None = None) -> list[str]:
        """Copy every segment, or those after an earlier copy's last. Returns the damage found."""
        timeline = self.timeline
        segments, self._problems = timeline.sound_segments()
        if not segments:
            raise DamagedError(self._problems[0])
        first = earlier.last + 1 if earlier else timeline.first
        if earlier is None:
            create_key(self.to, self.prefix + mark_name(first, timeline.first_base), b"")
        wanted = [each for each in segments if each.number >= first]
        self.meter.total = (self.meter.total or 0) + len(wanted)
        if earlier:  # What is wrong before that is not in the copy.
            self._problems = timeline.known_damage(since=first)
        copies = map_each(self._with_files, wanted, PARALLEL_TRANSFERS)
        records = self._sealed(copies, earlier)
        for number in set(range(first, timeline.last + 1)) - records.keys():
            records |= self._damaged(number)

        def put(number: int) -> None:
            create_key(self.to, self.prefix + record_name(number), records[number])

        # A log that is already committed must have no holes after an interruption.
        run_each(put, sorted(records), 1 if earlier else PARALLEL_TRANSFERS)
        return self._problems

    def _with_files(self, segment: Segment) -> Segment:
        """Store a segment's files, and return its record as the copy has it."""
        reader, changes = self.timeline.reader, dict[str, Any]()
        if self.recipients is None:
            for blob in segment.blobs:
                with self._noting_damage():
                    copy_blob(reader, self.to, self.prefix, blob)
            self.meter.advance()
            return segment
        if base := segment.base:
            # If it is damaged, the copy names its files and lacks them, and tells nothing more.
            hidden = base.contents.model_copy(update={"details": None, "namespace_counts": None})
            changes["base"] = base.model_copy(update={"contents": hidden})
            with self._noting_damage():
                changes["base"] = self._base_anew(base, self.recipients)
        if segment.changes:
            with self._noting_damage():
                stem, lines = unique_stem("changes", segment.number), reader.read(segment.changes)
                changes["changes"] = put_packed(self.to, self.prefix, stem, lines, self.recipients)
                read_back(self.to, self.prefix, [changes["changes"]])
        self.meter.advance()
        # These name namespaces, and only a watcher that resumes needs them.
        return segment.model_copy(update=changes | {"cursors": {}, "namespace_mark": None})

    def _base_anew(self, base: Base, recipients: Recipients) -> Base:
        objects = read_objects(self.timeline.reader, base.contents)
        folder = unique_stem("bases", base.replay_from) + "/"
        writer = ContentsWriter(self.to, self.prefix, recipients, folder)
        whole, is_one_moment = part_of(objects, Filters()), base.contents.point_in_time
        contents = write_anew(objects, whole, writer, is_one_moment, Meter(None, "copy"))
        read_back(self.to, self.prefix, contents.blobs)
        return Base(contents=contents, replay_from=base.replay_from)

    def _sealed(self, segments: list[Segment], earlier: Timeline | None) -> dict[int, bytes]:
        """Encode the records. New ones are chained and measured as a watcher would."""
        timeline = self.timeline
        if not self.is_rewritten:
            blobs = [timeline.record_blob(each.number) for each in segments]
            fetched = map_each(timeline.reader.fetch, blobs, PARALLEL_TRANSFERS)
            return {each.number: data for each, data in zip(segments, fetched, strict=True)}
        digests = {earlier.last: earlier.record_blob(earlier.last).sha256} if earlier else {}
        records, size = {}, earlier.tail.size if earlier else 0
        for segment in segments:
            size = (0 if segment.base else size) + sum(blob.size for blob in segment.blobs)
            chained = {"size": size, "previous": digests.get(segment.number - 1, "")}
            key = self.signed_prefix + record_name(segment.number)
            records[segment.number] = seal(segment.model_copy(update=chained), self.signer, key)
            digests[segment.number] = digest(records[segment.number])
        return records

    def _damaged(self, number: int) -> dict[int, bytes]:
        """Return a damaged record, which shows that the log went on. Its changes may be saved."""
        reader = self.timeline.reader
        if self.is_rewritten or self.timeline.is_checked:
            return {number: b"damaged"}
        with contextlib.suppress(KeyMissingError, DamagedError):
            for name in self.timeline.changes_files.get(number, ()):
                data = read_key(reader.store, reader.record.prefix + name, MAX_CHUNK_BYTES)
                create_key(self.to, self.prefix + name, data)
        with contextlib.suppress(KeyMissingError, DamagedError):
            key = reader.record.prefix + record_name(number)
            return {number: read_key(reader.store, key, MAX_CHUNK_BYTES)}
        return {}

    @contextlib.contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except DamagedError as error:
            self._problems.append(str(error))
