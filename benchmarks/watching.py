"""A continuous backup under load."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import kbackup as library
from benchmarks import workload
from benchmarks.bench import Bench
from benchmarks.harness import (
    namespace_names,
    peak_megabytes,
    post_for,
)
from kbackup._api.stored_backup import opened_of
from kbackup._archive.log.format import record_name
from kbackup._archive.log.reader import Timeline
from kbackup._base.times import now


def continuous(bench: Bench):
    plane, seconds = bench.plane, 20
    extra = [workload.definition(f"Kind{n}x") for n in range(200 - len(plane.types()))]
    plane.define(extra)
    command = [
        sys.executable,
        "-m",
        "kbackup",
        "watch",
        "live",
        "--store",
        bench.store,
        "--writer-key",
        bench.writer_key,
        "--kubeconfig",
        plane.kubeconfig,
    ]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as watcher:
        assert any("Watching" in line for line in watcher.stderr)
        deadline, written = time.monotonic() + seconds, {}

        def write(namespace):
            count = 0
            while time.monotonic() < deadline:
                name, count = f"configmap-{count % 70}", count + 1
                patch = json.dumps({"metadata": {"annotations": {"n": str(count)}}})
                path = f"/api/v1/namespaces/{namespace}/configmaps/{name}"
                answer = json.loads(
                    plane.request("PATCH", path, patch, "application/merge-patch+json")
                )
                written[answer["metadata"]["resourceVersion"]] = now()

        with ThreadPoolExecutor(16) as pool:
            list(pool.map(write, namespace_names(0, 16)))
        time.sleep(5)
        megabytes = peak_megabytes(watcher.pid)
        watcher.kill()
    delays = _delays_until_durable(bench, written)
    for definition in extra:
        plane.request("DELETE", f"{post_for(definition)[0]}/{definition['metadata']['name']}")
    while len(plane.types()) > 200 - len(extra):
        time.sleep(1)
    yield (
        "Watch on 20,000 objects and 200 types",
        "keeps up, durable in 5 s, under 200 MB",
        f"all of {len(written) / seconds:.0f} writes a second, "
        f"durable in at most {max(delays):.1f} s, {megabytes:.0f} MB",
        max(delays) <= 5 and megabytes < 200,
    )


def _delays_until_durable(bench: Bench, written):
    live = library.open(bench.store, "live", identity=bench.identity)
    timeline, delays = Timeline(opened_of(live).reader), []
    for number in range(1, timeline.last + 1):
        durable = (
            (bench.store / timeline.reader.record.prefix / record_name(number)).stat().st_mtime
        )
        revisions = [change.revision for change, _ in timeline.changes([number])]
        delays += [durable - written[each].timestamp() for each in revisions if each in written]
    assert len(delays) == len(written)
    return delays
