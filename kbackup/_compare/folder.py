"""Writing a folder of manifests that holds nothing stale, and harms nothing else."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from kbackup._model.errors import Error, ExistsError
from kbackup._model.identity import Key

# Names the files that are ours to change. kubectl reads only .yaml, .yml and .json.
LEDGER = ".kbackup-export"

_SAFE = re.compile(r"[a-z0-9](?:[a-z0-9.-]{0,98}[a-z0-9])?")
_RESERVED_ON_WINDOWS = re.compile(r"(?:con|prn|aux|nul|com[0-9]|lpt[0-9])(?:\..*)?")
_PART = r"[a-z0-9_][a-z0-9._-]*"
_OWN_PATH = re.compile(rf"(?:cluster|namespaces/{_PART})/{_PART}/{_PART}\.yaml")


def file_name(text: str) -> str:
    """Distinct for distinct texts, even where case is ignored: only a digest adds an underscore."""
    if _SAFE.fullmatch(text) and not _RESERVED_ON_WINDOWS.fullmatch(text):
        return text
    readable = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:80]
    return f"{readable}_{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def path_for(key: Key, type_id: str) -> str:
    """kubectl walks in alphabetical order, and so meets Namespaces and CRDs first."""
    scope = f"namespaces/{file_name(key.namespace)}" if key.namespace else "cluster"
    return f"{scope}/{file_name(type_id)}/{file_name(key.name)}.yaml"


class ExportFolder:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._earlier: set[str] = set()
        self.written: list[str] = []

    def open(self, paths: list[str]) -> None:
        """Check every path, and put them on record, before the first is written."""
        with self._errors():
            self._root.mkdir(parents=True, exist_ok=True)
            ledger = self._inside(LEDGER)
            listed = ledger.read_text().splitlines() if ledger.exists() else []
            self._earlier = set(filter(_OWN_PATH.fullmatch, listed))
            for path in paths:
                if self._inside(path).exists() and path not in self._earlier:
                    raise ExistsError(
                        f"{self._root / path} is there already, and is not an export's."
                    )
            self._write_ledger(self._earlier.union(paths))

    def write(self, path: str, text: str, private: bool) -> None:
        with self._errors():
            file = self._inside(path)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with os.fdopen(os.open(file, flags, 0o600 if private else 0o666), "wb") as stream:
                stream.write(text.encode())
        self.written.append(path)

    def close(self, keep_stale: bool) -> list[str]:
        """Remove what an earlier export wrote and this one did not, and return those paths."""
        stale = [] if keep_stale else sorted(self._earlier.difference(self.written))
        with self._errors():
            for path in stale:
                file = self._inside(path)
                file.unlink(missing_ok=True)
                with contextlib.suppress(OSError):
                    for folder in file.parents[: path.count("/")]:
                        folder.rmdir()
            self._write_ledger(self._earlier.union(self.written).difference(stale))
        return stale

    def _write_ledger(self, paths: set[str]) -> None:
        self._inside(LEDGER).write_bytes("".join(f"{path}\n" for path in sorted(paths)).encode())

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
