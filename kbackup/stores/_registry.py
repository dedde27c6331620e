"""From a URL to a store, by scheme."""

import os
import re
from urllib.parse import unquote

from kbackup._base.errors import UsageError, suggestion
from kbackup.stores._file import FileStore
from kbackup.stores._memory import MemoryStore
from kbackup.stores._protocol import Store
from kbackup.stores._view import PastStore, names_a_time, split_as_of

StoreLike = str | os.PathLike[str] | Store

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(/+)(.*)", re.DOTALL)


def open_store(store: StoreLike | None = None) -> Store:
    """Return the store at a URL or path.

    None is `$KBACKUP_STORE`, or else the user's data folder.
    """
    if store is None:
        store = os.environ.get("KBACKUP_STORE") or default_folder()
    if not isinstance(store, str | os.PathLike):
        if not isinstance(store, Store):
            raise UsageError(f"Expected a URL, a path or a Store, not {type(store).__name__}.")
        return store
    location = os.fspath(store)
    if not location.strip() or "\0" in location:
        raise UsageError("The store must be a path or a URL, such as s3://bucket/prefix.")
    if names_a_time(location):
        return _view_at(location)
    url = _URL.fullmatch(location)
    if url is None:
        return FileStore(location)
    scheme = url[1].lower()
    if len(url[2]) == 1 and scheme != "file":
        # Taking it for a folder would keep the backups on this disk, unnoticed.
        raise UsageError(f"A store URL needs two slashes, as in {scheme}://bucket/prefix.")
    # Imported here because plain paths, the common case, should not wait for it.
    from importlib.metadata import entry_points

    known = entry_points(group="kbackup.stores")
    if scheme not in known.names:
        raise UsageError(
            f"No store handles {scheme}://.{suggestion(scheme, known.names)} "
            f"Installed: {', '.join(sorted(known.names))}."
        )
    opened: Store = known[scheme].load()(location)
    return opened


def _view_at(url: str) -> PastStore:
    # Any other store would take the option for a part of its name, or show the present.
    if not url.lower().startswith("s3://"):
        raise UsageError(
            "as_of needs a versioned bucket on s3://. kbackup cannot read the earlier versions of "
            "any other store."
        )
    from kbackup.stores._s3 import S3Store

    live, moment = split_as_of(url)
    return PastStore(S3Store(live), moment)


def default_folder() -> str:
    import platformdirs

    return os.path.join(platformdirs.user_data_dir("kbackup"), "backups")


def file_store(url: str) -> Store:
    path = unquote(re.sub(r"(?i)^file:(//(localhost(?=/))?)?", "", url))
    if not path.startswith("/") or "\0" in path:
        raise UsageError("A file URL needs an absolute path, as in file:///srv/backups.")
    return FileStore(path)


def memory_store(url: str) -> Store:
    return MemoryStore(url.partition("://")[2])
