"""Dumping the databases that a restore is about to load into."""

from kbackup._archive.writer import BackupWriter
from kbackup._base.errors import ClusterError, DamagedError
from kbackup._base.threads import run_each
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import Key
from kbackup._kube.types.constants import PODS
from kbackup._model.dumps import SavedDump
from kbackup._model.progress import Meter, ProgressCallback
from kbackup._model.volumes import MoverOptions
from kbackup._restore.volume_types import VolumePlan
from kbackup._volumes.dumps.commands import DUMPS_AT_ONCE, take_dump
from kbackup._volumes.dumps.pods import is_running, pods_by_dump
from kbackup._volumes.objects import VolumeError


class LiveDumps:
    """Dumps each database that holds something into a safety backup."""

    def __init__(
        self, volumes: VolumePlan, client: Client, attempt: BackupWriter, options: MoverOptions
    ) -> None:
        self._volumes, self._client, self._options = volumes, client, options
        self._writer, self._meter = attempt.contents.dumps, Meter(None, "restore")
        self._name = attempt.name
        self.saved: list[SavedDump] = []
        self.refused: dict[Key, str] = {}
        """The workloads that must not be loaded into, each with the reason."""
        self.warnings: list[str] = []
        self.unsaved: list[tuple[Key, str]] = []
        """The workload and the dump's name of each database that is overwritten unsaved."""

    def take(self, callback: ProgressCallback | None) -> None:
        if workloads := self._volumes.dumped_first:
            with Meter(callback, "restore") as self._meter:
                run_each(self._save, workloads, DUMPS_AT_ONCE)

    def _save(self, key: Key) -> None:
        """Dump a workload, once the dumps that it is to get have been read to their ends."""
        dumps = self._volumes.loads[key].dumps
        try:
            for wanted in dumps.values():
                wanted.check()
        except DamagedError as error:
            self.refused[key] = f"its dump cannot be read: {error}".rstrip(".")
            return
        try:
            saved = [dump for name in dumps if (dump := self._dump(key, name))]
            self._writer.read_back(saved)
        except (VolumeError, ClusterError, DamagedError) as error:
            self.refused[key] = f"its present data could not be saved first: {error}".rstrip(".")
        else:
            self.saved += saved

    def _dump(self, key: Key, name: str) -> SavedDump | None:
        def tell(state: str) -> None:
            self._meter.advance(0, f"{key.namespace}/{name}: saving it first, {state}")

        tell("its dump")
        load = self._volumes.loads[key]
        pod = pods_by_dump(key, self._client.all(PODS, key.namespace)).get(name)
        try:
            if pod is None:
                raise VolumeError(f"{name} has no Pod")
            like = load.dumps[name].saved
            dump = take_dump(self._client, pod, name, self._writer, self._options, tell, like)
        except VolumeError as error:
            if isinstance(error.__cause__, ApiError) and error.__cause__.status == 403:
                raise  # The load would be refused too.
            if name not in load.may_go_unsaved:
                advice = "Mend that and run the command again, or pass --allow-unsaved to lose it"
                raise VolumeError(f"{str(error).rstrip('.')}. {advice}") from error
            if pod and is_running(pod):
                self.warnings.append(f"{self._name} lacks the data of {key}: {error}.")
            if name not in load.unfinished:
                self.unsaved.append((key, name))
            return None
        is_torn = load.found is not None and name in load.found.names
        return dump.model_copy(update={"unfinished": str(load.found)}) if is_torn else dump
