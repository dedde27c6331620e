"""A store in a local or mounted folder."""

import contextlib
import errno
import os
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from kbackup._base.arguments import checked, expand_path
from kbackup._base.errors import StoreError
from kbackup._base.retry import Budget, with_retries
from kbackup.stores._protocol import KeyExistsError, KeyMissingError, Readable, StoredKey, check_key

_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)
# A deletion elsewhere removes folders that it finds empty.
_FOLDER_VANISHED = Budget(5, first_wait=0)


class FileStore:
    """A Store in a folder. Files are private, synced to disk, and appear whole or not at all."""

    @checked
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._root = expand_path(folder).absolute()

    @property
    def url(self) -> str:
        return str(self._root)

    def put(self, key: str, data: bytes) -> None:
        path = self._root / check_key(key)
        # Listed like any key, so that what a crash leaves behind can be found and cleared.
        temporary = path.with_name(f"{path.name}.{secrets.token_hex(4)}.tmp")
        with self._errors("write", key):
            try:
                with os.fdopen(_create(temporary), "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                _publish(temporary, path)
            finally:
                with contextlib.suppress(OSError):
                    temporary.unlink()
            _sync(path.parent)

    def open(self, key: str) -> Readable:
        with self._errors("read", key):
            return (self._root / check_key(key)).open("rb")

    def list(self, prefix: str) -> Iterator[StoredKey]:
        top = self._root / check_key(prefix[:-1]) if prefix else self._root
        with self._errors("list", prefix):
            for folder, _, names in os.walk(top, onerror=_raise_unless_gone):
                for path in (Path(folder, name) for name in names):
                    with contextlib.suppress(FileNotFoundError):
                        status = path.stat()
                        modified = datetime.fromtimestamp(status.st_mtime, UTC)
                        yield StoredKey(
                            path.relative_to(self._root).as_posix(), status.st_size, modified
                        )

    def delete(self, key: str) -> None:
        path = self._root / check_key(key)
        with self._errors("delete", key), contextlib.suppress(FileNotFoundError):
            path.unlink()
            _sync(path.parent)
        with contextlib.suppress(OSError):
            for folder in path.parents[: key.count("/")]:
                folder.rmdir()

    @contextlib.contextmanager
    def _errors(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, FileExistsError):
                raise KeyExistsError(f"{key} exists already in {self.url}.") from None
            if verb == "read" and isinstance(error, FileNotFoundError | IsADirectoryError):
                raise KeyMissingError(f"{key} is missing from {self.url}.") from None
            raise StoreError(f"Cannot {verb} {self._root / key}: {error.strerror}.") from error


def _create(path: Path) -> int:
    def create() -> int:
        _make_folder(path.parent)
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)

    return with_retries(create, _FOLDER_VANISHED.only_for(FileNotFoundError))


def _make_folder(folder: Path) -> None:
    if not folder.exists():
        _make_folder(folder.parent)
        with contextlib.suppress(FileExistsError):
            folder.mkdir(mode=0o700)
        _sync(folder.parent)


def _publish(temporary: Path, path: Path) -> None:
    try:
        os.link(temporary, path)  # Unlike a rename, a link refuses to overwrite.
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        path.touch(0o600, exist_ok=False)
        temporary.replace(path)


def _sync(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
