"""Importing an etcd snapshot of a gigabyte."""

import json
import os
import shutil
import sys
from pathlib import Path

from benchmarks import workload
from benchmarks.harness import control_plane, peer, timed
from kbackup._cluster.paths import path_of
from tests.support.etcd import Etcd
from tests.support.kube import Kube

# The launcher's figure is that of the largest process, which is one of the sandbox's.
_OWN_PEAK = """
import json, resource, sys, time, kbackup
times = [time.monotonic()]
backup = kbackup.import_backup(*sys.argv[1:], progress=lambda _: times.append(time.monotonic()))
unit = 1 if sys.platform == "darwin" else 1024
megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
print(json.dumps([backup.object_count, megabytes, max(b - a for a, b in zip(times, times[1:]))]))
"""


def _large(number):
    metadata = {"name": f"large-{number}", "namespace": f"bench-{number % 100:04}"}
    data = {"blob": os.urandom(25_000).hex()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def etcd_snapshot(bench):
    with control_plane() as plane:
        plane.define([workload.definition()])
        plane.fill(0, 100)
        plane.create(map(_large, range(20_000)))
        expected = int(peer("read_floor", plane.kubeconfig, *map(path_of, plane.types())).out)
        kube = Kube(plane.sandbox)
        Etcd(kube).save()
        snapshot = Path(shutil.move(kube.folder / "snapshot.db", bench.folder))
    run = timed(sys.executable, "-c", _OWN_PEAK, snapshot, bench.folder / "imported")
    objects, megabytes, silence = json.loads(run.out)
    assert objects == expected, (objects, expected)
    yield (
        f"Import of an etcd snapshot of {snapshot.stat().st_size / 1e9:.1f} GB",
        "at most 300 MB without the sandbox, with progress",
        f"{megabytes:.0f} MB ({run.seconds:.0f} s), progress at least every {silence:.0f} s; "
        f"the sandbox's largest process {run.megabytes:,.0f} MB",
        megabytes <= 300,
    )
