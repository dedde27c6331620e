"""Asking the target about a type that it begins to serve during a restore."""

import threading
import time

from kbackup._cluster.client import Client
from kbackup._cluster.discovery import discover
from kbackup._cluster.errors import ApiError
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import ResourceType

# Many objects may wait for one type.
_FRESH_SECONDS = 1


class LateTypes:
    """Completes the types that an import only guessed, once an operator has installed them."""

    def __init__(self) -> None:
        self._catalog, self._read_at = Catalog(()), -float("inf")
        self._lock = threading.Lock()

    def served(self, client: Client, guess: ResourceType) -> ResourceType:
        """Return the type as it is served, or raise the 404 that a write to it would get."""
        with self._lock:
            is_stale = time.monotonic() - self._read_at > _FRESH_SECONDS
            if is_stale and not self._catalog.by_kind(guess.group, guess.kind):
                self._catalog, self._read_at = discover(client.transport), time.monotonic()
            type = self._catalog.by_kind(guess.group, guess.kind)
        if type is None:
            raise ApiError(404, b"the server could not find the requested resource")
        return type.at(guess.version)
