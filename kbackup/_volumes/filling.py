"""The saved files of one backup, as a restore uses them."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from typing import Literal

from kbackup._archive.envelope import digest
from kbackup._archive.writer import BackupWriter
from kbackup._base.errors import UsageError
from kbackup._base.text import some_of
from kbackup._cluster.client import Client
from kbackup._kube.identity import Key
from kbackup._kube.types.constants import PODS
from kbackup._model.results import Source
from kbackup._model.volumes import MoverOptions, SavedVolume
from kbackup._volumes import repositories
from kbackup._volumes.file_saving import FileSaver, ToSave, read_whole
from kbackup._volumes.files import Files, Tell
from kbackup._volumes.mover_output import ExitStatus, HalfFilledError
from kbackup._volumes.mover_pod import Task
from kbackup._volumes.objects import VolumeError
from kbackup._volumes.users import Workload, could_mount
from kbackup.stores import Store

OtherFiles = Literal["refuse", "keep", "replace"]
"""What becomes of the files that a volume has, unless its own fill put them there."""

_LOOK_SECONDS = 1
_NOTES = {
    "kept": "its volume still has files, which are kept in place of the saved ones",
    "owners": "its file system did not take the saved owners",
    "modes": "its file system did not take the saved modes",
    "times": "its file system did not take the saved times",
    "attributes": "some extended attributes of its files could not be set",
}


class StoredFiles:
    """Fills claims from a store. Making one refuses what no mover could do."""

    def __init__(
        self, store: Store, client: Client, options: MoverOptions, volumes: Iterable[SavedVolume]
    ) -> None:
        self._store, self._client, self._options = store, client, options
        self._files, self._volumes = Files(client, store, options), tuple(volumes)
        self._files.check_credentials()
        self._passwords = repositories.Passwords(self._volumes)
        for each in self._volumes:
            self._passwords.of(each)
        self._snapshots = cache(partial(repositories.snapshots_in, store))
        self._open = [self._files]
        self._comparisons: dict[Key, Callable[[Tell], None]] = {}
        self.warnings = tuple(self._files.warnings(saving=False))

    def why_gone(self, volume: SavedVolume) -> str:
        assert volume.repository
        if volume.snapshot in self._snapshots(volume.repository):
            return ""
        return f"its files are gone from {repositories.folder_of(volume.repository)}"

    def refuse_if_in_use(self, claim: Key) -> None:
        """Raise VolumeError if a Pod has begun to use a claim since the plan."""
        if users := could_mount(claim.name, self._client.all(PODS, claim.namespace)):
            raise VolumeError(f"{some_of(users, 3)} would use it while it is filled; stop that")

    def saver_for(self, writer: BackupWriter, target: Source) -> FileSaver:
        """Return what saves live files into a safety backup."""
        if writer.store.url != self._store.url:
            try:
                self._open.append(Files(self._client, writer.store, self._options))
            except UsageError as error:
                reason = "Nothing was changed, because the present files must be saved first."
                raise UsageError(f"{reason} {error}") from error
        return FileSaver(self._open[-1], writer, target, passwords=self._passwords)

    def save_before_overwriting(
        self, saver: FileSaver, claim: Key, volume: SavedVolume, workload: Workload, tell: Tell
    ) -> SavedVolume:
        """Check that the backup's files can be read, then save and verify the live files."""
        self.refuse_if_in_use(claim)
        workload = replace(workload, user=workload.user or volume.user)
        what = ToSave(claim, workload, for_overwrite=True)
        password = self._passwords.of(volume)
        if problem := read_whole(self._files, self._store, what, volume, password, tell):
            raise VolumeError(f"its saved files cannot be read: {problem}")
        try:
            present = saver.save_for_certain(what, tell)
        except VolumeError as error:
            raise VolumeError(f"its present files could not be saved first: {error}") from error
        self._comparisons[claim] = partial(saver.refuse_if_changed, what, present)
        return present

    def refuse_if_changed(self, claim: Key, tell: Tell) -> None:
        """Raise VolumeError if a claim's files have changed since they were saved."""
        if compare := self._comparisons.get(claim):
            compare(self._watching(claim, tell))
            # A second try would see the first try's writes as a change.
            del self._comparisons[claim]

    def fill(
        self,
        claim: Key,
        uid: str,
        volume: SavedVolume,
        workload: Workload,
        others: OtherFiles,
        tell: Tell,
    ) -> list[str]:
        """Make a claim hold exactly the saved files, and return any warnings."""
        assert volume.repository
        name = f"kbackup-fill-{digest(claim.name.encode())[:12]}"
        self._files.movers.clear(claim.namespace, name)
        variables = {"SNAPSHOT": volume.snapshot, "OTHER_FILES": others, "CLAIM_UID": uid}
        variables["TREE"] = volume.tree or ""
        variables["KEEP_MARK"] = "1" if volume.half_filled else ""
        if volume.complete:  # In an incomplete volume, the totals include unreadable files.
            variables["SIZE"] = str(volume.size)
            variables["FILES"] = "" if volume.files is None else str(volume.files)
        workload = replace(workload, user=workload.user or volume.user)
        task = Task("fill", name, claim.namespace, claim.name, workload, variables)
        run = partial(
            self._files.run,
            repository=volume.repository,
            password=self._passwords.of(volume),
            tell=self._watching(claim, tell),
        )
        first = {"HAS_OTHER_USER": "1"} if workload.security.get("runAsUser") else {}
        mover, user = run(replace(task, variables=variables | first))
        if mover.status == ExitStatus.SQUASHED:
            mover, user = run(replace(task, may_be_root=False))
        status, output = mover
        if status == ExitStatus.NOT_EMPTY:
            reason = (
                "its volume holds other files. Run this again with --rebind-volumes to keep "
                "them, or with --overwrite-volumes to save and replace them"
            )
            raise VolumeError(reason, began=False)
        if status == ExitStatus.HALF_FILLED:
            reason = (
                "its files are those of an unfinished fill, and may hold later writes. Undo that "
                "restore, or pass --overwrite-volumes to save and replace them. To keep them, "
                "delete its file .kbackup-filling and pass --rebind-volumes"
            )
            raise VolumeError(reason, began=False)
        if status != 0:
            raise VolumeError(
                f"its mover failed: {mover.cause}", began=status != ExitStatus.NOT_BEGUN
            )
        self.refuse_if_in_use(claim)
        if "half-filled" in output.notes:
            raise HalfFilledError(
                "its saved files are back, but an unfinished fill had left them. Overwrite them "
                "from another backup, or to keep them, delete its file .kbackup-filling and "
                "restore it with --rebind-volumes"
            )
        warnings = [_NOTES[each] for each in output.notes if each in _NOTES]
        if user and "kept" not in output.notes:
            return [*warnings, f"its mover may not be root, so user {user} owns all of its files"]
        return warnings

    def _watching(self, claim: Key, tell: Tell) -> Tell:
        """Wrap `tell`, so that it also checks that no Pod has begun to use the claim."""
        checked = 0.0

        def check_and_tell(state: str) -> None:
            nonlocal checked
            if time.monotonic() - checked > _LOOK_SECONDS:
                checked = time.monotonic()
                self.refuse_if_in_use(claim)
            tell(state)

        return check_and_tell

    def close(self) -> None:
        for each in self._open:
            each.movers.close()
