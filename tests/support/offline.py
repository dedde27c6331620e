"""Backups made from manifests, for tests that need no cluster."""

import io
import json

import kbackup
from kbackup._archive.attempt import Attempt
from kbackup._archive.encryption import Lock
from kbackup._archive.records import Details
from kbackup._model.known_types import builtin_catalog
from kbackup._model.manifests import index_items, key_of
from kbackup.stores import open_store
from tests.support import make


def imported(store, name, *manifests, **options):
    stream = io.BytesIO(json.dumps(manifests).encode())
    return kbackup.import_backup(stream, store, name, **options)


def written(store, name, *manifests, gaps=(), **record):
    """With a record of the test's choosing: its time, series, ttl or labels."""
    catalog = builtin_catalog()
    with Attempt(open_store(store), name, Lock()) as attempt:
        writer = attempt.contents()
        for manifest in manifests or [make.config_map("c", meta={"namespace": "a"})]:
            type = catalog.by_kind(*key_of(manifest)[:2])
            writer.add_all(index_items(type, [json.dumps(manifest).encode()]))
        contents = writer.finish(Details(gaps=gaps), catalog, point_in_time=True)
        attempt.commit(
            **{"source": kbackup.Source(id="x", name="prod"), "series": "s", "contents": contents}
            | record
        )
    return kbackup.open(store, name)


GAP = kbackup.Gap(group="", resource="secrets", reason="forbidden")
