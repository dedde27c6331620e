"""A rescue of a deleted namespace, against a backup of one that is the same."""

import json

from benchmarks import workload
from benchmarks.harness import Plane, in_turns, kbackup
from kbackup.sandbox import Sandbox
from tests.support.kube import Kube


def rescue(bench):
    with Sandbox(progress=False) as sandbox:  # The namespace controller does the deleting.
        plane, kube = Plane(sandbox), Kube(sandbox)
        plane.define([workload.definition()])
        plane.fill(0, 2)
        kube.delete("Namespace", None, "bench-0000")
        flags = [
            "--store",
            bench.folder / "rescues",
            "--kubeconfig",
            plane.kubeconfig,
            "-o",
            "json",
        ]
        flags += ["--writer-key", bench.writer_key]
        runs = in_turns(
            {
                "rescue": lambda: kbackup("rescue", "-n", "bench-0000", *flags),
                "backup": lambda: kbackup("backup", "-n", "bench-0001", *flags),
            },
            7,
        )
    rescued, saved = (json.loads(run.out)["objects"] for run in runs.values())
    assert rescued >= workload.OBJECTS_PER_NAMESPACE <= saved, (rescued, saved)
    ratio = runs["rescue"].seconds / runs["backup"].seconds
    yield (
        "Rescue of a deleted namespace of 200",
        "at most 2 x a backup of it",
        f"{ratio:.2f} x ({runs['rescue'].seconds:.2f} s)",
        ratio <= 2,
    )
