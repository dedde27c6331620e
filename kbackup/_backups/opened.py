"""Opening a backup, and learning what is wrong with it."""

import logging
from dataclasses import dataclass, field
from datetime import datetime

from kbackup._archive.caveats import NO_CAVEATS, Caveats
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.log.coverage import why_it_ends
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.replay import State, not_continuous, objects_at
from kbackup._archive.objects import StoredObjects
from kbackup._archive.overview import Wanted
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Details, Record
from kbackup._archive.series import Earlier
from kbackup._archive.writer import BackupWriter
from kbackup._backups.latest import Latest, find_latest
from kbackup._backups.listing import caveats_of, info_of
from kbackup._backups.named import Named, find_named
from kbackup._backups.shrinkage.log import shrinking_warnings
from kbackup._backups.shrinkage.selection import why_too_little_data, why_too_small
from kbackup._base.errors import DamagedError, UsageError
from kbackup._base.times import Moment, timestamp
from kbackup._model.filters import Filters
from kbackup._model.results import Source, is_same_cluster
from kbackup._results.backup import BackupInfo
from kbackup.stores import Store

log = logging.getLogger("kbackup")


@dataclass(eq=False)
class OpenedBackup:
    """A backup that was found in a store, and how it came to be chosen."""

    info: BackupInfo
    _reader: BackupReader | None
    is_latest: bool = False
    """True if it was asked for as `latest`, so the caller may not know which backup it is."""
    _ambiguity: str = ""
    _earlier: tuple[Earlier, ...] | None = None
    """The backups to compare it with before a restore.

    None if the caller chose backup or moment.
    """
    _wanted: Wanted | None = None
    """What `latest` was chosen by."""
    _choice: Caveats = NO_CAVEATS
    _objects: StoredObjects | None = None
    _is_checked: bool = False
    _logged: set[str] = field(default_factory=set)

    @classmethod
    def find(
        cls, store: Store, name: str, at: datetime | None, wanted: Wanted, keyring: Keyring
    ) -> "OpenedBackup":
        """Open a backup by its name or as `latest`, and log any warnings about that choice."""
        found: Latest | Named
        if name == "latest":
            found = find_latest(store, wanted, keyring, at)
            if at and found.reader.record.contents:
                log.info("'latest' at %s is %s.", timestamp(at), found.reader.record.name)
                at = None
        else:
            found = find_named(store, name, wanted.cluster_name, at, keyring)
        opened = cls.of(found.reader, at)
        opened._ambiguity, opened._choice = found.ambiguity, Caveats(warnings=found.warnings)
        if isinstance(found, Latest):
            opened.is_latest, opened._earlier = True, None if at else found.earlier
            opened._wanted = wanted
        warnings = (opened._choice + Caveats(warnings=opened.info.warnings)).warnings
        opened.info = opened.info.model_copy(update={"warnings": warnings})
        opened.warn(*found.warnings)
        return opened

    @classmethod
    def of(cls, reader: BackupReader, at: datetime | None = None) -> "OpenedBackup":
        """Open a backup. Given a key, it also reads what only the index or a log's changes tell."""
        contents, objects = reader.record.contents, None
        record_tells_all = contents is not None and contents.details is not None
        if at or (reader.is_readable and not record_tells_all):
            objects = objects_at(reader, at)
        info = info_of(reader, objects)
        if not (reader.is_readable or info.complete or info.gaps):
            hidden = "It has gaps, which can be read only with its key or passphrase."
            info = info.model_copy(update={"warnings": (*info.warnings, hidden)})
        return cls(info, reader, _objects=objects)

    @classmethod
    def just_written(
        cls, writer: BackupWriter, record: Record, details: Details, keyring: Keyring
    ) -> "OpenedBackup":
        """Log a new backup's warnings, and open it with the details that would take a key."""
        warnings = writer.log_warnings(details, writer.contents.counts)
        reader = BackupReader(writer.store, record, keyring)
        known = {
            "gaps": details.gaps,
            "unpinned": details.unpinned,
            "warnings": warnings,
            "filters": details.filters,
            "volumes": tuple(each.public() for each in details.volumes or ()),
        }
        return cls(info_of(reader).model_copy(update=known), reader, _logged=set(warnings))

    def chosen_for(self, moment: datetime | None) -> tuple["OpenedBackup", datetime | None]:
        """Return the backup that a moment means, and the moment that is left to read in it.

        `latest` is chosen again for that time, unless it is a log that covers it.
        """
        if moment is None or self._wanted is None:
            return self, moment
        reader = self.reader
        if self.info.continuous and self.timeline().covers(moment):
            return self, moment
        return self.find(reader.store, "latest", moment, self._wanted, reader.keyring), None

    @property
    def reader(self) -> BackupReader:
        if self._reader is None:
            raise DamagedError(f"The backup {self.info.name!r} cannot be read: {self.info.damage}")
        return self._reader

    @property
    def is_readable(self) -> bool:
        return self._reader is not None and self._reader.is_readable

    def at(
        self, moment: datetime | None = None, salvage: bool = False, *, again: bool = False
    ) -> StoredObjects:
        """Read the objects with all their `gaps` and `warnings`, and log the warnings.

        A moment that needs a damaged part of a log is refused, unless it is to be salvaged.
        With `again`, a log is asked once more whether it has gone on since it was opened.
        """
        objects = objects_at(self.reader, moment) if moment else self._as_opened()
        if isinstance(objects, State) and not salvage:
            objects.damage.refuse()
        if moment or again or not self._is_checked:
            self.tell(objects, self._about_newest(objects) + caveats_of(self.reader, objects))
            self._is_checked |= not moment
        return objects

    def tell(self, objects: StoredObjects, caveats: Caveats) -> None:
        """Give objects of this backup their gaps and warnings, and log the warnings."""
        caveats = self._choice + caveats
        objects.gaps, objects.warnings = caveats.gaps, caveats.warnings
        self.warn(*caveats.warnings)

    def warn(self, *warnings: str) -> None:
        """Log each warning that has not been logged yet."""
        for warning in warnings:
            if warning not in self._logged:
                self._logged.add(warning)
                log.warning("%s", warning)

    def timeline(self) -> Timeline:
        """Read the log as it is now. Only a continuous backup has one."""
        if self.reader.record.contents:
            raise not_continuous(self.reader)
        self.reader.unlock()  # A passphrase that is asked for also checks the log's signatures.
        return Timeline(self.reader)

    def refuse_if_doubtful(
        self, *filters: Filters, moment: Moment | None = None, volume_data: bool = True
    ) -> None:
        """Refuse to restore it if another backup may be meant, as when `latest` has shrunk.

        The restore takes what passes all `filters`. `moment` is its `at` or `deleted_since`.
        """
        if self._ambiguity:
            raise UsageError(self._ambiguity)
        if self._earlier is None or moment is not None:
            return
        narrowing = [each for each in filters if each != Filters()]
        for why in (why_too_small, why_too_little_data) if volume_data else (why_too_small,):
            if reason := why(self._as_opened(), self.info.created, self._earlier, narrowing):
                raise UsageError(reason)

    def about_other_cluster(self, target: Source) -> tuple[str, ...]:
        """Warn if `latest` turned out to be a backup of another cluster than the one at hand."""
        source = self.info.source
        if not (self.is_latest and source.server) or is_same_cluster(source, target):
            return ()
        return (
            f"'latest' is {self.info.name}, which was taken from {source.name} ({source.server}), "
            f"and not from this cluster, {target.name} ({target.server}).",
        )

    def _as_opened(self) -> StoredObjects:
        if self._objects is None:
            self._objects = objects_at(self.reader)
        return self._objects

    def _about_newest(self, objects: StoredObjects) -> Caveats:
        """Warn if the newest state of a log has just lost many objects, or is no longer newest."""
        if not isinstance(objects, State) or objects.moment:
            return NO_CAVEATS
        warnings = shrinking_warnings(objects.timeline) if self.is_latest else ()
        if why_it_ends(objects.timeline) and self.reader.where_whole:  # Its end may be deleted.
            warnings += (self.reader.where_whole.strip(),)
        opened, tail = objects.timeline.tail, Timeline(self.reader).tail
        is_quiet = not tail.changes and tail.last_changes is not None
        last_changes = tail.last_changes if is_quiet else tail.number
        if max(last_changes or 0, tail.base_number) > opened.number:
            warnings += (
                f"This is the state at {timestamp(opened.end, precise=True)}, when the backup was "
                "opened. More has been recorded since.",
            )
        return Caveats(warnings=warnings)
