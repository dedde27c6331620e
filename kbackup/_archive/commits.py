"""Finding the committed backups in a store."""

from dataclasses import dataclass
from datetime import datetime

from kbackup._archive import layout
from kbackup._archive.blobs import MAX_RECORD_BYTES, read_key
from kbackup._archive.clock import is_ahead
from kbackup._archive.envelope import NewerFormatError, unseal
from kbackup._archive.records import Record
from kbackup._base.errors import DamagedError, Error, NotFoundError, StoreError, suggestion
from kbackup._base.threads import map_each
from kbackup._base.times import timestamp
from kbackup.stores import KeyArchivedError, KeyMissingError, Store, StoredKey

# Records are small, so the time goes into round trips.
PARALLEL_RECORD_READS = 16
# With this many failed reads, it is the store that is at fault, and not some of its records.
FAILURES_IN_AN_OUTAGE = 2 * PARALLEL_RECORD_READS


@dataclass(frozen=True)
class Commit:
    """A commit record, and when it was stored by the store's clock."""

    record: Record
    stored: datetime

    def wrong_date(self, present: datetime) -> str:
        """Return why the record's date cannot be true, or "" if it can."""
        limit = min(self.stored, present)
        if not is_ahead(self.record.created, limit):
            return ""
        claimed = timestamp(self.record.created)
        return f"it is dated {claimed}, but by the store's clock it was there at {timestamp(limit)}"


@dataclass(frozen=True)
class UnreadableCommit:
    """A commit record that is damaged, of a newer format, archived or refused."""

    name: str
    stored: datetime
    error: Error

    @property
    def is_archived(self) -> bool:
        return isinstance(self.error, KeyArchivedError)

    @property
    def read_failed(self) -> bool:
        """Whether another try, or another caller, may be able to read it."""
        return isinstance(self.error, StoreError) and not self.is_archived


def read_record(store: Store, name: str) -> Record:
    try:
        return _read(store, name)
    except KeyMissingError:
        hint = suggestion(name, commit_keys(store))
        raise NotFoundError(f"No backup named {name!r} in {store.url}.{hint}") from None


def is_deleted(store: Store, record: Record) -> bool:
    """Return whether the backup was deleted since its record was read."""
    try:
        return _read(store, record.name).attempt != record.attempt
    except KeyMissingError:
        return True


def all_commits(store: Store) -> tuple[list[Commit], list[UnreadableCommit]]:
    """Read every commit record. One that cannot be read does not stop the others."""
    found = read_commits(store, [(name, key.modified) for name, key in commit_keys(store).items()])
    unreadable = [each for each in found if isinstance(each, UnreadableCommit)]
    if found and len(found) == sum(each.read_failed for each in unreadable):
        raise unreadable[0].error
    return [each for each in found if isinstance(each, Commit)], unreadable


def read_commits(store: Store, keys: list[tuple[str, datetime]]) -> list[Commit | UnreadableCommit]:
    """Read the records with these names, which were stored at these times."""
    failed = []

    def read(item: tuple[str, datetime]) -> Commit | UnreadableCommit | None:
        name, stored = item
        try:
            return Commit(_read(store, name, stored), stored)
        except KeyMissingError:
            return None  # Deleted since it was listed.
        except (DamagedError, NewerFormatError, KeyArchivedError) as error:
            return UnreadableCommit(name, stored, error)
        except StoreError as error:
            failed.append(name)
            if len(failed) >= FAILURES_IN_AN_OUTAGE:
                raise
            return UnreadableCommit(name, stored, error)

    return [each for each in map_each(read, keys, PARALLEL_RECORD_READS) if each]


def _read(store: Store, name: str, stored: datetime | None = None) -> Record:
    key = layout.commit_key(name)
    record = unseal(read_key(store, key, MAX_RECORD_BYTES), Record, key)
    if record.name != name:
        raise DamagedError(f"{key} is the record of {record.name!r}. Use `copy` to rename.")
    if record.signature:
        record.signature.stored = stored
    return record


def commit_keys(store: Store) -> dict[str, StoredKey]:
    matches = ((layout.COMMIT_KEY.fullmatch(each.key), each) for each in store.list(layout.COMMITS))
    return {match[1]: stored for match, stored in matches if match and match[1] != "latest"}
