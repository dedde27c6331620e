"""Backups made from manifests, for tests that need no cluster."""

import io
import json

import kbackup
from kbackup._archive.commits import read_record
from kbackup._archive.encryption import Recipients
from kbackup._archive.envelope import seal
from kbackup._archive.records import Details
from kbackup._archive.series import Lineage
from kbackup._archive.writer import BackupWriter
from kbackup._backups.shrinkage.series import Summary, losses_to_record, stored_predecessors
from kbackup._kube.manifests import index_items, key_of
from kbackup._kube.types.builtin import builtin_catalog
from kbackup.stores import open_store
from tests.support import make


def imported(store, name, *manifests, **options):
    stream = io.BytesIO(json.dumps(manifests).encode())
    return kbackup.import_backup(stream, store, name, **options)


def written(store, name, *manifests, gaps=(), compared=False, **record):
    """With a record of the test's choosing: its time, series, ttl or labels.

    Unless `compared`, it records no losses and no counts, as a copy or an older release would.
    """
    catalog = builtin_catalog()
    with BackupWriter(open_store(store), name, Recipients()) as attempt:
        writer = attempt.contents
        for manifest in manifests or [make.config_map("c", meta={"namespace": "a"})]:
            type = catalog.by_kind(*key_of(manifest)[:2])
            writer.add_all(index_items(type, [json.dumps(manifest).encode()]))
        contents = writer.finish(Details(gaps=gaps), catalog, point_in_time=True)
        record = {"source": kbackup.Source(id="x", name="prod"), "series": "s"} | record
        if compared:
            new = Summary(name, record.get("created", attempt.started), None, contents, False)
            earlier = stored_predecessors(
                attempt.store, Lineage(**{k: v for k, v in record.items() if k in Lineage._fields})
            )
            record["losses"] = losses_to_record(new, earlier)
        else:
            contents = contents.model_copy(update={"namespace_counts": None})
        attempt.commit(contents=contents, **record)
    return kbackup.open(store, name)


def redate(store, name, created):
    """As if a writer with a wrong clock had made it."""
    opened = open_store(store)
    record = read_record(opened, name).model_copy(update={"created": created})
    opened.delete(f"commits/{name}.json")
    opened.put(f"commits/{name}.json", seal(record))


GAP = kbackup.Gap(group="", resource="secrets", reason="forbidden")
