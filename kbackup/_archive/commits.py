"""Finding the committed backups in a store."""

from dataclasses import dataclass

from kbackup._archive import layout
from kbackup._archive.blobs import MAX_RECORD_BYTES, read_key
from kbackup._archive.records import NewerFormatError, Record, unseal
from kbackup._model.errors import DamagedError, NotFoundError, suggestion
from kbackup._model.parallel import map_each
from kbackup.stores import KeyMissingError, Store, StoredKey

# Records are small, so the time goes into round trips.
PARALLEL_RECORD_READS = 16


@dataclass(frozen=True)
class Unreadable:
    name: str
    stored: StoredKey
    reason: str


def read_record(store: Store, name: str) -> Record:
    try:
        return _read(store, name)
    except KeyMissingError:
        hint = suggestion(name, _commit_keys(store))
        raise NotFoundError(f"No backup named {name!r} in {store.url}.{hint}") from None


def all_records(store: Store) -> tuple[list[Record], list[Unreadable]]:
    def attempt(item: tuple[str, StoredKey]) -> Record | Unreadable | None:
        try:
            return _read(store, item[0])
        except KeyMissingError:
            return None  # Deleted since it was listed.
        except (DamagedError, NewerFormatError) as error:
            return Unreadable(*item, str(error))

    found = map_each(attempt, _commit_keys(store).items(), PARALLEL_RECORD_READS)
    records = [each for each in found if isinstance(each, Record)]
    return records, [each for each in found if isinstance(each, Unreadable)]


def _read(store: Store, name: str) -> Record:
    key = layout.commit_key(name)
    record = unseal(read_key(store, key, MAX_RECORD_BYTES), Record, key)
    if record.name != name:
        raise DamagedError(f"{key} is the record of {record.name!r}. Use `copy` to rename.")
    return record


def _commit_keys(store: Store) -> dict[str, StoredKey]:
    matches = ((layout.COMMIT_KEY.fullmatch(each.key), each) for each in store.list(layout.COMMITS))
    return {match[1]: stored for match, stored in matches if match and match[1] != "latest"}
