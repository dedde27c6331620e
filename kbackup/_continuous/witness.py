"""Asking a cluster whether it still knows of a change that it once reported."""

import contextlib
from dataclasses import dataclass
from typing import Literal

import msgspec

from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import METADATA_ONLY, name_selector, pages
from kbackup._cluster.paths import path_of
from kbackup._cluster.transport import JSON
from kbackup._kube.identity import Entry, is_builtin_group
from kbackup._kube.metadata import Metadata, metadata_of

Finding = Literal["kept", "undone", "unknown"]

_ONE_METADATA_ONLY = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"


def read_metadata(client: Client, path: str) -> Metadata | None:
    """Read an object's metadata, which the API server takes from etcd and never from its cache."""
    try:
        return metadata_of(client.transport.request("GET", path, accept=_ONE_METADATA_ONLY).body)
    except ApiError as error:
        if error.status == 404:
            return None
        raise


@dataclass(frozen=True)
class Witness:
    """A change that is used to detect a restored etcd.

    An etcd that has it has every earlier one.
    """

    entry: Entry
    uid: str
    revision: int
    deleted: bool

    @classmethod
    def of(cls, entry: Entry, metadata: Metadata, deleted: bool = False) -> "Witness | None":
        if not (metadata.uid and metadata.resource_version.isdecimal()):
            return None
        return cls(entry, metadata.uid, int(metadata.resource_version), deleted)

    def check(self, client: Client) -> Finding:
        """Check whether the cluster still has this change, by the live object or its history."""
        try:
            finding = self._by_live_object(client)
            return self._by_history(client) if finding == "unknown" else finding
        except (ApiError, msgspec.DecodeError):
            return "unknown"

    def is_only_in_cache(self, client: Client) -> bool:
        """Return whether a list shows this change, although etcd has lost it."""
        try:
            if self._by_live_object(client) == "kept":
                return False
            cached, live = self._listed(client, None)[1], read_metadata(client, self._path)
        except (ApiError, msgspec.DecodeError):
            return False
        if self.deleted:
            return cached is None and live is not None and live.uid == self.uid
        return self._is(cached) and not self._is(live)

    @property
    def _path(self) -> str:
        return path_of(self.entry.type, self.entry.namespace, self.entry.name)

    def _is(self, found: Metadata | None) -> bool:
        return found is not None and (found.uid, found.resource_version) == (
            self.uid,
            str(self.revision),
        )

    def _by_live_object(self, client: Client) -> Finding:
        try:
            live = read_metadata(client, self._path)
        except ApiError:  # A caller may be allowed to list, but not to get.
            return "unknown"
        if live is None or not live.resource_version.isdecimal():
            return "unknown"
        if int(live.resource_version) < self.revision or (self.deleted and live.uid == self.uid):
            return "undone"
        return "kept" if self._is(live) else "unknown"

    def _by_history(self, client: Client) -> Finding:
        is_exact, found = self._listed(client, self.revision)
        if not is_exact:
            return "unknown"
        if not self.deleted:
            return "kept" if self._is(found) else "undone"
        _, before = self._listed(client, self.revision - 1)
        return "kept" if found is None and before and before.uid == self.uid else "undone"

    def _listed(self, client: Client, revision: int | None) -> tuple[bool, Metadata | None]:
        """Return whether the server answered for that exact revision, and the object if any."""
        entry = self.entry
        found = list(
            pages(
                client.transport,
                entry.type,
                entry.namespace,
                revision=str(revision or ""),
                query={"fieldSelector": name_selector(entry.name)},
                accept=METADATA_ONLY,
            )
        )
        bodies = (body for page in found for each, body in page.objects if each.name == entry.name)
        return found[0].revision == str(revision), next(map(metadata_of, bodies), None)


class Newest:
    """Finds the latest change in a base.

    It prefers built-in types, as others may use another etcd.
    """

    def __init__(self) -> None:
        self.witness: Witness | None = None
        self._rank = False, 0

    def note(self, entry: Entry, body: bytes) -> None:
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            if witness := Witness.of(entry, metadata_of(body)):
                rank = is_builtin_group(entry.type.group), witness.revision
                if rank > self._rank:
                    self.witness, self._rank = witness, rank
