"""Running movers with the settings and credentials that they need for the store."""

import logging
import re
import time
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import urlsplit

from kbackup._base.errors import StoreError, UsageError
from kbackup._base.text import size_text
from kbackup._cluster.client import Client
from kbackup._model.volumes import MoverOptions
from kbackup._volumes import repositories
from kbackup._volumes.backends import (
    GOOGLE_FILE,
    Variables,
    backend_of,
    certificates_in,
    file_text,
    refuse_unreachable,
)
from kbackup._volumes.mover_output import ExitStatus
from kbackup._volumes.mover_patch import MoverPatch
from kbackup._volumes.mover_pod import DATA, OWN_FILES, Access, Task
from kbackup._volumes.mover_watch import Finished
from kbackup._volumes.movers import Movers
from kbackup._volumes.objects import VolumeError
from kbackup._volumes.staging import Staging
from kbackup._volumes.users import Workload
from kbackup.stores import Store
from kbackup.stores._view import PastStore

log = logging.getLogger("kbackup")

Tell = Callable[[str], None]

# botocore renews credentials 15 minutes before they expire. A kubelet takes a minute or two to pass
# them on.
_RENEW_SECONDS = 240
# How often a mover may run. A save resumes. With a restic that needs a restart for new credentials,
# the other tasks start over.
_RUNS = {"save": 12}
_OTHER_RUNS = 2
# An answer to HEAD has no body, and so names no cause.
_EXPIRED = re.compile(
    r"(?i)expiredtoken|token (?:has|is|included) |access key id |access ?denied|40[03] (?:bad|forb)"
)
# A Secret holds 1 MiB, and the variables need some of that.
_FILES_BYTES = 960 * 1024
_AUTHORITY, _GOOGLE_KEY, _AWS_KEYS = "authority.pem", "google.json", "aws-credentials"


class _StagingMovers(Movers):
    """Movers that take the copies which were staged for them along when they are closed."""

    staging: Staging | None = None

    def close(self) -> None:
        super().close()
        if self.staging:
            self.staging.remove()


class Files:
    """Moves files between one cluster and one store. Making one checks that movers can reach it."""

    def __init__(self, client: Client, store: Store, options: MoverOptions) -> None:
        refuse_unreachable(store.url)
        patch = MoverPatch.read(options.mover_patch)
        self._staging = Staging(store) if isinstance(store, PastStore) else None
        live = store.live if isinstance(store, PastStore) else store
        self._backend = backend_of(live, options.mover_endpoint)
        self._mode, _, self._named = options.mover_credentials.partition(":")
        if self._mode == "scoped" and self._backend.scoped is None:
            raise UsageError(
                "Only S3 has scoped credentials. Pass --mover-credentials secret:NAME, "
                "account:NAME or shared."
            )
        authority = self._backend.authority
        self._authority = {_AUTHORITY: certificates_in(authority)} if authority else {}
        _refuse_too_large(self._authority, f"The CA bundle {authority}")
        access = Access(
            options.mover_image,
            secret=self._named if self._mode == "secret" else "",
            account=self._named if self._mode == "account" else "",
            patch=patch,
        )
        self.movers = _StagingMovers(client, access, options._long_timeout)
        self.movers.staging = self._staging
        namespace = client.transport.connection.namespace or "default"
        sample = Task("save", "kbackup-trial", namespace, "claim", Workload(), {})
        self.movers.check_patch(self._equipped(sample, "0" * 32, "", {}))

    def check_credentials(self) -> None:
        """Raise now if no mover could get credentials."""
        _as_files(self._credentials("0" * 32, may_write=False))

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

    def run(self, task: Task, repository: str, password: str, tell: Tell) -> tuple[Finished, int]:
        """Run a mover on a repository. Also returns the user that it ran as.

        Every task is safe to run again, and then goes on from where it stopped.
        """
        if self._staging:
            assert task.verb not in ("save", "init"), "A backup cannot begin in a view."
            repository = self._staging.place_of(repository, tell)
        for run in range(_RUNS.get(task.verb, _OTHER_RUNS)):
            try:
                if run:
                    tell("its mover starts again with fresh credentials")
                    self.movers.clear(task.namespace, task.name)
                result = self._run_once(task, repository, password, tell)
            except VolumeError as error:
                error.began |= run > 0
                raise
            if result is None:
                continue
            mover, _ = result
            # The mover's status could say that the volume is untouched, but an earlier run wrote.
            if run and mover.status and task.verb == "fill":
                raise VolumeError(f"its mover failed: {mover.cause}")
            return result
        raise VolumeError(
            "its mover's credentials keep expiring before it ends. To renew them, kbackup needs "
            "the right to patch Secrets, and a --mover-image with restic 0.15 or later"
        )

    def _run_once(
        self, task: Task, repository: str, password: str, tell: Tell
    ) -> tuple[Finished, int] | None:
        """Run a mover once, and return its result and its user.

        Return None if the credentials expired, which restic may take for a damaged store.
        """
        try:
            keys = _MoverCredentials(
                lambda: self._credentials(repository, may_write=task.verb == "save")
            )
        except StoreError as error:
            raise VolumeError(str(error).rstrip("."), began=False) from error
        equipped = self._equipped(task, repository, password, keys.first)
        try:
            finished, user = self.movers.run(equipped, tell, keys.renewed)
        except VolumeError as error:
            if error.began and keys.explain(str(error)):
                return None
            raise
        has_failed = finished.status not in (0, ExitStatus.SOME_UNREAD)
        if has_failed and any(map(keys.explain, finished.output.problems)):
            return None
        return finished, user

    def _equipped(self, task: Task, repository: str, password: str, credentials: Variables) -> Task:
        """Add what restic needs to a task's own variables."""
        backend, (variables, files) = self._backend, _as_files(credentials)
        options = [*backend.options, *(f"--cacert={OWN_FILES}/{name}" for name in self._authority)]
        variables |= {
            "RESTIC_REPOSITORY": backend.root + repository,
            "RESTIC_PASSWORD": password,
            "RESTIC_CACHE_DIR": "/tmp/cache",
            "RESTIC_PROGRESS_FPS": "0.5",
            "OPTIONS": " ".join(options),
            "TASK": task.verb,
            "DATA": DATA,
            "RESULT": "/dev/termination-log",
            "CLAIM": task.claim,
        }
        return replace(
            task,
            variables=backend.settings | variables | task.variables,
            files=self._authority | files | task.files,
        )

    def _credentials(self, repository: str, may_write: bool) -> Variables:
        if self._mode == "scoped" and self._backend.scoped:
            return self._backend.scoped(repositories.folder_of(repository), self._named, may_write)
        return self._backend.own() if self._mode == "shared" else {}


