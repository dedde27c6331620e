"""Reading the records of drills, and telling what they prove of a backup or a series."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from kbackup._archive import layout
from kbackup._archive.blobs import MAX_RECORD_BYTES, read_key
from kbackup._archive.drills import (
    DrillKey,
    DrillRecord,
    drills_prefix,
    list_drills,
    places_of,
    plain_scope,
    read_drill,
)
from kbackup._archive.envelope import NewerFormatError, digest, unseal
from kbackup._archive.hints import Brief
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.overview import Overview
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Record
from kbackup._archive.series import series_key
from kbackup._archive.signatures import is_known_as_signed, judge_signature
from kbackup._archive.versions import deleted_keys
from kbackup._base.errors import DamagedError, NotFoundError, StoreError
from kbackup._base.threads import map_each
from kbackup._base.times import now, timestamp
from kbackup._results.recorded_drill import RecordedDrill
from kbackup.stores import KeyMissingError, Store

# A flood of records that do not count must not make `status` slow. It then finds no pass.
_MOST_DOUBTFUL = 16
_AT_ONCE = 8
_OTHER_CLUSTER = "it was a drill of another cluster"


def commit_digest(store: Store, name: str) -> str:
    return digest(_commit_bytes(store, name))


def digest_of(reader: BackupReader) -> str:
    """Return the digest of an open backup. Raises NotFoundError if it is gone or replaced."""
    name = reader.record.name
    data = _commit_bytes(reader.store, name)
    if unseal(data, Record, layout.commit_key(name)).attempt != reader.record.attempt:
        raise NotFoundError(f"The backup {name!r} was replaced since it was opened. Open it again.")
    return digest(data)


def _commit_bytes(store: Store, name: str) -> bytes:
    try:
        return read_key(store, layout.commit_key(name), MAX_RECORD_BYTES)
    except KeyMissingError:
        raise NotFoundError(f"The backup {name!r} was deleted from {store.url}.") from None


def prefixes_of(backups: Iterable[Brief]) -> set[str]:
    """Return where the drills of these backups' series are."""
    return {drills_prefix(each.series, each.cluster_name, each.continuous) for each in backups}


class DrillReader:
    """Reads records, and says why each may not be believed.

    `is_signed` tells whether the backups that they are about have signatures.
    """

    def __init__(self, store: Store, keyring: Keyring, present: datetime, is_signed: bool) -> None:
        self._store, self._present = store, present
        self._is_checked = is_known_as_signed(store, keyring) and not keyring.allow_unsigned
        self._needs_signature = is_signed and not keyring.allow_unsigned
        # A signed drill of an unsigned backup must not make the caller refuse unsigned backups.
        self._keyring = copy.copy(keyring)
        self._keyring.signed_stores = set()

    def read(self, listed: DrillKey) -> tuple[RecordedDrill, DrillRecord | None]:
        """Describe a drill. Its record is returned too, if it is sound and not distrusted."""
        known = RecordedDrill(
            record=listed.key,
            date=listed.when(self._present),
            passed=listed.passed,
            live=listed.live,
            scope=plain_scope(listed.scope),
        )
        try:
            record = read_drill(self._store, listed)
        except (DamagedError, NewerFormatError, StoreError) as error:
            return _doubted(known, f"it cannot be read: {str(error).rstrip('.')}"), None
        signature = record.signature
        problem, is_refused = self._judge(record)
        told = ("backup", "digest", "problems", "exercised", "never_tried", "not_exercised")
        facts = {name: getattr(record, name) for name in (*told, "time_to_recover", "data_age")}
        facts["checked"] = record.checked
        facts["signed_by"] = str(signature.claim) if signature else None
        facts["trusted"] = not problem if is_refused or not problem else None
        drill = known.model_copy(update=facts)
        if is_refused:
            return _doubted(drill, problem), None
        if listed.is_misdated(self._present):
            drill = _doubted(drill, f"it is dated in the future, {timestamp(listed.date)}")
        if record.store not in places_of(self._store):
            drill = _doubted(drill, f"it was a drill of another store, {record.store}")
        return drill, record

    def why_refused(self, record: DrillRecord) -> str:
        """Return why a record's signature is refused, or "" if it is not."""
        problem, is_refused = self._judge(record)
        return problem if is_refused else ""

    def _judge(self, record: DrillRecord) -> tuple[str, bool]:
        """Return what is wrong with a record's signature, and whether it is refused for that."""
        signature, cluster = record.signature, record.cluster_name or ""
        problem = judge_signature(self._store, self._keyring, signature, cluster).problem
        is_required = self._is_checked or (self._needs_signature and not signature)
        return problem, bool(problem) and is_required


def _doubted(drill: RecordedDrill, why: str) -> RecordedDrill:
    return drill.model_copy(update={"doubt": why})


def drills_of_backup(reader: BackupReader, most: int) -> list[RecordedDrill]:
    """Return the latest drills of this very backup, newest first."""
    store, record, present = reader.store, reader.record, now()
    prefix = drills_prefix(series_key(record), record.cluster_name, record.contents is None)
    if not (keys := list_drills(store, prefix)):
        return []
    own = digest_of(reader)
    keys = _newest_first((each for each in keys if own.startswith(each.digest)), present)
    drills = DrillReader(store, reader.keyring, present, bool(record.signature))

    def read(listed: DrillKey) -> RecordedDrill:
        drill, stored = drills.read(listed)
        if stored and stored.digest != own:
            return _doubted(drill, "it is the record of another backup")
        return drill

    return list(map_each(read, keys[:most], _AT_ONCE))


