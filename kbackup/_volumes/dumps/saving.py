"""Choosing the Pods of a backup to dump, and dumping them."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from kbackup._archive.dumps import DumpWriter
from kbackup._archive.records import Details
from kbackup._base.errors import ClusterError
from kbackup._base.text import some_of
from kbackup._base.threads import map_each, run_each
from kbackup._cluster.client import Client
from kbackup._kube.identity import Entry, Key
from kbackup._kube.manifests import Manifest, decode
from kbackup._kube.types.constants import CLAIMS, PODS
from kbackup._model.dumps import UNLOADED, SavedDump, Unloaded, dump_gap
from kbackup._model.marks import mark_of
from kbackup._model.progress import Meter
from kbackup._model.results import Gap
from kbackup._model.volumes import MoverOptions
from kbackup._volumes.dumps import annotations
from kbackup._volumes.dumps.commands import DUMPS_AT_ONCE, take_dump
from kbackup._volumes.dumps.pods import (
    DEPLOYMENT,
    STATEFUL_SET,
    expected_dumps,
    is_staying,
    pods_by_dump,
    workload_of,
)
from kbackup._volumes.objects import VolumeError

_KINDS = ("Pod", DEPLOYMENT, STATEFUL_SET, "DaemonSet.apps", "ReplicationController")
_SIGNS = tuple(name.encode() for name in (annotations.DUMP, annotations.K8UP, UNLOADED))


class _ToDump(NamedTuple):
    workload: Key
    name: str


class DumpSaver:
    """Notes a backup's Pods and workloads as they are listed, and then dumps those that ask."""

    def __init__(self, client: Client, options: MoverOptions) -> None:
        self._client, self._options = client, options
        self._asking: dict[str, dict[Key, Manifest]] = defaultdict(dict)
        """The selected objects that name a dump command, by namespace."""
        self._claims: set[Key] = set()
        self._unloaded: dict[Key, Unloaded] = {}
        self.dumps: list[SavedDump] = []
        self._gaps: list[Gap] = []
        self._warnings: list[str] = []

    def note(self, entry: Entry, body: bytes) -> None:
        if entry.type.id == CLAIMS.id:
            self._claims.add(entry.key)
        elif entry.type.qualified_kind in _KINDS and any(sign in body for sign in _SIGNS):
            manifest = decode(body)
            if mark := mark_of(manifest, UNLOADED):
                self._unloaded[entry.key] = Unloaded.parse(mark)
            if annotations.asks_for_dump(manifest):
                self._asking[entry.namespace][entry.key] = manifest

    def run(self, details: Details, writer: DumpWriter, meter: Meter, with_files: bool) -> Details:
        """Take the dumps, and return the details with what came of them."""
        found = map_each(self._choose, sorted(self._asking), self._client.concurrency)
        chosen = [each for of_namespace in found for each in of_namespace]
        run_each(partial(self._dump, writer, meter), chosen, DUMPS_AT_ONCE)
        if not (chosen or self._gaps or self._warnings):
            self._warnings.append(
                f"No selected Pod has the annotation {annotations.DUMP}, so no dump is saved."
            )
        others = self._claims.difference(*(dump.claim_keys for dump in self.dumps))
        if others and not with_files:
            names = some_of(f"{key.namespace}/{key.name}" for key in sorted(others))
            self._warnings.append(
                f"The data of these claims is in no dump, and NOT saved: {names}."
            )
        self.dumps.sort(key=lambda dump: (dump.namespace, dump.name))
        added = {
            "gaps": (*details.gaps, *sorted(self._gaps, key=str)),
            "warnings": (*details.warnings, *sorted(self._warnings)),
            "dumps": tuple(self.dumps) or None,
        }
        return details.model_copy(update=added)

    def _choose(self, namespace: str) -> list[_ToDump]:
        """Return what a namespace should give, whether or not its Pods are there."""
        return sorted(set(self._asked_for(self._asking[namespace])))

    def _asked_for(self, asking: dict[Key, Manifest]) -> Iterator[_ToDump]:
        for key, manifest in asking.items():
            if key.kind == PODS.kind:
                workload = workload_of(manifest)
                # A workload's own template tells which of its Pods are to stay.
                if is_staying(manifest) and (workload == key or workload not in asking):
                    yield from (_ToDump(workload, n) for n in pods_by_dump(workload, [manifest]))
            elif (names := expected_dumps(manifest)) is None:
                yield from self._of_live_pods(key)
            elif names:
                yield from (_ToDump(key, name) for name in names)
            else:
                self._warnings.append(f"{key} has no replicas, so its data is NOT dumped.")

    def _of_live_pods(self, workload: Key) -> list[_ToDump]:
        try:
            return [_ToDump(workload, name) for name in self._pods(workload)]
        except ClusterError as error:
            self._gaps.append(dump_gap(workload, workload.name, str(error).rstrip(".")))
            return []

    def _pods(self, workload: Key) -> dict[str, Manifest]:
        """Read the Pods anew each time, since the dumps before may have taken hours."""
        pods = self._client.all(PODS, workload.namespace)
        asking = pods_by_dump(workload, filter(annotations.asks_for_dump, pods))
        return pods_by_dump(workload, pods) | asking

    def _dump(self, writer: DumpWriter, meter: Meter, what: _ToDump) -> None:
        workload, name = what

        def tell(state: str) -> None:
            meter.advance(0, f"{workload.namespace}/{name}: {state}")

        try:
            tell("its dump")
            if (pod := self._pods(workload).get(name)) is None:
                raise VolumeError("it has no Pod now")
            self.dumps.append(take_dump(self._client, pod, name, writer, self._options, tell))
        except (VolumeError, ClusterError) as error:
            self._gaps.append(dump_gap(workload, name, str(error).rstrip(".")))
        else:
            self._check_loadable(what, pod)

    def _check_loadable(self, what: _ToDump, pod: Manifest) -> None:
        """Name what would keep a restore from bringing this database back."""
        workload, name = what
        if (unloaded := self._unloaded.get(workload)) and name in (
            *unloaded.names,
            *unloaded.withheld,
        ):
            why = (
                f"it may hold only a part of the data, because {unloaded.run} has not finished "
                "loading it. Run that again, or give it up by restoring with --no-dumps"
            )
            self._gaps.append(dump_gap(workload, name, why))
        try:
            problem = "" if annotations.load_command(pod) else f"it has no {annotations.LOAD}"
        except VolumeError as error:
            problem = str(error)
        if problem:
            self._warnings.append(
                f"A restore cannot load the dump of {workload.namespace}/{name}, because {problem}."
            )
