"""Google Cloud Storage and Azure Blob Storage, through obstore."""

import contextlib
import re
import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from datetime import timedelta
from typing import Any, TypeVar

import tenacity

from kbackup import Error, StoreError
from kbackup.stores import (
    BucketUrl,
    KeyArchivedError,
    KeyExistsError,
    KeyLockedError,
    KeyMissingError,
    Readable,
    StoredKey,
    check_key,
)
from kbackup_plugins.cloud_credentials import GOOGLE_FAILURE, azure_settings, google_settings

T = TypeVar("T")

# obstore repeats neither a write nor a deletion whose connection broke, nor a listing that was cut
# short. So each call is tried again here, on top of its retries.
_TRIES = 4
_RETRY_FOR = timedelta(minutes=2)
_RETRIES = {"max_retries": 2, "retry_timeout": _RETRY_FOR}
# Metadata that tells which call of `put` wrote an object. Azure allows no hyphen in the name.
_WRITE_ID = "kbackupwrite"
_CLIENT = {"timeout": timedelta(minutes=2), "connect_timeout": timedelta(seconds=10)}
# What the two services say when a retention policy or a hold forbids a deletion.
_LOCKED = ("retentionpolicynotmet", "blobimmutabledueto", "under active", "objectunderactivehold")
_ARCHIVED = ("BlobArchived", "BlobBeingRehydrated")


def google_store(url: str) -> "ObjectStore":
    """gs://bucket/prefix, with the credentials that Google's own libraries would find."""
    bucket, prefix, _ = BucketUrl.parse(url, [])
    return ObjectStore(url, "GCSStore", bucket, prefix, google_settings())


def azure_store(url: str) -> "ObjectStore":
    """az://container/prefix?account=NAME, with credentials from the AZURE_* variables."""
    container, prefix, options = BucketUrl.parse(url, ["account", "endpoint"])
    settings = azure_settings(options.get("account"), options.get("endpoint"))
    return ObjectStore(url, "AzureStore", container, prefix, settings)


class _TransientError(StoreError):
    """No usable answer came. A write may have been carried out all the same."""