def _newest_first(keys: Iterable[DrillKey], present: datetime) -> list[DrillKey]:
    return sorted(keys, key=lambda each: each.when(present), reverse=True)


@dataclass
class Evidence:
    """What the drills of a series prove."""

    passed: RecordedDrill | None = None
    """The last drill that passed, and stands for the series."""
    failed: RecordedDrill | None = None
    """The last drill that failed, unless a later pass of its kind has covered the same."""
    warnings: list[str] = field(default_factory=list)


class SeriesDrills:
    """Judges one cluster's series by the keys of its drills, and reads the few that decide."""

    def __init__(self, overview: Overview, keyring: Keyring, backups: Sequence[Brief]) -> None:
        self._overview, self._backups = overview, backups
        is_signed = bool(backups[0].signed_since)
        self._reader = DrillReader(overview.store, keyring, overview.present, is_signed)
        self._found = Evidence()
        self._passes: dict[DrillKey, RecordedDrill] = {}

    def evidence(self, memory: timedelta) -> Evidence:
        """Find the last pass and failure. A failure that precedes that pass counts for `memory`."""
        present, found = self._overview.present, self._found
        prefixes = prefixes_of(self._backups)
        try:
            keys = _newest_first((k for p in prefixes for k in self._keys(p)), present)
        except StoreError as error:
            return Evidence(warnings=[f"Its drills cannot be listed. {error}"])
        found.passed = self._first_pass(each for each in keys if each.scope == "whole")
        since = min(found.passed.date, present - memory) if found.passed else None
        for at, each in enumerate(keys):
            if found.failed or (since and each.when(present) < since):
                break
            failed = None if each.passed else self._failure(each)
            if failed and not self._first_pass(_covering(each, keys[:at]), instead_of=failed):
                found.failed = failed
        if keys and keys[0].passed and keys[0].scope != "whole":
            what = self._reader.read(keys[0])[0].about_scope
            found.warnings.append(f"Its last drill does not stand for the series: it was {what}.")
        return found

    def _keys(self, prefix: str) -> list[DrillKey]:
        """List the drills, with the failures that someone has deleted from a locked bucket."""
        store = self._overview.store
        deleted = filter(None, map(DrillKey.of, deleted_keys(store, prefix)))
        return [*list_drills(store, prefix), *(each for each in deleted if not each.passed)]

    def _first_pass(
        self, keys: Iterable[DrillKey], instead_of: RecordedDrill | None = None
    ) -> RecordedDrill | None:
        for listed in (each for each in keys if each.passed):
            if listed not in self._passes:
                if sum(bool(each.doubt) for each in self._passes.values()) >= _MOST_DOUBTFUL:
                    return None
                self._passes[listed] = self._read_pass(listed)
            drill = self._passes[listed]
            if not (drill.doubt or (instead_of and _proves_less(drill, instead_of))):
                return drill
        return None

    def _read_pass(self, listed: DrillKey) -> RecordedDrill:
        drill, record = self._reader.read(listed)
        if record and not drill.doubt:
            is_own = self._is_own(record)
            drill = _doubted(drill, self._other_backup(record) if is_own else _OTHER_CLUSTER)
        if drill.doubt and not self._found.warnings:
            self._found.warnings.append(
                f"The drill of {timestamp(drill.date)} does not count: {drill.doubt}."
            )
        return drill

    def _failure(self, listed: DrillKey) -> RecordedDrill | None:
        """Describe a failure. One that is damaged or forged counts, or harming it would hide it."""
        drill, record = self._reader.read(listed)
        return None if record and not self._is_own(record) else drill

    def _is_own(self, record: DrillRecord) -> bool:
        """Return whether it is of this cluster. Those behind one gateway can share a series."""
        return any(record.cluster_id == each.cluster_id for each in self._backups)

    def _other_backup(self, record: DrillRecord) -> str:
        """Object if the backup that had that name at the time is not the one that was drilled.

        A backup that was pruned since is no objection, even if a later one has taken its name.
        """
        try:
            data = _commit_bytes(self._overview.store, record.backup)
            named = unseal(data, Record, layout.commit_key(record.backup))
        except NotFoundError:
            return ""
        except (StoreError, DamagedError, NewerFormatError) as error:
            return f"its backup cannot be read: {str(error).rstrip('.')}"
        if digest(data) == record.digest or named.created > record.date:
            return ""
        return f"{named.name} is not the backup that was drilled"


def _proves_less(drill: RecordedDrill, other: RecordedDrill) -> bool:
    """Return whether a drill lacks the other's check, or restored an earlier backup or moment."""
    if other.checked and not drill.checked:
        return True
    if drill.data_age is None or other.data_age is None:
        return False
    later_by = (drill.date - other.date).total_seconds()
    return round(drill.data_age - other.data_age - later_by, 3) > 0


def _covering(failed: DrillKey, later: Iterable[DrillKey]) -> Iterable[DrillKey]:
    """Return the drills that tried what the failed one did. A sandbox covers no live drill."""
    return (e for e in later if e.live == failed.live and e.scope in ("whole", failed.scope))
