"""The saved files of one backup, as a restore uses them."""

from collections.abc import Callable, Iterable
from functools import cache, partial

from kbackup._cluster.client import Client
from kbackup._kube.identity import Key
from kbackup._model.volumes import MoverOptions, SavedVolume
from kbackup._volumes import repositories
from kbackup._volumes.files import Files
from kbackup._volumes.users import Workload
from kbackup.stores import Store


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
        password = self._passwords[volume.repository]
        return self._files.fill(claim, volume, password, workload, overwrite, tell)

    def close(self) -> None:
        self._files.movers.close()
