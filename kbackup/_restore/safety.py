"""Saving the live versions of what a restore is about to change."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kbackup._archive.records import Details, VolumeData
from kbackup._archive.writer import BackupWriter
from kbackup._base.errors import ClusterError
from kbackup._base.threads import map_each, stream_each
from kbackup._cluster.client import Client
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._kube.manifests import decode, index_items
from kbackup._model.progress import Meter, ProgressCallback
from kbackup._model.results import Source
from kbackup._model.volumes import MoverOptions, SavedVolume
from kbackup._restore.safety_dumps import LiveDumps
from kbackup._restore.types import Delete, RestorePlan, Update
from kbackup._restore.volume_types import VolumePlan
from kbackup._rules.fingerprint import Fingerprinter
from kbackup._volumes.objects import VolumeError

_MOVERS_AT_ONCE = 4


@dataclass(frozen=True)
class SafetyBackup:
    """A stored safety backup. One without a name stands for none."""

    name: str | None = None
    versions: dict[Key, tuple[str, str]] = field(default_factory=dict)
    """The UID of each object in it, and the fingerprint of each that is not just updated."""
    warnings: tuple[str, ...] = ()
    refused: dict[Key, str] = field(default_factory=dict)
    """The claims and workloads whose data must not be overwritten, each with the reason."""
    unsaved_dumps: tuple[tuple[Key, str], ...] = ()
    """The workload and the dump's name of each database that it lacks, and that is overwritten."""


def save_live_versions(
    plan: RestorePlan,
    client: Client,
    catalog: Catalog,
    target: Source,
    attempt: BackupWriter,
    volumes: VolumePlan,
    options: MoverOptions,
    callback: ProgressCallback | None,
) -> SafetyBackup:
    """Write a safety backup of what the plan changes, if it changes anything."""
    objects = []
    for key in sorted(plan.changed_objects()):
        planned = plan.by_key.get(key)
        if type := planned.type if planned else catalog.by_kind(key.group, key.kind):
            objects.append((type, key))
    if not objects:
        return SafetyBackup()
    deletions = (each for each in plan.writes if isinstance(each, Delete))
    going = {each.key for d in deletions for each in (d.live, *d.cascades_to) if not each.is_remade}
    fingerprint, versions = Fingerprinter(), dict[Key, tuple[str, str]]()

    def read(pair: tuple[ResourceType, Key]) -> Iterator[tuple[Entry, bytes]]:
        type, key = pair
        if raw := client.get_raw(type, key.namespace, key.name):
            live = decode(raw)
            uid = live["metadata"].get("uid", "")
            # An update has the object's revision as its precondition, and needs no fingerprint.
            is_updated = key not in going and isinstance(plan.by_key.get(key), Update)
            versions[key] = uid, "" if is_updated else fingerprint(key, live)
            yield from index_items(type, [raw])

    with attempt:
        files = _save_live_files(volumes, attempt, target, callback)
        writer = attempt.contents
        dumps = LiveDumps(volumes, client, attempt, options)
        dumps.take(callback)
        details = Details(
            exhaustive=False,
            volumes=files.saved or None,
            dumps=tuple(dumps.saved) or None,
            warnings=(*files.warnings, *dumps.warnings),
        )
        for _, of_one_type in itertools.groupby(objects, lambda pair: pair[0].id):
            writer.add_all(stream_each(read, list(of_one_type), client.concurrency))
        types = Catalog([*catalog, *(type for type, _ in objects)])
        contents = writer.finish(details, types, point_in_time=False)
        series = f"safety-{target.id[:8]}"
        places = tuple(map(VolumeData.of, files.saved))
        attempt.commit(contents, source=target, series=series, safety=True, volumes=places)
    warnings = attempt.log_warnings(details, writer.counts)
    refused = files.refused | dumps.refused
    return SafetyBackup(attempt.name, versions, warnings, refused, tuple(dumps.unsaved))


class _LiveFiles(NamedTuple):
    saved: tuple[SavedVolume, ...]
    refused: dict[Key, str]
    warnings: tuple[str, ...]


def _save_live_files(
    volumes: VolumePlan,
    attempt: BackupWriter,
    target: Source,
    callback: ProgressCallback | None,
) -> _LiveFiles:
    """Save the files that are about to be overwritten."""
    files, refused = volumes.files, dict[Key, str]()
    if not (files and volumes.overwritten):
        return _LiveFiles((), {}, ())
    saver = files.saver_for(attempt, target)

    def save(key: Key) -> SavedVolume | None:
        def tell(state: str) -> None:
            meter.advance(0, f"{key.namespace}/{key.name}: saving it first, {state}")

        filling = volumes.fillings[key]
        try:
            return files.save_before_overwriting(saver, key, filling.volume, filling.workload, tell)
        except (VolumeError, ClusterError) as error:
            refused[key] = str(error).rstrip(".")
            return None

    with Meter(callback, "restore") as meter, contextlib.closing(files):
        saved = tuple(filter(None, map_each(save, sorted(volumes.overwritten), _MOVERS_AT_ONCE)))
    unlocked = (f"The saved files of {n} are not locked: {why}." for n, why in saver.lock().items())
    return _LiveFiles(saved, refused, (*saver.warnings, *unlocked))
