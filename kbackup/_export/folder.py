"""Writing a folder of manifests without harming any other file in it."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from kbackup._base.errors import Error, ExistsError
from kbackup._base.text import decode_text
from kbackup._kube.identity import Key

# Names the files that are ours to change. kubectl reads only .yaml, .yml and .json.
LEDGER = ".kbackup-export"
_TEMPORARY = ".kbackup-export.tmp"

_SAFE = re.compile(r"[a-z0-9](?:[a-z0-9.-]{0,98}[a-z0-9])?")
_RESERVED_ON_WINDOWS = re.compile(r"(?:con|prn|aux|nul|com[0-9]|lpt[0-9])(?:\..*)?")
_PART = r"[a-z0-9_][a-z0-9._-]*"
_OWN_PATH = re.compile(rf"(?:cluster|namespaces/{_PART})/{_PART}/{_PART}\.yaml")


def file_name(text: str) -> str:
    """Make a safe file name. Texts that differ, if only in case, give different names."""
    if _SAFE.fullmatch(text) and not _RESERVED_ON_WINDOWS.fullmatch(text):
        return text
    readable = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:80]
    return f"{readable}_{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def path_for(key: Key, type_id: str) -> str:
    """Return an object's path. kubectl walks alphabetically, so Namespaces and CRDs come first."""
    scope = f"namespaces/{file_name(key.namespace)}" if key.namespace else "cluster"
    return f"{scope}/{file_name(type_id)}/{file_name(key.name)}.yaml"


class ExportFolder:
    """A folder in which only the files that its ledger names are changed."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._earlier: set[str] = set()
        self.written: list[str] = []

    def open(self, paths: list[str]) -> None:
        """Check every path, and put them on record, before the first is written."""
        with self._errors():
            self._root.mkdir(parents=True, exist_ok=True)
            ledger = self._inside(LEDGER)
            listed = decode_text(ledger.read_bytes(), ledger) if ledger.exists() else ""
            self._earlier = set(filter(_OWN_PATH.fullmatch, listed.splitlines()))
            for path in paths:
                if self._inside(path).exists() and path not in self._earlier:
                    raise ExistsError(
                        f"{self._root / path} is there already, "
                        "and was not written by kbackup export."
                    )
            self._write_ledger(self._earlier.union(paths))

    def write(self, path: str, text: str, private: bool) -> None:
        with self._errors():
            self._replace(path, text, private)
        self.written.append(path)

    def unwritten(self) -> Iterator[tuple[str, bytes]]:
        """Yield the path and content of each file that only an earlier export wrote."""
        with self._errors():
            for path in sorted(self._earlier.difference(self.written)):
                file = self._inside(path)
                if file.exists():
                    yield path, file.read_bytes()

    def close(self, remove: list[str], keep: Iterable[str]) -> None:
        """Remove some of the unwritten files, and keep others on record."""
        with self._errors():
            for path in remove:
                file = self._inside(path)
                file.unlink(missing_ok=True)
                with contextlib.suppress(OSError):
                    for folder in file.parents[: path.count("/")]:
                        folder.rmdir()
            self._write_ledger({*self.written, *keep})

    def _write_ledger(self, paths: set[str]) -> None:
        self._replace(LEDGER, "".join(f"{path}\n" for path in sorted(paths)), private=False)

    def _replace(self, path: str, text: str, private: bool) -> None:
        """Write beside the file and then rename, so that a full disk costs no earlier file."""
        file = self._inside(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        temporary = file.with_name(_TEMPORARY)
        temporary.unlink(missing_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            with os.fdopen(os.open(temporary, flags, 0o600 if private else 0o666), "wb") as stream:
                stream.write(text.encode())
            temporary.replace(file)
        finally:
            temporary.unlink(missing_ok=True)

    def _inside(self, path: str) -> Path:
        file = self._root / path
        for step in (file, *file.parents[: path.count("/")]):
            if step.is_symlink():
                raise ExistsError(f"{step} is a link, which could lead outside {self._root}.")
        return file

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(f"Cannot write {error.filename or self._root}: {error.strerror}.") from None
