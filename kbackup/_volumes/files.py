"""Saving a claim's files to its namespace's repository, and filling a claim from there."""

import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from kbackup._archive.records import digest
from kbackup._base.errors import StoreError, UsageError
from kbackup._base.threads import pause
from kbackup._cluster.client import Client
from kbackup._kube.identity import Key
from kbackup._model.volumes import MoverOptions, SavedVolume
from kbackup._volumes import repositories
from kbackup._volumes.backends import (
    GOOGLE_FILE,
    Variables,
    backend_of,
    file_text,
    refuse_unreachable,
)
from kbackup._volumes.mover_pod import DATA, OWN_FILES, Access, Task, Verb
from kbackup._volumes.mover_watch import Finished
from kbackup._volumes.movers import PATIENCE_SECONDS, Movers
from kbackup._volumes.objects import VolumeError
from kbackup._volumes.users import Workload
from kbackup.stores import Store

Tell = Callable[[str], None]

# The exit statuses of mover.sh.
_SOME_UNREAD, _NOT_EMPTY, _NOT_BEGUN = 3, 90, 91
# For a prune to release the repository.
_TURN_SECONDS = 900


class Files:
    """Moves files between one cluster and one store. Making one checks that movers can reach it."""

    def __init__(
        self,
        client: Client,
        store: Store,
        options: MoverOptions,
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        refuse_unreachable(store.url)
        self._store, self._backend = store, backend_of(store, options.mover_endpoint)
        self._mode, _, self._named = options.mover_credentials.partition(":")
        if self._mode == "scoped" and self._backend.scoped is None:
            raise UsageError(
                "Only S3 has scoped credentials. Pass --mover-credentials secret:NAME, "
                "account:NAME or shared."
            )
        named = {self._mode: self._named} if self._mode in ("secret", "account") else {}
        self.movers = Movers(client, Access(options.mover_image, **named), patience)
        self._creating: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def check_credentials(self) -> None:
        """Fail now if no mover could get any."""
        self._credentials("0" * 32, may_write=False)

    def warnings(self, saving: bool) -> list[str]:
        warnings = list(self._backend.warnings if saving else ())
        if self._mode == "shared":
            warnings.append(
                "Each mover gets your own credentials for the store. Whoever can read its "
                "namespace's Secrets meanwhile can read them."
            )
        host = urlsplit(self._backend.root.removeprefix("s3:")).hostname or ""
        if host in ("localhost", "::1") or host.startswith("127."):
            warnings.append(f"In a Pod, {host} is not the store. Name it with --mover-endpoint.")
        return warnings

    def save(
        self, claim: Key, repository: str, password: str, workload: Workload, node: str, tell: Tell
    ) -> tuple[SavedVolume, str]:
        """Save a claim. Also returns what could not be read, or ""."""

        def run(verb: Verb, variables: Variables) -> Finished:
            name = f"kbackup-{verb}-{secrets.token_hex(6)}"
            variables = self._variables(verb, claim, repository, password) | variables
            task = Task(verb, name, claim.namespace, claim.name, workload, variables, node)
            return self.movers.run(task, tell)[0]

        with self._creating[repository]:
            if not repositories.exists(self._store, repository):
                self._create(repository, run("init", {}))
        status, output = _in_turn(partial(run, "save"), tell)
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
            password_digest=repositories.password_digest(password),
            user=workload.security.get("runAsUser"),
        )
        return volume, "" if status == 0 else f"some files could not be read: {output.cause}"

    def _create(self, repository: str, mover: Finished) -> None:
        made = mover.output.summary
        if mover.status != 0 or not (made.get("config") and made.get("key")):
            cause = mover.output.cause or f"status {mover.status}"
            raise VolumeError(f"its mover could not make a repository: {cause}")
        repositories.create(self._store, repository, made["config"], made["key"])

    def fill(
        self,
        claim: Key,
        volume: SavedVolume,
        password: str,
        workload: Workload,
        overwrite: bool,
        tell: Tell,
    ) -> int:
        """Make a claim hold exactly the saved files. Returns the user that wrote them."""
        assert volume.repository
        name = f"kbackup-fill-{digest(claim.name.encode())[:12]}"
        self.movers.clear(claim.namespace, name)
        variables = self._variables("fill", volume.key, volume.repository, password)
        variables |= {"SNAPSHOT": volume.snapshot, "OVERWRITE": "1" if overwrite else ""}
        workload = replace(workload, user=workload.user or volume.user)
        task = Task("fill", name, claim.namespace, claim.name, workload, variables)
        (status, output), user = self.movers.run(task, tell)
        if status == _NOT_EMPTY:
            reason = "its volume holds other files, which --overwrite-volumes would DELETE"
            raise VolumeError(reason, began=False)
        if status != 0:
            cause = output.cause or f"status {status}"
            raise VolumeError(f"its mover failed: {cause}", began=status != _NOT_BEGUN)
        return user

    def _variables(self, verb: Verb, claim: Key, repository: str, password: str) -> Variables:
        backend = self._backend
        try:
            variables = backend.settings | self._credentials(repository, may_write=verb == "save")
        except StoreError as error:
            raise VolumeError(str(error).rstrip("."), began=False) from error
        options = list(backend.options)
        if backend.authority:
            variables["STORE_AUTHORITY"] = file_text(backend.authority)
            options.append(f"--cacert={OWN_FILES}/STORE_AUTHORITY")
        if GOOGLE_FILE in variables:
            variables["GOOGLE_KEY"] = file_text(variables[GOOGLE_FILE])
            variables[GOOGLE_FILE] = f"{OWN_FILES}/GOOGLE_KEY"
        return variables | {
            "RESTIC_REPOSITORY": backend.root + repository,
            "RESTIC_PASSWORD": password,
            "RESTIC_CACHE_DIR": "/tmp/cache",
            "RESTIC_PROGRESS_FPS": "0.5",
            "OPTIONS": " ".join(options),
            "TASK": verb,
            "DATA": DATA,
            "RESULT": "/dev/termination-log",
            "CLAIM": claim.name,
        }

    def _credentials(self, repository: str, may_write: bool) -> Variables:
        if self._mode == "scoped" and self._backend.scoped:
            return self._backend.scoped(repositories.folder_of(repository), self._named, may_write)
        return self._backend.own() if self._mode == "shared" else {}


def _in_turn(save: Callable[[Variables], Finished], tell: Tell) -> Finished:
    """Run a mover, and again while the repository is being pruned."""
    deadline = time.monotonic() + _TURN_SECONDS
    finished = save({})
    while "already locked" in finished.output.cause and time.monotonic() < deadline:
        tell("another run is using its repository")
        pause(5)
        finished = save({"UNLOCK": "1"})
    return finished
