"""The data of claims: what was saved, and how to move it."""

import hashlib
import os
import re
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from kbackup._base.arguments import check_unicode, expand_path
from kbackup._base.schema import Frozen, Names, Options, Texts
from kbackup._base.times import parse_duration
from kbackup._kube.identity import Key

CLAIM = "PersistentVolumeClaim"
MOVER_LABEL = "kbackup.io/mover"
"""The label on all that kbackup makes to move data. No backup, watch or diff has such objects."""
UNFILLED = "kbackup.io/unfilled"
"""The annotation of a claim whose data has not all arrived."""

DEFAULT_IMAGE = "restic/restic:0.18.1"

Method = Literal["files", "snapshots"]
Consistency = Literal["idle", "hooks", "crash", "none"]

_CREDENTIALS = re.compile(r"shared|scoped(?::arn:\S+)?|(?:secret|account):[a-z0-9][a-z0-9.-]*")

SOURCE_NAME = re.compile(r"kbackup-[0-9a-f]{20}")
"""Matches what `source_name` returns."""


def source_name(claim: Key, handle: str) -> str:
    """Name the VolumeSnapshot from which a claim is made. A rerun or an undo finds the same one."""
    text = f"{claim.namespace}/{claim.name}/{handle}"
    return f"kbackup-{hashlib.sha256(text.encode()).hexdigest()[:20]}"


class Volume(Frozen):
    """One claim whose data a backup has."""

    namespace: str
    claim: str
    method: Method
    size: int
    bytes_added: int
    """The bytes added to the store. A snapshot adds none."""
    complete: bool = True
    """False if some files could not be read."""
    consistency: Consistency | None = None
    """Why its data is of one moment: no Pod wrote to it, hooks held every Pod that does, or it is
    a snapshot, as after a crash. "none" if it may have changed as it was read. None if not known.
    """
    excluded_paths: tuple[str, ...] = ()
    """The patterns of the paths that were left out on request."""
    repository: str | None = None
    """For files, the restic repository, below `volumes/` in the store."""
    snapshot: str
    """restic's id, or the storage system's handle."""

    @property
    def key(self) -> Key:
        return Key.of(CLAIM, self.claim, self.namespace)


class SavedVolume(Volume):
    """A Volume with what only a restore needs."""

    password: str | None = Field(default=None, repr=False)
    """The repository's password. Only an encrypted backup has it."""
    password_digest: str | None = None
    files: int | None = None
    """How many regular files it has. The first backups with volume data do not tell."""
    tree: str | None = None
    """restic's id of the root folder, which a copy keeps. Only a signed backup has it."""
    half_filled: bool | None = None
    """True if a fill had left these files unfinished. Only a safety backup saves such files."""
    user: int | None = None
    """The user that the claim's Pod ran as."""
    driver: str | None = None
    snapshot_class: str | None = None
    content: str | None = None
    """The VolumeSnapshotContent that keeps the snapshot."""

    def source_name(self, claim: Key) -> str:
        return source_name(claim, self.snapshot)

    def public(self) -> Volume:
        return Volume(**self.model_dump(include=set(Volume.model_fields)))


def _as_text(path: object) -> object:
    if path == "":
        raise ValueError("an empty path is not allowed")
    return os.path.abspath(expand_path(path)) if isinstance(path, str | os.PathLike) else path


class MoverOptions(Options):
    """How the Pods that move files run. docs/reference/volumes.md explains each option."""

    mover_image: str = Field(default=DEFAULT_IMAGE, pattern=r"^\S+$")
    mover_endpoint: str | None = None
    mover_credentials: str = "scoped"
    mover_patch: Annotated[str | None, BeforeValidator(_as_text)] = None
    timeout: Annotated[timedelta, BeforeValidator(parse_duration)] = timedelta(seconds=60)

    @property
    def _long_timeout(self) -> float:
        """Seconds to wait for what pulls an image or makes a disk, which takes the longest."""
        return self.timeout.total_seconds() if "timeout" in self.model_fields_set else 300

    @field_validator("mover_endpoint")
    @classmethod
    def _check_endpoint(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(r"https?://[^\s/@?#]+/?", url):
            raise ValueError("write http://HOST:PORT or https://HOST:PORT")
        return url

    @field_validator("mover_credentials")
    @classmethod
    def _check_credentials(cls, text: str) -> str:
        if not _CREDENTIALS.fullmatch(text):
            raise ValueError("write scoped, scoped:ROLE_ARN, shared, secret:NAME or account:NAME")
        return text


class SavingOptions(MoverOptions):
    """Which data a backup leaves out."""

    exclude_volumes: Names = ()
    exclude_paths: Texts = ()

    @field_validator("exclude_volumes")
    @classmethod
    def _check_claims(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            if not re.fullmatch(r"[^/]+(?:/[^/]+)?", pattern):
                raise ValueError(f"write NAME or NAMESPACE/NAME, not {pattern!r}")
        return patterns

    @field_validator("exclude_paths")
    @classmethod
    def _check_paths(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        check_unicode(*patterns)
        for pattern in patterns:
            if not pattern.strip() or re.search(r"[\0\r\n]", pattern):
                raise ValueError("a pattern is one line, and is not empty")
            if not pattern.strip("/*"):
                raise ValueError(f"{pattern!r} matches every file; see --exclude-volume")
        return patterns
