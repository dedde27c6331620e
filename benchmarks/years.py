"""A store with years of backups, on MinIO."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import kbackup as library
from benchmarks.harness import in_turns, kbackup, peer
from kbackup._archive.commits import read_record
from kbackup._archive.envelope import seal
from kbackup._archive.overview import refresh_hints
from kbackup._base.times import now
from kbackup.stores import open_store
from tests.support import make
from tests.support.object_stores import running_minio
from tests.support.offline import written

_CLUSTERS = 12


def years(bench):
    with running_minio() as minio:
        urls = {count: _filled(minio.url(), count) for count in (100, 1000, 10_000)}
        figures = dict(zip(urls, json.loads(peer("choosing", *urls.values()).out), strict=True))
    for count, own in figures.items():
        ratio = own["latest"] / figures[100]["latest"]
        yield (
            f"`latest` among {count:,} backups of {_CLUSTERS} clusters",
            "at most 3 x that among 100, the listing apart",
            f"{ratio:.1f} x ({own['latest']:.2f} s, and {own['listing']:.2f} s of listing), "
            f"{own['latest records']} records; `status` reads {own['status records']}",
            ratio <= 3,
        )
    yield _history(bench)


def _filled(url, count):
    """Each cluster's newest backup is real. Of the others, there are only the records."""
    store, real = open_store(url), []
    for number in range(_CLUSTERS):
        name = f"cluster-{number}"
        lineage = {"cluster_name": name, "series": name, "named_series": f"named-{name}"}
        written(store, name, compared=True, source=library.Source(id=name, name=name), **lineage)
        real.append(read_record(store, name))

    def put(number):
        own = {"name": f"backup-{number}", "created": now() - timedelta(minutes=5 * number)}
        record = real[number % _CLUSTERS].model_copy(update=own)
        store.put(f"commits/{record.name}.json", seal(record))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put, range(_CLUSTERS, count)))
    refresh_hints(store)
    return url


def _history(bench):
    def trace(count):
        store = bench.folder / f"history-{count}"
        for number in range(count):
            data = {"data": f"{number:06}" * 10_000}
            maps = (make.config_map(f"c{n}", meta={"namespace": "a"}) for n in range(50))
            small = make.config_map("traced", meta={"namespace": "a"}) | {
                "data": {"n": str(number)}
            }
            written(store, f"b{number}", small, *(each | {"data": data} for each in maps))
        return lambda: kbackup("history", "cm/traced", "-n", "a", "--store", store)

    few, many = in_turns({"20": trace(20), "200": trace(200)}, 1).values()
    return (
        "`history` through 200 backups of 3 MB",
        "at most 1.2 x the memory for 20",
        f"{many.megabytes / few.megabytes:.2f} x ({many.megabytes:.0f} MB)",
        many.megabytes <= 1.2 * few.megabytes,
    )
