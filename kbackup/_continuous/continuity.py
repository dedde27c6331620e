"""Checking that the cluster's history is still the one that the watches have followed.

A watch cannot tell by itself. After etcd is restored, the server accepts a revision from the lost
history, and then either sends nothing or skips what happened below that revision.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from kbackup._base.errors import ClusterError
from kbackup._base.threads import check_cancelled, pause
from kbackup._capture.revision import REFERENCE_TYPES
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import current_revision
from kbackup._continuous.cluster_identity import ClusterIdentity, FatalWatchError
from kbackup._continuous.witness import Witness
from kbackup._kube.identity import ResourceType

log = logging.getLogger("kbackup")

# Watches that connect within this of each other share one check.
_CHECK_INTERVAL_SECONDS = 0.25
# Restoring etcd and restarting the API servers takes longer than this.
_OUTAGE_SECONDS = 2


@dataclass(frozen=True)
class Position:
    """How far one watch has come."""

    type: ResourceType
    namespace: str
    revision: int


class Rewound(ClusterError):
    """The cluster has lost changes that it had reported, so no watch can go on."""


class Continuity:
    """Notices another cluster, or a restored etcd, at the watched address.

    Watches report their connections to it, and wait for its check before they read.
    """

    def __init__(
        self,
        client: Client,
        identity: ClusterIdentity,
        positions: Callable[[], list[Position]],
        namespaces: Callable[[], list[str]],
    ) -> None:
        self._client, self._identity = client, identity
        self._positions, self._namespaces = positions, namespaces
        self.witness: Witness | None = None
        """The latest change that was received."""
        self.failure: ClusterError | None = None
        """The error for another cluster, or for a restored etcd until `start_over`."""
        self.doubts = 0
        """Counts the times when a restored etcd could not be ruled out. Each needs a new base."""
        self._checking, self._counting = threading.Lock(), threading.Lock()
        self._passed_at = 0.0
        """When the last check that passed began."""
        self._checked_at = self._warned_at = 0.0
        self._connections = 0
        self._unconnected_since: float | None = None
        self._breaks = self._breaks_checked = 0

    def connected(self) -> None:
        with self._counting:
            since, self._unconnected_since = self._unconnected_since, None
            self._connections += 1
            if since is not None and time.monotonic() - since > _OUTAGE_SECONDS:
                self.doubts += 1

    def disconnected(self, was_connected: bool, broke: bool) -> None:
        """Report the end of a connection attempt.

        `broke` is False if it ended on schedule, or was stopped.
        """
        with self._counting:
            self._connections -= was_connected
            self._breaks += broke and was_connected
            if not self._connections and self._unconnected_since is None:
                self._unconnected_since = time.monotonic()

    def based(self, newest: Witness | None, replacing: Witness | None, began: float) -> None:
        """Note that a base was read, and `newest` is its latest change."""
        with self._counting:
            if self._unconnected_since is not None and self._unconnected_since < began:
                self._unconnected_since = None
            if self.witness is replacing:
                self.witness = newest

    def start_over(self) -> None:
        """Forget the lost history. The watches must have been stopped."""
        with self._locked():
            if self.witness and self.witness.is_only_in_cache(self._client):
                raise ClusterError(
                    "etcd was restored, but the API server still answers from its old cache. "
                    "Nothing is covered until the API server is restarted."
                )
            self.witness = None
            if isinstance(self.failure, Rewound):
                self.failure = None

    def check(self) -> None:
        """Return once a check that began after this call has passed, or raise ClusterError."""
        asked_at = time.monotonic()
        with self._locked():
            if self.failure:
                raise self.failure
            if self._passed_at > asked_at:
                return
            pause(self._checked_at + _CHECK_INTERVAL_SECONDS - time.monotonic())
            self._checked_at = time.monotonic()
            try:
                self._check()
            except (FatalWatchError, Rewound) as error:
                self.failure = error
                raise
            except (ClusterError, msgspec.DecodeError) as error:
                # Watches try again quietly, and must not take this for a refusal of their type.
                problem = f"Cannot tell whether this is still the same cluster: {error}"
                if self._warned_at <= self._passed_at:
                    self._warned_at = time.monotonic()
                    log.warning("Nothing is covered for now. %s", problem)
                raise ClusterError(problem) from error
            self._passed_at = self._checked_at

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        while not self._checking.acquire(timeout=0.1):
            check_cancelled()
        try:
            yield
        finally:
            self._checking.release()

    def _check(self) -> None:
        # All that is compared is noted first, so that the cluster's answers are no older.
        positions, witness, breaks = self._positions(), self.witness, self._breaks
        reference = self._reference_revision(positions)
        self._identity.check(self._namespaces(), reference)
        for position in positions:
            if reference is not None and position.revision <= reference:
                continue
            # The type may have an etcd of its own, so only its own revision tells.
            own = self._revision_of(position)
            if own is not None and own < position.revision:
                raise Rewound(f"its revision went back from {position.revision} to {own}")
        finding = witness.check(self._client) if witness else "unknown"
        if witness and finding == "undone":
            raise Rewound(f"it has lost the change at revision {witness.revision}")
        if finding == "unknown" and breaks > self._breaks_checked:
            with self._counting:
                self.doubts += 1
        self._breaks_checked = breaks

    def _reference_revision(self, positions: list[Position]) -> int | None:
        usual_first = sorted(positions, key=lambda each: each.type.id not in REFERENCE_TYPES)
        revisions = map(self._revision_of, usual_first[:3])
        return next((revision for revision in revisions if revision is not None), None)

    def _revision_of(self, position: Position) -> int | None:
        try:
            revision = current_revision(self._client.transport, position.type, position.namespace)
        except ApiError:  # Its own watch deals with that.
            return None
        return int(revision) if revision.isdecimal() else None
