"""Putting a repository as it was where movers can read it. restic cannot read versions."""

import logging
import re
import sys
import threading
from collections.abc import Callable, Iterable

from kbackup._archive import layout
from kbackup._archive.blobs import PARALLEL_TRANSFERS
from kbackup._archive.tampering import RESTIC_FILE
from kbackup._archive.writer import CLEAN_UP_SECONDS
from kbackup._base.errors import StoreError
from kbackup._base.text import counted
from kbackup._base.threads import finishes_within, holding, run_each
from kbackup._volumes.objects import VolumeError
from kbackup._volumes.repositories import folder_of
from kbackup.stores._protocol import KeyVersion
from kbackup.stores._view import PRESENT, PastStore

log = logging.getLogger("kbackup")

STAGED = f"{layout.VOLUMES}as-of/"
STAGED_KEY = re.compile(rf"({STAGED}{layout.ATTEMPT}/){layout.REPOSITORY}/{RESTIC_FILE}")
_READ_BY_RESTIC = re.compile(RESTIC_FILE)


class Staging:
    """The copies that one restore makes of a view's repositories, within the bucket."""

    def __init__(self, view: PastStore) -> None:
        self._view = view
        self._places: dict[str, str] = {}
        self._turns: dict[str, threading.Semaphore] = {}
        self._prefixes: list[str] = []

    def place_of(self, repository: str, tell: Callable[[str], None]) -> str:
        """Return the folder below volumes/ that has the repository as it was.

        That is its own if it has not changed, and otherwise a copy, which the first call makes.
        """
        with holding(self._turns.setdefault(repository, threading.Semaphore())):
            if repository not in self._places:
                try:
                    self._places[repository] = self._prepare(repository, tell)
                except StoreError as error:
                    raise VolumeError(str(error).rstrip("."), began=False) from error
            return self._places[repository]

    def _prepare(self, repository: str, tell: Callable[[str], None]) -> str:
        folder, live = folder_of(repository), self._view.live
        then = _restic_files(self._view, folder)
        if then == _restic_files(PastStore(live, PRESENT), folder):
            return repository
        tell(f"copying {counted(len(then), 'file')} of its repository as it was")
        prefix = f"{STAGED}{layout.new_attempt()}/{repository}/"
        self._prefixes.append(prefix)
        try:
            run_each(
                lambda name: live.copy_version(then[name], prefix + name), then, PARALLEL_TRANSFERS
            )
        except StoreError as error:
            raise StoreError(
                f"its repository has changed since then, and a mover can read the older versions "
                f"only from a copy in the bucket. {error} Use `kbackup copy` to bring the backup "
                "from this view to a clean store, and restore it from there"
            ) from error
        return prefix.removeprefix(layout.VOLUMES).rstrip("/")

    def remove(self) -> None:
        """Delete the copies, or warn that they stay. A later mover gets a new copy."""
        prefixes, self._prefixes, self._places = self._prefixes, [], {}
        if not prefixes:
            return
        try:
            # After Ctrl-C or SIGTERM, the store may be the very thing that hangs.
            if isinstance(sys.exception(), Exception | None):
                self._delete(prefixes)
            elif not finishes_within(lambda: self._delete(prefixes), CLEAN_UP_SECONDS):
                raise StoreError("The restore was interrupted.")
        except StoreError as error:
            log.warning("Copies remain in %s until a later prune. %s", STAGED, error)

    def _delete(self, prefixes: Iterable[str]) -> None:
        live = self._view.live
        keys = [each.key for prefix in prefixes for each in live.list(prefix)]
        run_each(live.delete, keys, PARALLEL_TRANSFERS)


def _restic_files(view: PastStore, folder: str) -> dict[str, KeyVersion]:
    named = ((each.key.removeprefix(folder), each) for each in view.versions_below(folder))
    return {name: each for name, each in named if _READ_BY_RESTIC.fullmatch(name)}
