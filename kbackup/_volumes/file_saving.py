"""Saving the files of claims, each to its namespace's repository."""

import contextlib
import re
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kbackup._archive.records import VolumeData
from kbackup._archive.writer import BackupWriter
from kbackup._base.errors import DamagedError, StoreError, UsageError
from kbackup._base.threads import pause
from kbackup._kube.identity import Key
from kbackup._model.results import Source
from kbackup._model.volumes import SavedVolume
from kbackup._volumes import repositories
from kbackup._volumes.files import Files, Tell
from kbackup._volumes.locks import is_closed, lock_repository
from kbackup._volumes.mover_output import ExitStatus
from kbackup._volumes.mover_pod import Task, Verb
from kbackup._volumes.mover_watch import Finished
from kbackup._volumes.objects import VolumeError
from kbackup._volumes.succession import Succession
from kbackup._volumes.users import Workload
from kbackup.stores import Store

# How long to wait for a prune to release the repository.
_TURN_SECONDS = 900
_TREE = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class ToSave:
    """A claim to save, and where and how its mover runs."""

    claim: Key
    workload: Workload
    node: str = ""
    """The node on which a Pod uses the claim, or ""."""
    is_shared: bool = False
    """Whether the claim's access modes let several nodes mount it."""
    excluded: Sequence[str] = ()
    """restic's patterns for paths to leave out. A leading slash is the volume's root."""
    for_overwrite: bool = False
    """Its files are about to be replaced, so they are saved even if a fill left them unfinished."""


