"""Saving the live versions of what a restore is about to change."""

import itertools
from collections.abc import Iterator

from kbackup._archive.encryption import Recipients
from kbackup._archive.layout import generated_name
from kbackup._archive.records import Details
from kbackup._archive.writer import BackupWriter
from kbackup._base.threads import stream_each
from kbackup._cluster.client import Client
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._kube.manifests import index_items
from kbackup._model.results import Source
from kbackup._restore.types import Delete, RestorePlan, Update
from kbackup.stores import Store


def needs_safety_backup(plan: RestorePlan) -> bool:
    """Whether the plan destroys contents. Freeing a volume or a dependent loses only a dead UID."""
    return any(
        isinstance(d, Delete) or (isinstance(d, Update) and not (d.owners_only or d.fills_in))
        for d in plan.writes
    )


def save_live_versions(
    plan: RestorePlan,
    client: Client,
    catalog: Catalog,
    target: Source,
    store: Store,
    recipients: Recipients,
) -> str | None:
    """Write a safety backup of what the plan changes, if anything, and return its name."""
    objects = []
    for key in sorted(plan.changed_objects()):
        planned = plan.by_key.get(key)
        if type := planned.type if planned else catalog.by_kind(key.group, key.kind):
            objects.append((type, key))
    if not objects:
        return None

    def read(pair: tuple[ResourceType, Key]) -> Iterator[tuple[Entry, bytes]]:
        type, key = pair
        if raw := client.get_raw(type, key.namespace, key.name):
            yield from index_items(type, [raw])

    with BackupWriter(store, generated_name("safety"), recipients) as attempt:
        writer = attempt.contents
        for _, of_one_type in itertools.groupby(objects, lambda pair: pair[0].id):
            writer.add_all(stream_each(read, list(of_one_type), client.concurrency))
        types = Catalog([*catalog, *(type for type, _ in objects)])
        contents = writer.finish(Details(exhaustive=False), types, point_in_time=False)
        series = f"safety-{target.id[:8]}"
        return attempt.commit(source=target, series=series, safety=True, contents=contents).name
