"""The record that a restore leaves in the store: what it meant to write, and what it wrote."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
from pydantic import AwareDatetime, Field

from kbackup._archive import layout
from kbackup._archive.blobs import (
    MAX_RECORD_BYTES,
    create_key,
    fetch_blob,
    has_key,
    put_packed,
    read_key,
    unpack,
)
from kbackup._archive.commits import PARALLEL_RECORD_READS
from kbackup._archive.encryption import Recipients
from kbackup._archive.envelope import NewerFormatError, Sealed, seal, unseal
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.keys.signers import Signer
from kbackup._archive.keys.trust import SignatureCheck
from kbackup._archive.records import Blob
from kbackup._archive.signatures import judge_signature, must_be_signed
from kbackup._base.errors import DamagedError, NotFoundError, suggestion
from kbackup._base.threads import map_each
from kbackup._kube.identity import Key
from kbackup._model.filters import Filters
from kbackup._model.results import Source, Verb
from kbackup.stores import KeyArchivedError, KeyMissingError, Store, StoredKey

RESTORES = "restores/"
_KEY = re.compile(
    rf"{RESTORES}({layout.NAME})/(started\.json|ended\.json|key\.age"
    r"|elsewhere\.json|stop|(?:alive|deleting)/\d+"
    r"|(?:planned|written)/index\.jsonl\.zst(?:\.age)?)"
)

Row = TypeVar("Row")


class Started(Sealed):
    """The record that is stored before a restore's first write. It names no object."""

    name: str = Field(pattern=f"^{layout.NAME}$")
    started: AwareDatetime
    user: str
    cluster: Source
    backup: str
    backup_store: str = ""
    undoes: str | None = None
    safety_backup: str | None = None
    recipients: tuple[str, ...] = ()
    wrapped_key: Blob | None = None
    planned: Blob
    process: str = ""
    """The machine's boot id, the PID namespace and the PID, where they are known."""
    heartbeat: float = 0
    """Seconds between its keys below alive/. The first records have none, and no deleting/."""


class Ended(Sealed):
    """The record that is stored after a restore's last write, unless the process was killed."""

    ended: AwareDatetime
    outcome: Literal["complete", "partial", "interrupted"]
    counts: dict[str, int]
    written: Blob


class Elsewhere(Sealed):
    """A note in a backup's store about a restore whose record went to another store."""

    cluster: Source
    store: str


class Intent(msgspec.Struct, array_like=True, gc=False):
    """One object that the plan writes."""

    key: Key
    version: str
    action: Verb
    source: Key | None = None
    """The object's key in the backup, if that differs."""
    along_with: Key | None = None
    """The object whose write or deletion cascades to this one."""
    uid: str = ""
    """The UID of a dependent that is deleted after the `along_with` object."""
    leaves: str = ""
    """The fingerprint that the write leaves, if the backup alone does not tell that."""


class Intents(msgspec.Struct):
    """The plan's writes, and what it takes to make the plan again."""

    arguments: dict[str, Any]
    moment: datetime | None
    objects: list[Intent]
    overwritten: list[Key] = []
    """The claims whose files the plan replaces."""
    filters: dict[str, Any] | None = None
    gaps: list[dict[str, Any]] = []
    warnings: list[str] = []
    unsaved_dumps: list[tuple[Key, str]] = []
    """The workload and the dump's name of each database that the plan overwrites unsaved."""

    def asks_as(self, other: "Intents") -> bool:
        """Return whether both restores were given the same filters and options."""
        return (self.filters, self.arguments) == (other.filters, other.arguments)


def recorded_filters(filters: Filters | None) -> dict[str, Any] | None:
    """Return filters as `Intents` holds them."""
    return None if filters is None else filters.model_dump(exclude_defaults=True, mode="json")