class FileSaver:
    """Saves claims for one backup, from any thread."""

    def __init__(
        self,
        files: Files,
        writer: BackupWriter,
        source: Source,
        cluster_name: str = "",
        passwords: repositories.Passwords | None = None,
    ) -> None:
        self._files, self._writer, self._store = files, writer, writer.store
        self._is_signed = self._writer.signer is not None
        # Unsigned backups and those with a passphrase keep the repositories that they have had.
        has_own = writer.signer and not writer.recipients.wrapped_key
        keys = writer.recipients.public_keys if has_own else ()
        self._succession = Succession(writer.store, source, cluster_name, keys)
        self._passwords = passwords or repositories.Passwords()
        self._preparing: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._repositories: dict[str, str] = {}
        """The repository in use, by namespace."""
        self._written: set[tuple[str, str]] = set()
        """Each namespace and repository that was saved to."""
        self._suspects: dict[str, list[str]] = defaultdict(list)
        """The repositories that failed their check, by namespace.

        They are marked as damaged once a successor works.
        """
        self._squashed: set[Key] = set()
        self._shapes: dict[Key, str] = {}
        self.warnings: list[str] = []

    def save(self, what: ToSave, tell: Tell) -> tuple[SavedVolume, str]:
        """Save a claim, and also return what could not be read, or "".

        Called again for the same claim, it reads only what has changed.
        """
        claim = what.claim
        repository = self._prepared(what, tell)
        password = self._password(repository)
        status, output = mover = self._run_save(what, repository, tell)
        summary, self._shapes[claim] = output.summary, output.noted("shape")
        if status == ExitStatus.HALF_FILLED:
            raise VolumeError(
                "a restore has not finished filling it. If its files are right, delete its file "
                ".kbackup-filling"
            )
        if status not in (0, ExitStatus.SOME_UNREAD) or not summary.get("snapshot_id"):
            raise VolumeError(f"its mover failed: {mover.cause}")
        found = repositories.snapshots_in(self._store, repository, summary["snapshot_id"])
        if len(found) != 1:
            raise VolumeError(
                "its mover wrote to another store than this one; see --mover-endpoint"
            )
        tree = output.noted("tree")
        if self._is_signed and not _TREE.fullmatch(tree):
            raise VolumeError(
                "its mover could not read the id of the saved files, which the signature must "
                f"cover: {output.cause or 'restic did not print it'}"
            )
        self._written.add((claim.namespace, repository))
        for suspect in self._suspects.pop(claim.namespace, ()):
            repositories.mark_damaged(self._store, suspect)
            self.warnings.append(
                f"The repository {repositories.folder_of(suspect)} is damaged, so the files of "
                f"{claim.namespace} were saved anew to another. Run `kbackup verify --all` to see "
                "which earlier backups have lost data."
            )
        volume = SavedVolume(
            namespace=claim.namespace,
            claim=claim.name,
            method="files",
            size=summary["total_bytes_processed"],
            files=summary["total_files_processed"],
            bytes_added=summary.get("data_added_packed", summary["data_added"]),
            complete=status == 0,
            repository=repository,
            snapshot=found[0],
            tree=tree or None,
            half_filled="half-filled" in output.notes or None,
            password=password if self._writer.recipients.public_keys else None,
            password_digest=repositories.password_digest(password),
            user=what.workload.security.get("runAsUser"),
        )
        return volume, "" if status == 0 else f"some files could not be read: {output.cause}"

    def save_for_certain(self, what: ToSave, tell: Tell) -> SavedVolume:
        """Save every file of a claim, and read the files back to verify them.

        They may share data with a damaged pack.
        """
        for _ in range(2):
            volume, unread = self.save(what, tell)
            if unread:
                raise VolumeError(unread)
            password = self._password(str(volume.repository))
            if not (problem := read_whole(self._files, self._store, what, volume, password, tell)):
                return volume
            self._repositories.pop(what.claim.namespace, None)
        raise VolumeError(f"they cannot be read back: {problem}")

    def refuse_if_changed(self, what: ToSave, volume: SavedVolume, tell: Tell) -> None:
        """Raise VolumeError unless a claim still holds just the files that were saved of it."""
        repository = str(volume.repository)
        saved = {"SNAPSHOT": volume.snapshot, "SIZE": str(volume.size), "FILES": str(volume.files)}
        saved["SHAPE"] = self._shapes[what.claim]
        task = replace(_task("compare", what, saved), may_be_root=what.claim not in self._squashed)
        mover, _ = self._files.run(task, repository, self._password(repository), tell)
        if mover.status == ExitStatus.NOT_EMPTY:
            raise VolumeError("something wrote to it after its files were saved; run this again")
        if mover.status:
            raise VolumeError(f"its mover failed: {mover.cause}")

    def lock(self) -> dict[str, str]:
        """Give the saved files the store's lock. Returns, by namespace, why some lack it."""
        found = ((n, lock_repository(self._store, name)) for n, name in sorted(self._written))
        return {namespace: problem for namespace, problem in found if problem}

    def _run_save(self, what: ToSave, repository: str, tell: Tell) -> Finished:
        """Run the mover, and once more as the workload's user if root may not read the files."""
        users: list[int] = []

        def run(variables: dict[str, str]) -> Finished:
            variables["EXCLUDED"] = "\n".join(what.excluded)
            variables["FOR_OVERWRITE"] = "1" if what.for_overwrite else ""
            is_first = not repositories.snapshots_in(self._store, repository)
            variables["IS_FIRST"] = "1" if is_first else ""
            variables["NOTE_TREE"] = "1" if self._is_signed else ""
            task = _task("save", what, variables)
            task = replace(task, may_be_root=what.claim not in self._squashed)
            finished, user = self._files.run(task, repository, self._password(repository), tell)
            users.append(user)
            self._forget(repository, finished.output.noted("parent"))
            return finished

        finished = _in_turn(run, tell)
        is_denied = finished.status == ExitStatus.SOME_UNREAD or "denied" in finished.output.cause
        if is_denied and users[-1] == 0 and what.workload.security.get("runAsUser"):
            self._squashed.add(what.claim)
            second = _in_turn(run, tell)
            return second if second.status == 0 else finished
        return finished

    def _forget(self, repository: str, beginning: str) -> None:
        """Remove the snapshot that a mover made only as a parent. Otherwise prune does that."""
        if not beginning:
            return
        with contextlib.suppress(StoreError):
            found = repositories.snapshots_in(self._store, repository, beginning)
            if len(found) == 1:
                self._store.delete(f"{repositories.folder_of(repository)}snapshots/{found[0]}")

    def _password(self, repository: str) -> str:
        try:
            return self._passwords.of(VolumeData(method="files", repository=repository))
        except UsageError as error:
            raise VolumeError(f"that needs {repositories.PASSWORD_VARIABLE} to be set") from error

    def _prepared(self, what: ToSave, tell: Tell) -> str:
        """Return a sound repository for the claim's namespace. It may have to be made."""
        namespace = what.claim.namespace
        with self._preparing[namespace]:
            if namespace not in self._repositories:
                for name in repositories.generations(self._succession.first_repository(namespace)):
                    if repositories.is_damaged(self._store, name) or is_closed(self._store, name):
                        continue
                    self._writer.announce_writes_to(name)
                    if self._is_sound(name, what, tell):
                        break
                    self._suspects[namespace].append(name)
                self._repositories[namespace] = name
            return self._repositories[namespace]

    def _is_sound(self, repository: str, what: ToSave, tell: Tell) -> bool:
        """Check a repository, or make it if it is new."""

        def run(verb: Verb) -> Finished:
            task = _task(verb, what, {})
            return self._files.run(task, repository, self._password(repository), tell)[0]

        if not repositories.exists(self._store, repository):
            if repositories.snapshots_in(self._store, repository):
                return False
            try:
                self._create(repository, run("init"))
            except DamagedError:
                return False
            return True
        status, output = mover = run("check")
        if status == 0:
            return True
        if status == ExitStatus.DAMAGED or not repositories.has_sound_key(self._store, repository):
            return False
        is_wrong = "wrong password" in output.cause
        hint = f". Its repository has another {repositories.PASSWORD_VARIABLE}" if is_wrong else ""
        raise VolumeError(f"its mover failed: {mover.cause}{hint}")

    def _create(self, repository: str, mover: Finished) -> None:
        made = mover.output.summary
        if mover.status != 0 or not (made.get("config") and made.get("key")):
            raise VolumeError(f"its mover could not make a repository: {mover.cause}")
        repositories.create(self._store, repository, made["config"], made["key"])


def read_whole(
    files: Files, store: Store, what: ToSave, volume: SavedVolume, password: str, tell: Tell
) -> str:
    """Have a mover read every byte of a saved volume. Returns what is wrong with it, or ""."""
    task = _task("read", what, {"SNAPSHOT": volume.snapshot, "TREE": volume.tree or ""})
    mover, _ = files.run(task, str(volume.repository), password, tell)
    if mover.status == ExitStatus.DAMAGED:
        repositories.mark_damaged(store, str(volume.repository))
    return mover.cause if mover.status else ""


def _task(verb: Verb, what: ToSave, variables: dict[str, str]) -> Task:
    claim, name = what.claim, f"kbackup-{verb}-{secrets.token_hex(6)}"
    return Task(
        verb, name, claim.namespace, claim.name, what.workload, variables, what.node, what.is_shared
    )


def _in_turn(save: Callable[[dict[str, str]], Finished], tell: Tell) -> Finished:
    """Run a mover, and again while the repository is being pruned."""
    deadline = time.monotonic() + _TURN_SECONDS
    finished = save({})
    while "already locked" in finished.output.cause and time.monotonic() < deadline:
        tell("another run is using its repository")
        pause(5)
        finished = save({"UNLOCK": "1"})
    return finished
