"""The commit record, and the envelope that lets a record check itself."""

import hashlib
from typing import Annotated, TypeVar

import msgspec
from pydantic import AwareDatetime, BeforeValidator, Field, ValidationError

from kbackup._archive import layout
from kbackup._base.errors import DamagedError, Error
from kbackup._base.schema import Frozen
from kbackup._model.filters import Filters
from kbackup._model.results import Gap, Source
from kbackup._model.volumes import Consistency, Method, SavedVolume

FORMAT = 2
"""The format of backups with volume data, which an older release would copy without that data."""

RecordType = TypeVar("RecordType", bound=Frozen)


class NewerFormatError(Error):
    """The backup is sound, as far as this release can tell, but it cannot read it."""


class Blob(Frozen):
    """A file below the attempt's prefix. The digest is of the bytes as stored."""

    name: str = Field(pattern=f"^(?:{layout.FILE})$")
    size: int = Field(ge=0)
    sha256: str


def _known_filters(stored: object) -> object:
    """Drop the filters that a later release has stored, and this one does not know."""
    if isinstance(stored, dict):
        return {name: value for name, value in stored.items() if name in Filters.model_fields}
    return stored


class Details(Frozen):
    """The description of a backup's contents, which is secret under encryption."""

    filters: Annotated[Filters, BeforeValidator(_known_filters)] = Field(default_factory=Filters)
    imported: bool = False
    """True if it was made from a file, and not by reading a cluster."""
    gaps: tuple[Gap, ...] = ()
    unpinned: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    exhaustive: bool = True
    """False for a set of chosen objects, where the absence of an object means nothing."""
    volumes: tuple[SavedVolume, ...] | None = None


class VolumeData(Frozen):
    """Where one claim's data is, for those who have no key. It names no claim or namespace."""

    method: Method
    repository: str | None = Field(default=None, pattern=f"^{layout.REPOSITORY}$")
    snapshot: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    """restic's snapshot id. A copied backup has a new id, so use this one and not the index's."""
    password_digest: str | None = None
    content: str | None = None
    """The VolumeSnapshotContent to delete with the backup. A copy in another store has none."""
    consistency: Consistency | None = None

    @classmethod
    def of(cls, volume: SavedVolume) -> "VolumeData":
        fields = volume.model_dump(
            include={"method", "repository", "password_digest", "content", "consistency"}
        )
        return cls(**fields, snapshot=volume.repository and volume.snapshot)

    @property
    def key(self) -> str:
        """The store key of the restic snapshot."""
        return f"{layout.VOLUMES}{self.repository}/snapshots/{self.snapshot}"


class Contents(Frozen):
    """The files that hold a set of objects, and what is known of them without a key."""

    index: Blob
    chunks: tuple[Blob, ...]
    objects: int
    complete: bool
    point_in_time: bool
    details: Details | None = None
    namespace_counts: dict[str, int] | None = None
    """Objects in each namespace. Under encryption, a digest of its UID stands for its name."""
    volume_sizes: dict[str, int] | None = None
    """Under encryption, the bytes of each claim's data, by a digest that stands for the claim."""

    @property
    def blobs(self) -> tuple[Blob, ...]:
        return (self.index, *self.chunks)


class Loss(Frozen):
    """An earlier backup of the series, most of whose objects or data its successor lacks."""

    backup: str
    created: AwareDatetime
    found: AwareDatetime
    """When the successor was taken."""
    counts: dict[str, int]
    """The earlier backup's counts that fell: by namespace, "*" for all, and "data:" for bytes."""


class Record(Frozen):
    """The commit record, whose presence makes an attempt a backup."""

    name: str = Field(pattern=f"^{layout.NAME}$")
    attempt: str = Field(pattern=f"^{layout.ATTEMPT}$")
    created: AwareDatetime
    duration: float = 0
    source: Source
    series: str
    cluster_name: str | None = None
    named_series: str | None = None
    """Like `series`, but based on the cluster's name and not its id, so that a rebuild keeps it."""
    watch: str | None = None
    """The name that its watcher asked for, if another cluster's log has that."""
    labels: dict[str, str] = Field(default_factory=dict)
    expires: AwareDatetime | None = None
    safety: bool = False
    rescued: bool | None = None
    """True for a rescue. `safety` is set too, so that a release without this field skips it."""
    recipients: tuple[str, ...] = ()
    wrapped_key: Blob | None = None
    contents: Contents | None = None
    """The backup's files, or None for a continuous backup, whose log holds its contents."""
    losses: tuple[Loss, ...] | None = None
    """The recent losses of its series. None if it was not compared with its predecessor."""
    volumes: tuple[VolumeData, ...] | None = None
    """The location of each volume's data, in the order of the details' volumes."""

    def saved_volumes(self, details: Details) -> tuple[SavedVolume, ...]:
        listed, places = details.volumes or (), self.volumes or ()
        if len(listed) != len(places):
            raise DamagedError(f"The record of {self.name!r} does not match its volumes.")
        return tuple(
            volume.model_copy(update={"snapshot": place.snapshot or volume.snapshot})
            for volume, place in zip(listed, places, strict=True)
        )

    @property
    def is_point_in_time(self) -> bool:
        """Whether the backup is of one moment.

        In the first backups with volume data, the stored flag describes only the objects.
        """
        unknown = [each.method for each in self.volumes or () if each.consistency is None]
        return bool(self.contents and self.contents.point_in_time) and unknown in (
            [],
            ["snapshots"],
        )

    @property
    def prefix(self) -> str:
        return layout.attempt_prefix(self.name, self.attempt)

    @property
    def blobs(self) -> tuple[Blob, ...]:
        key = (self.wrapped_key,) if self.wrapped_key else ()
        return (*key, *(self.contents.blobs if self.contents else ()))


class _FormatNumber(msgspec.Struct):
    format: int


class _Envelope(msgspec.Struct):
    sha256: str
    record: msgspec.Raw


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def seal(record: Frozen) -> bytes:
    """Encode a record in an envelope that has its format version and checksum."""
    payload = record.model_dump_json(exclude_none=True).encode()
    parts = (_version_for(record), digest(payload).encode(), payload)
    return b'{"format":%d,"sha256":"%s","record":%s}' % parts


def _version_for(record: Frozen) -> int:
    # Without volume data a record stays in format 1, so that earlier releases can read it.
    return FORMAT if isinstance(record, Record) and record.volumes else 1


def unseal(data: bytes, model: type[RecordType], key: str) -> RecordType:
    try:
        version = msgspec.json.decode(data, type=_FormatNumber).format
        if version > FORMAT:
            raise NewerFormatError(
                f"{key} has format version {version}, and this kbackup reads up to {FORMAT}. "
                "Upgrade kbackup."
            )
        envelope = msgspec.json.decode(data, type=_Envelope)
        payload = bytes(envelope.record)
        is_sound = digest(payload) == envelope.sha256 and data == data.strip()
        record = model.model_validate_json(payload) if is_sound else None
        if record is None or version != _version_for(record):
            raise DamagedError(f"{key} does not match its own checksum.")
        return record
    except (msgspec.DecodeError, ValidationError, RecursionError, UnicodeDecodeError):
        raise DamagedError(f"{key} is not a valid record.") from None
