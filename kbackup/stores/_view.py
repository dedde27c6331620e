"""A versioned store as it was at one moment."""

import re
import threading
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NoReturn
from urllib.parse import unquote

from kbackup._base.errors import StoreError, UsageError
from kbackup._base.times import parse_moment
from kbackup.stores._protocol import (
    KeyMissingError,
    KeyVersion,
    Readable,
    Store,
    StoredKey,
    VersionedStore,
    check_key,
)

PRESENT = datetime.max.replace(tzinfo=UTC)
"""A moment that every version comes before."""

_AS_OF = re.compile(r"[?&]as_of(?:=|&|$)")


class ReadOnlyError(StoreError):
    """The store is a view of the past, which cannot be changed."""


class PastStore:
    """A read-only Store that has each key's newest version from no later than `as_of`.

    The past does not change, so each folder is listed only once.
    """

    def __init__(self, live: VersionedStore, as_of: datetime) -> None:
        self.live, self.as_of = live, as_of
        self.url = live.url_as_of(as_of)
        self._listed: dict[str, dict[str, KeyVersion]] = {}
        self._turns: dict[str, threading.Lock] = {}

    def put(self, key: str, data: bytes) -> None:
        self.refuse_writing()

    def delete(self, key: str) -> None:
        self.refuse_writing()

    def refuse_writing(self) -> NoReturn:
        raise ReadOnlyError(
            f"{self.url} is a read-only view of the bucket as it was, so nothing can be stored in "
            "it or deleted from it."
        )

    def open(self, key: str) -> Readable:
        return self.live.open_version(self.version_of(key))

    def list(self, prefix: str) -> Iterator[StoredKey]:
        for each in self.versions_below(prefix):
            yield StoredKey(each.key, each.size, each.modified)

    def version_of(self, key: str) -> KeyVersion:
        """Return the version that the view shows, or raise KeyMissingError."""
        folder = check_key(key)[: key.rfind("/") + 1]
        if version := self._listing(folder or key).get(key):
            return version
        raise KeyMissingError(f"{key} is missing from {self.url}.")

    def versions_below(self, prefix: str) -> Iterator[KeyVersion]:
        """Yield the version that the view shows of each key below a prefix."""
        return (each for key, each in self._listing(prefix).items() if key.startswith(prefix))

    def _listing(self, prefix: str) -> dict[str, KeyVersion]:
        """Return the listing of this prefix, or an earlier one of a folder above it."""
        above = ["", *(prefix[: slash.end()] for slash in re.finditer("/", prefix)), prefix]
        with self._turns.setdefault(prefix, threading.Lock()):
            for each in reversed(above):
                if each in self._listed:
                    return self._listed[each]
            if not self._listed:
                self.live.check_versioned()
            found = (version_at(own, self.as_of) for own in self.live.versions(prefix))
            self._listed[prefix] = {each.key: each for each in found if each}
            return self._listed[prefix]


def version_at(newest_first: Iterable[KeyVersion], moment: datetime) -> KeyVersion | None:
    """Return what a key held at that moment, or None if it was not there."""
    found = next((each for each in newest_first if each.modified <= moment), None)
    return None if found is None or found.is_deletion else found


def refuse_view(store: Store) -> None:
    """Raise if the store is a view. For a command that would work before its first write."""
    if isinstance(store, PastStore):
        store.refuse_writing()


def names_a_time(url: str) -> bool:
    return bool(_AS_OF.search(url))


def split_as_of(url: str) -> tuple[str, datetime]:
    """Return the URL without its as_of, and that moment."""
    address, _, query = url.partition("?")
    options = query.split("&")
    times = [each.partition("=")[2] for each in options if each.partition("=")[0] == "as_of"]
    others = "&".join(each for each in options if each.partition("=")[0] != "as_of")
    live = f"{address}?{others}" if others else address
    if len(times) != 1 or names_a_time(live):
        raise UsageError(
            "Give as_of once: as ?as_of=TIME if it is the URL's first option, and as &as_of=TIME "
            "after another."
        )
    # Unlike a form's decoding, this keeps the plus sign of an offset.
    return live, parse_moment(unquote(times[0]))


def with_as_of(url: str, moment: datetime) -> str:
    return f"{url}{'&' if '?' in url else '?'}as_of={exact_time(moment)}"


def exact_time(moment: datetime) -> str:
    """Format a moment so that it reads back as the same, and needs no escaping in a URL."""
    text = moment.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="microseconds")
    return f"{text.removesuffix('000').removesuffix('.000')}Z"
