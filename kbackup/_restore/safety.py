"""Saving the live versions of what a restore is about to change."""

import itertools
import os
import shlex
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from kbackup._archive.layout import generated_name
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Details
from kbackup._archive.writer import BackupWriter
from kbackup._base.errors import StoreError
from kbackup._base.threads import stream_each
from kbackup._cluster.client import Client
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._kube.manifests import index_items
from kbackup._restore.types import RestorePlan, Update
from kbackup.stores import Store


class SafetyPlace(NamedTuple):
    """Where a safety backup goes, and what the command that restores it must name."""

    store: Store
    restored: BackupReader
    """The backup being restored, whose recipients it is encrypted to."""
    cluster_flags: list[str]


def save_live_versions(
    plan: RestorePlan,
    client: Client,
    catalog: Catalog,
    place: SafetyPlace,
    existing: str,
    name_kinds: bool,
) -> dict[str, Any]:
    """Write a safety backup of what the plan changes, and return the report's fields about it."""
    objects = []
    for key in sorted(plan.changed_objects()):
        planned = plan.by_key.get(key)
        if type := planned.type if planned else catalog.by_kind(key.group, key.kind):
            objects.append((type, key))
    if not objects:
        return {}
    try:
        name = _write(objects, client, catalog, place)
    except StoreError as error:
        # Freeing a volume or a dependent overwrites only a dead UID, and needs no writable store.
        if not any(
            isinstance(d, Update) and not (d.owners_only or d.fills_in) for d in plan.writes
        ):
            return {"warnings": [f"No safety backup was stored. {error}"]}
        raise StoreError(
            f"Nothing was changed, because the safety backup could not be stored. {error} "
            "Name a store that can be written with --safety-store."
        ) from error
    kinds = {type.id for type, _ in objects} if name_kinds else set()
    return {"safety_backup": name, "undo_command": _undo_command(name, place, existing, kinds)}


def _write(
    objects: list[tuple[ResourceType, Key]], client: Client, catalog: Catalog, place: SafetyPlace
) -> str:
    def read(pair: tuple[ResourceType, Key]) -> Iterator[tuple[Entry, bytes]]:
        type, key = pair
        if raw := client.get_raw(type, key.namespace, key.name):
            yield from index_items(type, [raw])

    source = client.source()
    with BackupWriter(place.store, generated_name("safety"), place.restored.recipients) as attempt:
        writer = attempt.contents
        for _, of_one_type in itertools.groupby(objects, lambda pair: pair[0].id):
            writer.add_all(stream_each(read, list(of_one_type), client.concurrency))
        types = Catalog([*catalog, *(type for type, _ in objects)])
        contents = writer.finish(Details(exhaustive=False), types, point_in_time=False)
        series = f"safety-{source.id[:8]}"
        return attempt.commit(source=source, series=series, safety=True, contents=contents).name


def _undo_command(name: str, place: SafetyPlace, existing: str, kinds: Collection[str]) -> str:
    """The command that restores a safety backup. `kinds` are named so that they may be replaced."""
    store, restored, cluster_flags = place
    words = ["python", "-m", "kbackup", "restore", name, "--store", store.url, *cluster_flags]
    words += ["--existing", "replace" if existing == "replace" else "update"]
    if existing == "replace" and kinds:
        words += ["--kind", ",".join(sorted(kinds))]
    if existing == "replace" and not os.isatty(0):
        words.append("--yes")
    identity = restored.identities.identity
    if restored.record.recipients and identity and os.path.isfile(identity):
        words += ["--identity", os.fspath(identity)]
    return shlex.join(words)