class Result(msgspec.Struct, array_like=True, gc=False):
    """What became of one object of the plan."""

    key: Key
    action: Verb
    reason: str
    left: Literal["untouched", "created", "changed", "deleted", "unknown"]
    uid: str = ""
    fingerprint: str = ""
    kept_files: bool = False
    """True if a claim's overwrite failed before it wrote a file."""


class RestoreRecord(NamedTuple):
    """One restore in a store."""

    store: Store
    started: Started
    ended: Ended | None

    @property
    def outcome(self) -> Literal["complete", "partial", "interrupted", "unfinished"]:
        return self.ended.outcome if self.ended else "unfinished"

    @property
    def is_finished(self) -> bool:
        """Whether the restore tried every object."""
        return self.outcome in ("complete", "partial")

    def verdict(self, keyring: Keyring) -> SignatureCheck:
        """Return what the caller's keys say of the signatures of its start and its end."""
        signature = self.started.signature
        cluster = signature.claim.cluster if signature else ""
        parts = filter(None, (self.started, self.ended))
        verdicts = (judge_signature(self.store, keyring, e.signature, cluster) for e in parts)
        return max(verdicts, key=lambda each: (bool(each.problem), each.is_retired_key))

    def deletions_begun(self, intents: Intents) -> set[Key]:
        """Return the objects that the restore may have deleted, apart from their dependents."""
        objects = intents.objects
        if self.started.heartbeat:
            stored = self.store.list(f"{prefix_of(self.started.name)}deleting/")
            begun = {each.key.rpartition("/")[2] for each in stored}
            return {each.key for position, each in enumerate(objects) if str(position) in begun}
        # The first records note no deletions, so any that was planned may have been made.
        replaces = intents.arguments.get("existing") == "replace"
        verbs = ("delete", "update") if replaces else ("delete",)
        return {each.key for each in objects if each.action in verbs and not each.along_with}

    def intents(self, keyring: Keyring) -> Intents:
        return self._read("planned/", self.started.planned, Intents, keyring)

    def results(self, keyring: Keyring) -> list[Result] | None:
        return (
            self._read("written/", self.ended.written, list[Result], keyring)
            if self.ended
            else None
        )

    def check_files(self) -> None:
        """Raise DamagedError unless each of its files has its checksum. This needs no key."""
        prefix = prefix_of(self.started.name)
        fetch_blob(self.store, f"{prefix}planned/", self.started.planned)
        if self.ended:
            fetch_blob(self.store, f"{prefix}written/", self.ended.written)
        self.recipients()

    def recipients(self) -> Recipients:
        blob = self.started.wrapped_key
        wrapped = fetch_blob(self.store, prefix_of(self.started.name), blob) if blob else None
        return Recipients(self.started.recipients, wrapped)

    def lines(self, folder: str, blob: Blob, keyring: Keyring) -> bytes:
        """Return one of its files, decrypted and decompressed."""
        started, decrypt = self.started, None
        if started.recipients:
            wrapped = self.recipients().wrapped_key
            decrypt = keyring.unlock(
                started.name, started.recipients, (lambda: wrapped) if wrapped else None
            )
        return unpack(blob, fetch_blob(self.store, prefix_of(started.name) + folder, blob), decrypt)

    def _read(self, folder: str, blob: Blob, type: type[Row], keyring: Keyring) -> Row:
        started = self.started
        try:
            return msgspec.json.decode(self.lines(folder, blob, keyring), type=type)
        except msgspec.DecodeError as error:
            raise DamagedError(f"The record of {started.name!r} is malformed: {error}.") from None


def prefix_of(name: str) -> str:
    return f"{RESTORES}{layout.check_name(name)}/"


def put_rows(store: Store, name: str, folder: str, rows: object, recipients: Recipients) -> Blob:
    return put_packed(
        store, f"{prefix_of(name)}{folder}/", "index", msgspec.json.encode(rows) + b"\n", recipients
    )


