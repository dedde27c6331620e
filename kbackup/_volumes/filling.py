"""The saved files of one backup, as a restore uses them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial

from kbackup._archive.records import digest
from kbackup._cluster.client import Client
from kbackup._kube.identity import Key
from kbackup._model.volumes import MoverOptions, SavedVolume
from kbackup._volumes import repositories
from kbackup._volumes.files import Files
from kbackup._volumes.mover_pod import Task
from kbackup._volumes.objects import VolumeError
from kbackup._volumes.users import Workload
from kbackup.stores import Store

# Exit statuses of mover.sh.
_NOT_EMPTY, _NOT_BEGUN = 90, 91


class StoredFiles:
    """Fills claims from a store. Making one refuses what no mover could do."""

    def __init__(
        self, store: Store, client: Client, options: MoverOptions, volumes: Iterable[SavedVolume]
    ) -> None:
        self._files, volumes = Files(client, store, options), tuple(volumes)
        self._files.check_credentials()
        passwords = repositories.Passwords(volumes)
        self._passwords = {each.repository: passwords.of(each) for each in volumes}
        self._snapshots = cache(partial(repositories.snapshots_in, store))
        self.warnings = tuple(self._files.warnings(saving=False))

    def why_gone(self, volume: SavedVolume) -> str:
        assert volume.repository
        if volume.snapshot in self._snapshots(volume.repository):
            return ""
        return f"its files are gone from {repositories.folder_of(volume.repository)}"

    def fill(
        self,
        claim: Key,
        volume: SavedVolume,
        workload: Workload,
        overwrite: bool,
        tell: Callable[[str], None],
    ) -> int:
        """Make a claim hold exactly the saved files. Returns the user that wrote them."""
        assert volume.repository
        name = f"kbackup-fill-{digest(claim.name.encode())[:12]}"
        self._files.movers.clear(claim.namespace, name)
        variables = {"SNAPSHOT": volume.snapshot, "OVERWRITE": "1" if overwrite else ""}
        workload = replace(workload, user=workload.user or volume.user)
        task = Task("fill", name, claim.namespace, claim.name, workload, variables)
        password = self._passwords[volume.repository]
        (status, output), user = self._files.run(task, volume.repository, password, tell)
        if status == _NOT_EMPTY:
            reason = "its volume holds other files, which --overwrite-volumes would DELETE"
            raise VolumeError(reason, began=False)
        if status != 0:
            cause = output.cause or f"status {status}"
            raise VolumeError(f"its mover failed: {cause}", began=status != _NOT_BEGUN)
        return user

    def close(self) -> None:
        self._files.movers.close()
