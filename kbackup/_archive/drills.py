"""The record that a drill leaves in the store, and its key, which tells how the drill went."""

import os
import re
import secrets
from datetime import UTC, datetime
from typing import Annotated, Literal, NamedTuple, cast

from pydantic import AfterValidator, AwareDatetime, Field

from kbackup._archive import layout
from kbackup._archive.blobs import create_key, read_key
from kbackup._archive.clock import is_ahead
from kbackup._archive.envelope import Sealed, digest, seal, unseal
from kbackup._archive.keys.signers import Signer
from kbackup._base.errors import DamagedError
from kbackup.stores import Store, StoredKey

DRILLS = "drills/"
_MAX_BYTES = 1 << 20
_TIME = "%Y%m%dT%H%M%S.%fZ"
_SCOPE = r"whole|old|untrusted|part-[0-9a-f]{8}"
_KEY = re.compile(
    rf"{DRILLS}[a-z0-9-]+/(?P<date>[0-9]{{8}}T[0-9]{{6}}\.[0-9]{{6}}Z)-(?P<digest>[0-9a-f]{{12}})"
    rf"-[0-9a-f]{{4}}-(?P<kind>sandbox|live)-(?P<scope>{_SCOPE})-(?P<outcome>passed|failed)\.json"
)

Scope = Literal["whole", "part", "old", "untrusted"]


class DrillRecord(Sealed):
    """What one drill found. It is never encrypted, so it names no namespace or object."""

    date: AwareDatetime
    store: str
    backup: Annotated[str, AfterValidator(layout.check_name)]
    digest: str = Field(pattern="^[0-9a-f]{64}$")
    series: str = ""
    continuous: bool = False
    cluster_name: str | None = None
    cluster_id: str = ""
    live: bool
    scope: str = Field(pattern=f"^(?:{_SCOPE})$")
    passed: bool
    checked: bool = False
    problems: tuple[str, ...] = ()
    exercised: tuple[str, ...] = ()
    never_tried: tuple[str, ...] = ()
    not_exercised: int = 0
    time_to_recover: float | None = Field(default=None, ge=0, le=1e11)
    data_age: float | None = Field(default=None, ge=0, le=1e11)
    duration: float = 0
    kubernetes: str = ""


class DrillKey(NamedTuple):
    """What a listing tells of a drill. Nothing vouches for that until the record is read."""

    key: str
    stored: datetime
    date: datetime
    digest: str
    """The start of the backup's digest."""
    live: bool
    scope: str
    passed: bool

    @classmethod
    def of(cls, stored: StoredKey) -> "DrillKey | None":
        if not (found := _KEY.fullmatch(stored.key)):
            return None
        try:
            date = datetime.fromisoformat(found["date"])
        except ValueError:
            return None
        live, passed = found["kind"] == "live", found["outcome"] == "passed"
        return cls(stored.key, stored.modified, date, found["digest"], live, found["scope"], passed)

    def is_misdated(self, present: datetime) -> bool:
        return is_ahead(self.date, min(self.stored, present))

    def when(self, present: datetime) -> datetime:
        """Return its date, or when it was stored if that date cannot be true."""
        return min(self.stored, present) if self.is_misdated(present) else self.date


def plain_scope(scope: str) -> Scope:
    """Return a stored scope without the tag that tells one part from another."""
    return cast(Scope, scope.partition("-")[0])


def drills_prefix(series: str, cluster_name: str | None, continuous: bool) -> str:
    """Return where a series' drills are. Its writer has chosen `series`, which may be any text."""
    if not re.fullmatch("[0-9a-f]{16}", series):
        series = digest(series.encode())[:16] if series else "unknown"
    name = f"-{digest(cluster_name.encode())[:8]}" if cluster_name else ""
    return f"{DRILLS}{series}{name}{'-continuous' * continuous}/"


def places_of(store: Store) -> tuple[str, ...]:
    """Return the names that tell a store from its copies. A record holds the first."""
    if "://" in store.url:
        return (store.url.partition("?")[0].rstrip("/"),)
    return os.path.realpath(store.url), os.path.normpath(store.url)


def _key_for(record: DrillRecord, random: str) -> str:
    kind, outcome = "live" if record.live else "sandbox", "passed" if record.passed else "failed"
    start = f"{record.date.astimezone(UTC):{_TIME}}-{record.digest[:12]}-{random}"
    prefix = drills_prefix(record.series, record.cluster_name, record.continuous)
    return f"{prefix}{start}-{kind}-{record.scope}-{outcome}.json"


def put_drill(store: Store, record: DrillRecord, signer: Signer | None) -> str:
    """Store a drill's record, and return its key."""
    key = _key_for(record, secrets.token_hex(2))
    create_key(store, key, seal(record, signer, key))
    return key


def list_drills(store: Store, prefix: str) -> list[DrillKey]:
    return list(filter(None, map(DrillKey.of, store.list(prefix))))


def read_drill(store: Store, listed: DrillKey) -> DrillRecord:
    """Read a record, and check that its key tells the truth. Its signature is not judged."""
    key = listed.key
    record = unseal(read_key(store, key, _MAX_BYTES), DrillRecord, key)
    if record.date != listed.date or key != _key_for(record, key.split("/")[2].split("-")[2]):
        raise DamagedError(f"{key} is the record of another drill.")
    if record.signature:
        record.signature.stored = listed.stored
    return record
