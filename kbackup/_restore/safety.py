"""Saving the live versions of what a restore is about to change."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from kbackup._archive.encryption import Recipients
from kbackup._archive.layout import generated_name
from kbackup._archive.records import Details
from kbackup._archive.writer import BackupWriter
from kbackup._base.threads import stream_each
from kbackup._cluster.client import Client
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._kube.manifests import decode, index_items
from kbackup._model.results import Source
from kbackup._restore.types import Delete, RestorePlan
from kbackup._rules.fingerprint import Fingerprinter
from kbackup.stores import Store


@dataclass(frozen=True)
class SafetyBackup:
    """A stored safety backup. One without a name stands for none."""

    name: str | None = None
    versions: dict[Key, tuple[str, str]] = field(default_factory=dict)
    """The UID of each object in it, and the fingerprint of each that is to be deleted."""
    warnings: tuple[str, ...] = ()


def save_live_versions(
    plan: RestorePlan,
    client: Client,
    catalog: Catalog,
    target: Source,
    store: Store,
    recipients: Recipients,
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
    going = {each.key for d in deletions for each in (d.live, *d.takes_along) if not each.is_remade}
    fingerprint, versions = Fingerprinter(), dict[Key, tuple[str, str]]()

    def read(pair: tuple[ResourceType, Key]) -> Iterator[tuple[Entry, bytes]]:
        type, key = pair
        if raw := client.get_raw(type, key.namespace, key.name):
            live = decode(raw)
            uid = live["metadata"].get("uid", "")
            versions[key] = uid, fingerprint(key, live) if key in going else ""
            yield from index_items(type, [raw])

    with BackupWriter(store, generated_name("safety"), recipients) as attempt:
        writer, details = attempt.contents, Details(exhaustive=False)
        for _, of_one_type in itertools.groupby(objects, lambda pair: pair[0].id):
            writer.add_all(stream_each(read, list(of_one_type), client.concurrency))
        types = Catalog([*catalog, *(type for type, _ in objects)])
        contents = writer.finish(details, types, point_in_time=False)
        series = f"safety-{target.id[:8]}"
        record = attempt.commit(source=target, series=series, safety=True, contents=contents)
    return SafetyBackup(record.name, versions, attempt.log_warnings(details, writer.counts))
