"""The commit record."""

from typing import Annotated, Self

from pydantic import AwareDatetime, BeforeValidator, Field

from kbackup._archive import layout
from kbackup._archive.envelope import WITH_DUMPS, Moved, Sealed
from kbackup._base.errors import DamagedError
from kbackup._base.schema import Frozen, fields_of
from kbackup._model.dumps import SavedDump
from kbackup._model.filters import Filters
from kbackup._model.results import Gap, Source
from kbackup._model.volumes import Consistency, Method, SavedVolume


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
    dumps: tuple[SavedDump, ...] | None = None


class VolumeData(Frozen):
    """Where one claim's data is, for those who have no key. It names no claim or namespace."""

    method: Method
    repository: str | None = Field(default=None, pattern=f"^{layout.REPOSITORY}$")
    snapshot: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    """restic's snapshot id. A copied backup has a new id, so use this one and not the index's."""
    tree: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    """The digest of its files, which a copy keeps. Only a signed backup has it."""
    password_digest: str | None = None
    content: str | None = None
    """The VolumeSnapshotContent to delete with the backup. A copy in another store has none."""
    consistency: Consistency | None = None

    @classmethod
    def of(cls, volume: SavedVolume) -> "VolumeData":
        fields = volume.model_dump(
            include={"method", "repository", "tree", "password_digest", "content", "consistency"}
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
    """Under encryption, the bytes of each claim and dump, by a digest that stands for it."""
    dumps: tuple[Blob, ...] | None = None
    """The parts of all dumps, in order."""

    @property
    def blobs(self) -> tuple[Blob, ...]:
        return (self.index, *self.chunks, *(self.dumps or ()))


class Loss(Frozen):
    """An earlier backup of the series, most of whose objects or data its successor lacks."""

    backup: str
    created: AwareDatetime
    found: AwareDatetime
    """When the successor was taken."""
    counts: dict[str, int]
    """The earlier backup's counts that fell: by namespace, "*" for all, and "data:" for bytes."""


class Record(Sealed):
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
    signed_since: AwareDatetime | None = None
    """When its series' first signed backup was taken, which prune may have deleted since."""
    volumes: tuple[VolumeData, ...] | None = None
    """The location of each volume's data, in the order of the details' volumes."""

    _signed_attempt: str = ""

    @property
    def unsigned_format(self) -> int:
        # A release that knows only the earlier formats would copy a backup without its data.
        if self.dump_count:
            return WITH_DUMPS
        return 2 if self.volumes else 1

    @property
    def dump_count(self) -> int:
        parts = self.contents.dumps if self.contents else None
        return len({each.name.partition("-")[0] for each in parts or ()})

    @property
    def has_data(self) -> bool:
        """Whether it has volume data or dumps."""
        return bool(self.volumes or self.dump_count)

    def moved(self, moved: Moved) -> Self:
        volumes = []
        for data, snapshot in zip(self.volumes or (), moved.snapshots, strict=True):
            if data.repository and not (data.tree and snapshot):
                raise ValueError("nothing would tie the copy's files to the signature")
            volumes.append(VolumeData(**fields_of(data) | {"snapshot": snapshot, "content": None}))
        # No losses: its predecessor in this store may be another backup.
        changes = {"attempt": moved.attempt, "volumes": volumes or None, "losses": None}
        record = self.model_validate(fields_of(self) | changes)
        record._signed_attempt = self.attempt
        return record

    def saved_volumes(self, details: Details) -> tuple[SavedVolume, ...]:
        listed, places = details.volumes or (), self.volumes or ()
        if len(listed) != len(places):
            raise DamagedError(f"The record of {self.name!r} does not match its volumes.")
        return tuple(
            volume.model_copy(
                update={"snapshot": place.snapshot or volume.snapshot, "tree": place.tree}
            )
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
    def signer_cluster(self) -> str:
        """The only cluster that its signature can speak for, or "" if there is no such limit."""
        return self.signature.claim.cluster if self.signature else ""

    @property
    def prefix(self) -> str:
        return layout.attempt_prefix(self.name, self.attempt)

    @property
    def is_moved(self) -> bool:
        """Whether it is a copy, whose signature does not cover its attempt."""
        return bool(self._signed_attempt)

    @property
    def signed_prefix(self) -> str:
        """The prefix for which a log's records are signed. A copy keeps the original's."""
        return layout.attempt_prefix(self.name, self._signed_attempt or self.attempt)

    @property
    def blobs(self) -> tuple[Blob, ...]:
        key = (self.wrapped_key,) if self.wrapped_key else ()
        return (*key, *(self.contents.blobs if self.contents else ()))