class ObjectStore:
    """A Store on one of obstore's back ends."""

    def __init__(self, url: str, backend: str, bucket: str, prefix: str, settings: dict[str, Any]):
        try:
            import obstore.exceptions
            import obstore.store

            if "credential_provider" in settings:
                import google.auth  # noqa: F401
        except ImportError:
            raise Error(
                f"{url.partition(':')[0]}:// needs the 'cloud' extra. Install it with: "
                "pip install 'kbackup-k8s[cloud]' (from a clone: pip install '.[cloud]')."
            ) from None
        self.url, self._prefix, self._errors_of = url, prefix, obstore.exceptions
        self.settings = settings
        """obstore's, from which the movers of volumes take theirs."""
        client = {**_CLIENT, "allow_http": settings.get("endpoint", "").startswith("http://")}
        with self._errors("open", ""):
            self._store = getattr(obstore.store, backend)(
                bucket, **settings, client_options=client, retry_config=_RETRIES
            )

    def put(self, key: str, data: bytes) -> None:
        path, write_id = self._prefix + check_key(key), secrets.token_hex(16)

        def create() -> None:
            self._store.put(path, data, mode="create", attributes={_WRITE_ID: write_id})

        def create_or_recognise() -> None:
            try:
                self._call("write", key, create)
            except KeyExistsError:
                # After a lost answer, a retry meets its own write. Equal bytes would not tell.
                if self._write_id_of(key) != write_id:
                    raise

        _retrying()(create_or_recognise)

    def _write_id_of(self, key: str) -> str | None:
        path = self._prefix + key
        try:
            head = self._call("read", key, lambda: self._store.get(path, options={"head": True}))
        except KeyMissingError:
            # The write that was in the way did not finish, or is deleted by now.
            raise _TransientError(
                f"Cannot write {key} in {self.url}: the store reports a conflict."
            ) from None
        write_id: str | None = head.attributes.get(_WRITE_ID)
        return write_id

    def open(self, key: str) -> Readable:
        path = self._prefix + check_key(key)
        answer = _retrying()(self._call, "read", key, lambda: self._store.get(path))
        return _Download(self, key, iter(answer.stream(1 << 20)))

    def list(self, prefix: str) -> Iterator[StoredKey]:
        seen = set()
        for attempt in _retrying():
            with attempt:
                # A failed listing cannot go on, so each try starts from the beginning.
                for stored in self._list_once(prefix):
                    if stored.key not in seen:
                        seen.add(stored.key)
                        yield stored

    def _list_once(self, prefix: str) -> Iterator[StoredKey]:
        with self._errors("list", prefix):
            pages = iter(self._store.list((self._prefix + prefix) or None, chunk_size=1000))
            while page := _interruptibly(lambda: next(pages, None)):
                for each in page:
                    yield StoredKey(
                        each["path"].removeprefix(self._prefix), each["size"], each["last_modified"]
                    )

    def delete(self, key: str) -> None:
        path = self._prefix + check_key(key)
        with contextlib.suppress(KeyMissingError):
            _retrying()(self._call, "delete", key, lambda: self._store.delete(path))

    def _call(self, verb: str, key: str, request: Callable[[], T]) -> T:
        with self._errors(verb, key):
            return _interruptibly(request)

    @contextlib.contextmanager
    def _errors(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except (self._errors_of.BaseError, OSError, ValueError) as error:
            raise self._translated(error, verb, key) from None

    def _translated(self, error: Exception, verb: str, key: str) -> StoreError:
        # A request's URL can carry a SAS token.
        cause = re.sub(r"\?\S*", "", str(error).partition("\n\nDebug source")[0])
        message = f"Cannot {verb} {key} in {self.url}: {cause}"
        # obstore takes every 409 for "exists already", but Azure has many meanings for it.
        is_conflict = isinstance(error, self._errors_of.AlreadyExistsError)
        if verb == "read" and any(code in cause for code in _ARCHIVED):
            return KeyArchivedError(
                f"{key} in {self.url} is archived. Rehydrate it first, as with "
                "`az storage blob set-tier`."
            )
        if verb == "write" and is_conflict:
            return KeyExistsError(f"{key} exists already in {self.url}.")
        if verb == "delete" and (is_conflict or any(text in cause.lower() for text in _LOCKED)):
            return KeyLockedError(message)
        no_container = "ContainerNotFound" in cause or "NoSuchBucket" in cause
        if isinstance(error, FileNotFoundError) and verb in ("read", "delete") and not no_container:
            return KeyMissingError(f"{key} is missing from {self.url}.")
        if GOOGLE_FAILURE in cause:
            return StoreError(f"Cannot open {self.url}: {cause[cause.index(GOOGLE_FAILURE) :]}")
        if isinstance(error, self._errors_of.GenericError):
            return _TransientError(message)
        return StoreError(re.sub(r"Object at location \S+ already exists: ", "", message))


def _retrying() -> tenacity.Retrying:
    # A first failure is tried again even if it is a timeout that used up the time.
    out_of_time = tenacity.stop_after_attempt(2) & tenacity.stop_after_delay(_RETRY_FOR)
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_TransientError),
        stop=tenacity.stop_after_attempt(_TRIES) | out_of_time,
        wait=tenacity.wait_exponential(multiplier=0.1),
        reraise=True,
    )


def _interruptibly(request: Callable[[], T]) -> T:
    """Keep the main thread out of obstore's native code, where it would not see a signal."""
    if threading.current_thread() is not threading.main_thread():
        return request()
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(request())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True, name="kbackup store").start()
    return future.result()


class _Download:
    def __init__(self, store: ObjectStore, key: str, parts: Iterator[Any]) -> None:
        self._store, self._key, self._parts = store, key, parts
        self._unread = memoryview(b"")

    def read(self, size: int, /) -> bytes:
        if not self._unread:
            part = self._store._call("read", self._key, lambda: next(self._parts, b""))
            self._unread = memoryview(bytes(part))
        taken, self._unread = self._unread[:size], self._unread[size:]
        return bytes(taken)

    def close(self) -> None:
        self._parts = iter(())
