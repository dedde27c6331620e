"""A store that lasts as long as the process."""

import io
import secrets
from collections.abc import Iterator
from datetime import datetime

from kbackup._base.arguments import checked
from kbackup._base.times import now
from kbackup.stores._protocol import KeyExistsError, KeyMissingError, Readable, StoredKey, check_key

_named: dict[str, dict[str, tuple[bytes, datetime]]] = {}


class MemoryStore:
    """A Store in memory. Those of one name share their contents; one with none is private."""

    @checked
    def __init__(self, name: str | None = None) -> None:
        self._name = secrets.token_hex(4) if name is None else name
        self._contents = {} if name is None else _named.setdefault(name, {})

    @property
    def url(self) -> str:
        return f"memory://{self._name}"

    def put(self, key: str, data: bytes) -> None:
        value = (data, now())
        if self._contents.setdefault(check_key(key), value) is not value:
            raise KeyExistsError(f"{key} exists already in {self.url}.")

    def open(self, key: str) -> Readable:
        try:
            return io.BytesIO(self._contents[check_key(key)][0])
        except KeyError:
            raise KeyMissingError(f"{key} is missing from {self.url}.") from None

    def list(self, prefix: str) -> Iterator[StoredKey]:
        for key, (data, modified) in self._contents.copy().items():
            if key.startswith(prefix):
                yield StoredKey(key, len(data), modified)

    def delete(self, key: str) -> None:
        self._contents.pop(check_key(key), None)
