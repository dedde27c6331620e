"""Giving movers their way into the store, and running them."""

from collections.abc import Callable
from dataclasses import replace
from urllib.parse import urlsplit

from kbackup._base.errors import StoreError, UsageError
from kbackup._cluster.client import Client
from kbackup._model.volumes import MoverOptions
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
from kbackup.stores import Store

Tell = Callable[[str], None]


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

    def run(self, task: Task, repository: str, password: str, tell: Tell) -> tuple[Finished, int]:
        """Run a mover on a repository. Also returns the user that it ran as.

        Every task is safe to run again, and then goes on from where it stopped.
        """
        variables = self._variables(task.verb, task.claim, repository, password) | task.variables
        return self.movers.run(replace(task, variables=variables), tell)

    def _variables(self, verb: Verb, claim: str, repository: str, password: str) -> Variables:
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
            "CLAIM": claim,
        }

    def _credentials(self, repository: str, may_write: bool) -> Variables:
        if self._mode == "scoped" and self._backend.scoped:
            return self._backend.scoped(repositories.folder_of(repository), self._named, may_write)
        return self._backend.own() if self._mode == "shared" else {}
