"""Saving the files of claims, each to its namespace's repository."""

import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from kbackup._archive.writer import BackupWriter
from kbackup._base.threads import pause
from kbackup._kube.identity import Key
from kbackup._model.results import Source
from kbackup._model.volumes import SavedVolume
from kbackup._volumes import repositories
from kbackup._volumes.files import Files, Tell
from kbackup._volumes.locks import lock_repository
from kbackup._volumes.mover_pod import Task, Verb
from kbackup._volumes.mover_watch import Finished
from kbackup._volumes.objects import VolumeError
from kbackup._volumes.users import Workload

# An exit status of mover.sh.
_SOME_UNREAD = 3
# For a prune to release the repository.
_TURN_SECONDS = 900


@dataclass(frozen=True)
class ToSave:
    """One claim, and how its mover is to meet it."""

    claim: Key
    workload: Workload
    node: str = ""
    """Where a Pod uses it."""
    is_shared: bool = False
    """Its access modes let several nodes mount it."""
    excluded: Sequence[str] = ()
    """restic's patterns for paths to leave out. A leading slash is the volume's root."""


class FileSaver:
    """Saves claims for one backup, from any thread."""

    def __init__(
        self, files: Files, writer: BackupWriter, source: Source, cluster_name: str = ""
    ) -> None:
        self._files, self._writer, self._source = files, writer, source
        self._store, self._cluster_name = writer.store, cluster_name
        self._password = cache(repositories.derived_password)
        self._preparing: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._repositories: dict[str, str] = {}
        """By namespace."""
        self.warnings: list[str] = []

    def save(self, what: ToSave, tell: Tell) -> tuple[SavedVolume, str]:
        """Save a claim, and also return what could not be read, or "".

        Called again for the same claim, it reads only what has changed.
        """
        claim = what.claim
        repository = self._prepared(what, tell)
        password = self._password(repository)
        task = self._task("save", what)

        def run(variables: dict[str, str]) -> Finished:
            own = replace(task, variables=variables)
            return self._files.run(own, repository, password, tell)[0]

        status, output = _in_turn(run, tell)
        if status not in (0, _SOME_UNREAD) or not output.summary.get("snapshot_id"):
            is_wrong = "wrong password" in output.cause
            hint = (
                f". Its repository has another {repositories.PASSWORD_VARIABLE}" if is_wrong else ""
            )
            raise VolumeError(f"its mover failed: {output.cause or f'status {status}'}{hint}")
        summary = output.summary
        found = repositories.snapshots_in(self._store, repository, summary["snapshot_id"])
        if len(found) != 1:
            raise VolumeError(
                "its mover wrote to another store than this one; see --mover-endpoint"
            )
        volume = SavedVolume(
            namespace=claim.namespace,
            claim=claim.name,
            method="files",
            size=summary["total_bytes_processed"],
            bytes_added=summary.get("data_added_packed", summary["data_added"]),
            complete=status == 0,
            repository=repository,
            snapshot=found[0],
            password=password if self._writer.recipients.public_keys else None,
            password_digest=repositories.password_digest(password),
            user=what.workload.security.get("runAsUser"),
        )
        return volume, "" if status == 0 else f"some files could not be read: {output.cause}"

    def lock(self) -> dict[str, str]:
        """Give the saved files the store's lock. Returns, by namespace, why some lack it."""
        found = {n: lock_repository(self._store, r) for n, r in self._repositories.items()}
        return {namespace: problem for namespace, problem in found.items() if problem}

    def _task(self, verb: Verb, what: ToSave) -> Task:
        claim, name = what.claim, f"kbackup-{verb}-{secrets.token_hex(6)}"
        return Task(
            verb, name, claim.namespace, claim.name, what.workload, {}, what.node, what.is_shared
        )

    def _prepared(self, what: ToSave, tell: Tell) -> str:
        """Return the namespace's repository, and make it if there is none."""
        namespace = what.claim.namespace
        with self._preparing[namespace]:
            if namespace not in self._repositories:
                name = repositories.repository_of(self._source.id, namespace)
                self._writer.announce_writes_to(name)
                if not repositories.exists(self._store, name):
                    task = self._task("init", what)
                    self._create(name, self._files.run(task, name, self._password(name), tell)[0])
                self._repositories[namespace] = name
            return self._repositories[namespace]

    def _create(self, repository: str, mover: Finished) -> None:
        made = mover.output.summary
        if mover.status != 0 or not (made.get("config") and made.get("key")):
            cause = mover.output.cause or f"status {mover.status}"
            raise VolumeError(f"its mover could not make a repository: {cause}")
        repositories.create(self._store, repository, made["config"], made["key"])


def _in_turn(save: Callable[[dict[str, str]], Finished], tell: Tell) -> Finished:
    """Run a mover, and again while the repository is being pruned."""
    deadline = time.monotonic() + _TURN_SECONDS
    finished = save({})
    while "already locked" in finished.output.cause and time.monotonic() < deadline:
        tell("another run is using its repository")
        pause(5)
        finished = save({"UNLOCK": "1"})
    return finished
