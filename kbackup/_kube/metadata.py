"""Decoding an object's metadata, and nothing else of it."""

from datetime import datetime, timedelta

import msgspec

DEFAULT_MANAGER = "kbackup"
"""The field manager of kbackup's own writes."""


class _Managed(msgspec.Struct, gc=False):
    time: datetime | None = None


class _OwnerReference(msgspec.Struct, rename="camel", gc=False):
    api_version: str = ""
    uid: str = ""
    controller: bool | None = None


class Metadata(msgspec.Struct, rename="camel", gc=False):
    """What tells one version of an object from another, and when it was written."""

    name: str = ""  # A watch's bookmark has none.
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int | None = None
    labels: dict[str, str] | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    managed_fields: list[_Managed] | None = None
    owner_references: list[_OwnerReference] | None = None

    @property
    def deleted(self) -> datetime | None:
        """When its deletion began. The timestamp itself is the end of the grace period."""
        grace = timedelta(seconds=self.deletion_grace_period_seconds or 0)
        return self.deletion_timestamp and self.deletion_timestamp - grace

    @property
    def written(self) -> datetime | None:
        """When it was last written, cut to the second."""
        times = (
            self.creation_timestamp,
            self.deleted,
            *(m.time for m in self.managed_fields or ()),
        )
        return max(filter(None, times), default=None)

    @property
    def state(self) -> object:
        """A value that changes with each edit. With a generation, a write of status is no edit."""
        return self.uid, self.generation or self.resource_version, self.labels

    @property
    def has_controller(self) -> bool:
        return any(owner.controller for owner in self.owner_references or ())


class _Object(msgspec.Struct, gc=False):
    metadata: Metadata


_decode = msgspec.json.Decoder(_Object).decode


def metadata_of(body: bytes | msgspec.Raw) -> Metadata:
    return _decode(body).metadata