class _MoverCredentials:
    """One mover's credentials, kept fresh while it runs."""

    def __init__(self, get: Callable[[], Variables]) -> None:
        self._get, self._asked = get, time.monotonic()
        self.first = get()
        self._have_changed = False

    def renewed(self) -> dict[str, str]:
        """Return the mover's credential files if newer ones are due, or else no files."""
        if "AWS_ACCESS_KEY_ID" not in self.first or time.monotonic() - self._asked < _RENEW_SECONDS:
            return {}
        self._asked = time.monotonic()
        try:
            fresh = self._get()
        except StoreError as error:
            log.warning("A mover keeps its credentials for now. %s", error)
            return {}
        self._have_changed |= fresh != self.first
        return _as_files(fresh)[1] if self._have_changed else {}

    def explain(self, failure: str) -> bool:
        """Return whether the mover may have failed by holding on to its first credentials."""
        return self._have_changed and bool(_EXPIRED.search(failure))


def _as_files(credentials: Variables) -> tuple[Variables, dict[str, str]]:
    """Split credentials into a mover's variables and its files."""
    variables, files = dict(credentials), {}
    if path := variables.get(GOOGLE_FILE):
        files[_GOOGLE_KEY] = file_text(path)
        _refuse_too_large(files, f"The key {path}")
        variables[GOOGLE_FILE] = f"{OWN_FILES}/{_GOOGLE_KEY}"
    if "AWS_ACCESS_KEY_ID" in variables:
        # From 0.15 on, restic reads this file before each request. Variables would never change.
        names = [name for name in variables if name.startswith("AWS_")]
        lines = (f"{name.lower()} = {_quoted(variables.pop(name))}\n" for name in names)
        files[_AWS_KEYS] = "[default]\n" + "".join(lines)
        variables["AWS_SHARED_CREDENTIALS_FILE"] = f"{OWN_FILES}/{_AWS_KEYS}"
        variables["AWS_PROFILE"] = "default"
    return variables, files


def _quoted(value: str) -> str:
    """Quote a value for restic's INI reader. Unquoted, # or ; would start a comment."""
    return f'"""{value}"""'


def _refuse_too_large(files: dict[str, str], what: str) -> None:
    if (size := sum(len(text.encode()) for text in files.values())) > _FILES_BYTES:
        raise UsageError(
            f"{what} has {size_text(size)}, which is too much for a mover's Secret. "
            "Name a file with only what the store needs."
        )
