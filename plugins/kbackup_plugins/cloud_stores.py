"""Google Cloud Storage and Azure Blob Storage, through obstore."""

import contextlib
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from kbackup import Error, StoreError
from kbackup.stores import (
    BucketUrl,
    KeyExistsError,
    KeyLockedError,
    KeyMissingError,
    Readable,
    StoredKey,
    check_key,
)

_RETRIES = {"max_retries": 4, "retry_timeout": timedelta(minutes=2)}
_CLIENT = {"timeout": timedelta(minutes=2), "connect_timeout": timedelta(seconds=10)}
# What the two services say when a retention policy or a hold forbids a deletion.
_LOCKED = ("retentionpolicynotmet", "blobimmutabledueto", "under active", "objectunderactivehold")


def google_store(url: str) -> "ObjectStore":
    """gs://bucket/prefix, with the credentials that Google's own libraries would find."""
    bucket, prefix, _ = BucketUrl.parse(url, [])
    return ObjectStore(url, "GCSStore", bucket, prefix, {})


def azure_store(url: str) -> "ObjectStore":
    """az://container/prefix?account=NAME, with credentials from the AZURE_* variables."""
    container, prefix, options = BucketUrl.parse(url, ["account", "endpoint"])
    names = {"account": "account_name", "endpoint": "endpoint"}
    return ObjectStore(
        url, "AzureStore", container, prefix, {names[k]: v for k, v in options.items()}
    )


class ObjectStore:
    def __init__(self, url: str, backend: str, bucket: str, prefix: str, settings: dict[str, str]):
        try:
            import obstore.exceptions
            import obstore.store
        except ImportError:
            raise Error(
                f"{url.partition(':')[0]}:// needs the 'cloud' extra. Install it with: "
                "pip install 'kbackup-k8s[cloud]' (from a clone: pip install '.[cloud]')."
            ) from None
        self.url, self._prefix, self._errors_of = url, prefix, obstore.exceptions
        client = {**_CLIENT, "allow_http": settings.get("endpoint", "").startswith("http://")}
        with self._errors("open", ""):
            self._store = getattr(obstore.store, backend)(
                bucket, **settings, client_options=client, retry_config=_RETRIES
            )

    def put(self, key: str, data: bytes) -> None:
        with self._errors("write", key):
            self._store.put(self._prefix + check_key(key), data, mode="create")

    def open(self, key: str) -> Readable:
        with self._errors("read", key):
            return _Download(
                self, key, iter(self._store.get(self._prefix + check_key(key)).stream(1 << 20))
            )

    def list(self, prefix: str) -> Iterator[StoredKey]:
        with self._errors("list", prefix):
            for page in self._store.list((self._prefix + prefix) or None, chunk_size=1000):
                for each in page:
                    yield StoredKey(
                        each["path"].removeprefix(self._prefix), each["size"], each["last_modified"]
                    )

    def delete(self, key: str) -> None:
        with contextlib.suppress(KeyMissingError), self._errors("delete", key):
            self._store.delete(self._prefix + check_key(key))

    @contextlib.contextmanager
    def _errors(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except self._errors_of.AlreadyExistsError as error:
            if verb == "delete":  # Azure answers 409 to both.
                raise KeyLockedError(f"{key} in {self.url} is locked.") from error
            raise KeyExistsError(f"{key} exists already in {self.url}.") from None
        except (self._errors_of.BaseError, OSError, ValueError) as error:
            cause = str(error).partition("\n\nDebug source")[0]
            no_container = "ContainerNotFound" in cause or "NoSuchBucket" in cause
            if (
                isinstance(error, FileNotFoundError)
                and verb in ("read", "delete")
                and not no_container
            ):
                raise KeyMissingError(f"{key} is missing from {self.url}.") from None
            locked = verb == "delete" and any(text in cause.lower() for text in _LOCKED)
            # A request's URL can carry a SAS token.
            cause = re.sub(r"\?\S*", "", cause)
            raise (KeyLockedError if locked else StoreError)(
                f"Cannot {verb} {key} in {self.url}: {cause}"
            ) from None


class _Download:
    def __init__(self, store: ObjectStore, key: str, parts: Iterator[Any]) -> None:
        self._store, self._key, self._parts = store, key, parts
        self._unread = memoryview(b"")

    def read(self, size: int, /) -> bytes:
        with self._store._errors("read", self._key):
            self._unread = self._unread or memoryview(bytes(next(self._parts, b"")))
        taken, self._unread = self._unread[:size], self._unread[size:]
        return bytes(taken)

    def close(self) -> None:
        self._parts = iter(())
