"""One namespace of a cluster that has many CRDs and is far away, as most users' clusters are."""

import json
import subprocess
import time

from benchmarks import workload
from benchmarks.harness import KBACKUP, Run, control_plane, distant, in_turns, kbackup, peer
from kbackup._cluster.paths import path_of
from tests.support.kube import Kube

_URGENT = ("secrets", "persistentvolumeclaims", "configmaps")


def far_away(bench):
    with control_plane(controllers=True) as plane, distant(plane, 0.05) as kubeconfig:
        plane.define(
            [workload.definition(), *(workload.definition(f"Kind{n}x") for n in range(299))]
        )
        plane.fill(0, 2)
        paths = [path_of(type, "bench-0001") for type in plane.types() if type.namespaced]
        flags = [
            "--store",
            bench.folder / "far",
            "--writer-key",
            bench.writer_key,
            "--kubeconfig",
            kubeconfig,
        ]

        def backup(*more):
            run = kbackup("backup", "-n", "bench-0001", *flags, "-o", "json", *more)
            assert json.loads(run.out)["point_in_time"]
            return run

        lists = backup("-v").err.count("limit=")
        Kube(plane.sandbox).delete("Namespace", None, "bench-0000")
        runs = in_turns(
            {
                "floor": lambda: peer("distant_read_floor", kubeconfig, *paths),
                "backup": backup,
                "rescue": lambda: _until_the_urgent_kinds_are_read("bench-0000", flags),
            },
            7,
        )
    floor, saving, rescuing = (run.seconds for run in runs.values())
    yield (
        "One namespace, 300 CRDs, 50 ms away",
        "at most 1.5 x floor",
        f"{saving / floor:.2f} x floor ({saving:.1f} s), {lists} lists",
        saving / floor <= 1.5,
    )
    yield (
        "A rescue there, until Secrets, claims and ConfigMaps are read",
        "at most 1 x that backup",
        f"{rescuing / saving:.2f} x ({rescuing:.1f} s)",
        rescuing <= saving,
    )


def _until_the_urgent_kinds_are_read(namespace, flags):
    command = [*KBACKUP, "rescue", "-n", namespace, "-v", *map(str, flags)]
    waiting, started = {f"/namespaces/{namespace}/{each}?" for each in _URGENT}, time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            # A list of one object only asks for a revision.
            if "Exact" in line and "limit=1:" not in line and line.rstrip().endswith(": 200"):
                waiting = {path for path in waiting if path not in line}
            if not waiting:
                process.kill()
                return Run(time.perf_counter() - started, 0)
    raise AssertionError(f"The rescue did not read {waiting}.")