def put_part(
    store: Store, name: str, part: Started | Ended | Elsewhere, signer: Signer | None = None
) -> None:
    key = f"{prefix_of(name)}{type(part).__name__.lower()}.json"
    create_key(store, key, seal(part, signer, key))


def put_deleting(store: Store, name: str, position: int) -> None:
    """Note that the object at this position of the intents is about to be deleted."""
    create_key(store, f"{prefix_of(name)}deleting/{position}", b"")


def put_beat(store: Store, name: str, number: int) -> None:
    create_key(store, f"{prefix_of(name)}alive/{number}", b"")


def signs_of_life(store: Store, name: str) -> list[StoredKey]:
    """Return the keys that the restore itself has stored."""
    return [each for each in store.list(prefix_of(name)) if not each.key.endswith("/stop")]


def tell_to_stop(store: Store, name: str) -> None:
    create_key(store, f"{prefix_of(name)}stop", b"")


def is_told_to_stop(store: Store, name: str) -> bool:
    return has_key(store, f"{prefix_of(name)}stop")


def read_elsewhere(store: Store, name: str) -> Elsewhere:
    key = f"{prefix_of(name)}elsewhere.json"
    return unseal(read_key(store, key, MAX_RECORD_BYTES), Elsewhere, key)


def keys_by_restore(store: Store) -> dict[str, list[StoredKey]]:
    """Return kbackup's own keys below restores/, grouped by restore."""
    found = defaultdict(list)
    for stored in store.list(RESTORES):
        if match := _KEY.fullmatch(stored.key):
            found[match[1]].append(stored)
    return found


def read_restore(store: Store, name: str) -> RestoreRecord:
    def read(part: str) -> tuple[bytes, str]:
        key = f"{prefix_of(name)}{part}.json"
        return read_key(store, key, MAX_RECORD_BYTES), key

    def not_found() -> NotFoundError:
        hint = suggestion(name, keys_by_restore(store)) or " `kbackup restores` lists them."
        return NotFoundError(f"No restore named {name!r} in {store.url}.{hint}")

    if name == "latest" or not re.fullmatch(layout.NAME, name):
        raise not_found()
    try:
        data, key = read("started")
    except KeyMissingError:
        raise not_found() from None
    started = unseal(data, Started, key)
    if started.name != name:
        raise DamagedError(f"{key} is the record of {started.name!r}.")
    try:
        data, key = read("ended")
    except KeyMissingError:
        return RestoreRecord(store, started, None)
    return RestoreRecord(store, started, unseal(data, Ended, key))


def read_restores(
    store: Store, names: Iterable[str], keyring: Keyring | None = None
) -> tuple[list[RestoreRecord], dict[str, str]]:
    """Read these records. Returns them newest first, and why each other one cannot be used.

    With a keyring whose keys sign this store, a record that is not trusted cannot be used.
    """
    unreadable = {}

    def read(name: str) -> RestoreRecord | None:
        try:
            return read_restore(store, name)
        except NotFoundError:
            return None  # It was killed before its first write, or is being pruned.
        except (DamagedError, NewerFormatError, KeyArchivedError) as error:
            unreadable[name] = str(error)
            return None

    found = [each for each in map_each(read, names, PARALLEL_RECORD_READS) if each]
    if keyring and keyring.trusted_keys.has_keys:
        problems = {
            each.started.name: why for each in found if (why := each.verdict(keyring).problem)
        }
        if problems and must_be_signed(store, keyring):
            unreadable |= {n: f"Its record is not trusted: {why}." for n, why in problems.items()}
            found = [each for each in found if each.started.name not in problems]
    return sorted(found, key=lambda each: each.started.started, reverse=True), unreadable


def has_begun(name: str, keys: Iterable[StoredKey]) -> bool:
    """Whether a record has a file that is stored only after `started.json`."""
    files = (each.key.removeprefix(prefix_of(name)) for each in keys)
    return any(not file.startswith(("planned/", "key.age", "elsewhere.json")) for file in files)
