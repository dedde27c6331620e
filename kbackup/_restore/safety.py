"""Saving the live versions of what a restore is about to change."""

import itertools
import os
import shlex
from collections.abc import Collection, Iterator

from kbackup._archive.layout import generated_name
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Details
from kbackup._archive.writer import BackupWriter
from kbackup._base.threads import stream_each
from kbackup._cluster.client import Client
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._kube.manifests import index_items
from kbackup._restore.types import RestorePlan
from kbackup.stores import Store

AtRisk = list[tuple[ResourceType, Key]]


def at_risk(plan: RestorePlan, catalog: Catalog) -> AtRisk:
    """The live objects that the plan changes, sorted by type."""
    found = []
    for key in plan.changed_objects():
        planned = plan.by_key.get(key)
        if type := planned.type if planned else catalog.by_kind(key.group, key.kind):
            found.append((type, key))
    return sorted(found, key=lambda pair: pair[0].id)


def save_live_versions(
    objects: AtRisk, client: Client, catalog: Catalog, store: Store, restored: BackupReader
) -> str:
    """Write a safety backup, encrypted like the one being restored, and return its name."""

    def read(pair: tuple[ResourceType, Key]) -> Iterator[tuple[Entry, bytes]]:
        type, key = pair
        if raw := client.get_raw(type, key.namespace, key.name):
            yield from index_items(type, [raw])

    source = client.source()
    with BackupWriter(store, generated_name("safety"), restored.recipients) as attempt:
        writer = attempt.contents()
        for _, of_one_type in itertools.groupby(objects, lambda pair: pair[0].id):
            writer.add_all(stream_each(read, list(of_one_type), client.concurrency))
        types = Catalog([*catalog, *(type for type, _ in objects)])
        contents = writer.finish(Details(exhaustive=False), types, point_in_time=False)
        series = f"safety-{source.id[:8]}"
        return attempt.commit(source=source, series=series, safety=True, contents=contents).name


def undo_command(
    name: str,
    store: Store,
    restored: BackupReader,
    cluster_flags: list[str],
    existing: str,
    kinds: Collection[str],
) -> str:
    """The command that restores a safety backup. `kinds` are named so that they may be replaced."""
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
