"""Backups of the reference workload, and of extreme ones."""

import json
import os
import sys

import kbackup as library
from benchmarks import workload
from benchmarks.bench import Bench, counted
from benchmarks.harness import (
    control_plane,
    in_turns,
    kbackup,
    namespace_names,
    peer,
    timed,
)
from kbackup._cluster.paths import path_of
from tests.support.kube import tool


def start_up():
    runs = in_turns(
        {
            "help": lambda: kbackup("--help"),
            "imports": lambda: timed(sys.executable, "-c", "import kubernetes, boto3"),
        },
        9,
    )
    ratio = runs["help"].seconds / runs["imports"].seconds
    yield (
        "`--help`",
        "at most 0.5 x importing kubernetes and boto3",
        f"{ratio:.2f} x ({runs['help'].seconds:.2f} s)",
        ratio <= 0.5,
    )


def signing(bench: Bench):
    public, writer = library.keygen(bench.folder / "unsigning"), bench.writer_key
    ways = {"encrypted": ["--encrypt-to", public, "--cluster-name", "bench"], "signed": []}
    runs = in_turns(
        {
            name: lambda name=name: bench.backup(*ways[name], "--store", bench.folder / name)
            for name in ways
        },
        21,
    )
    assert all(each.trusted for each in library.backups(bench.folder / "signed", writer_key=writer))
    ratio = runs["signed"].seconds / runs["encrypted"].seconds
    yield (
        "Backup of 20,000: signed with a writer key",
        "at most 1.05 x an encrypted one",
        f"{ratio:.2f} x ({runs['signed'].seconds:.2f} s)",
        ratio <= 1.05,
    )


def backup_20k(bench: Bench):
    plane, floor = bench.plane, bench.floor()
    total, types = int(floor().out), plane.types()
    ours = {
        "kbackup, folder": [],
        "kbackup, folder, plain": ["--store", bench.folder / "plain", "--no-encryption"],
        "kbackup, MinIO": ["--store", bench.bucket],
    }
    quick = {
        name: lambda flags=flags: bench.backup(*flags, expected=total)
        for name, flags in ours.items()
    }
    runs = in_turns({"floor": lambda: counted(floor(), total), **quick}, 15)
    kubectl = [
        tool("kubectl"),
        "--kubeconfig",
        plane.kubeconfig,
        "--cache-dir",
        bench.folder / "cache",
    ]
    kubectl += [
        "get",
        ",".join(type.id for type in types),
        "-A",
        "-o",
        "json",
        "--show-managed-fields",
    ]
    kinds = [f"{type.api_version}:{type.kind}" for type in types]
    runs |= in_turns(
        {
            "kubectl get": lambda: counted(
                timed(*kubectl), total, lambda out: len(json.loads(out)["items"])
            ),
            "official client": lambda: counted(
                peer("official_client", plane.kubeconfig, *kinds), total
            ),
        }
    )
    bench.chart = runs
    for name in ours:
        run = runs[name]
        ratio, lead = run.seconds / runs["floor"].seconds, runs["kubectl get"].seconds / run.seconds
        most = 1.05 * (1.87 if "MinIO" in name else 1.56)
        yield (
            f"Backup of 20,000: {name.removeprefix('kbackup, ')}",
            f"at most {most:.2f} x floor",
            f"{ratio:.2f} x floor ({run.seconds:.2f} s), {lead:.1f} x faster than kubectl, "
            f"{run.megabytes:.0f} MB",
            ratio <= most,
        )
    place = bench.folder / "again", bench.writer_key
    inside = peer("second_call", plane.kubeconfig, *place, *map(path_of, types))
    process, call, again = json.loads(inside.out)
    yield (
        "Backup of 20,000: folder, a later call in one process",
        "",
        f"{again / process:.2f} x floor ({again:.2f} s); "
        f"{again / call:.2f} x the floor without its own start-up",
        None,
    )


def large(bench: Bench):
    bench.plane.fill(100, 1000)
    floor = bench.floor()
    total = int(floor().out)
    runs = in_turns(
        {"floor": lambda: counted(floor(), total), "folder": lambda: bench.backup(expected=total)},
        5,
    )
    ratio, run = runs["folder"].seconds / runs["floor"].seconds, runs["folder"]
    measured = f"{ratio:.2f} x floor ({run.seconds:.1f} s), {run.megabytes:.0f} MB"
    yield (
        "Backup of 200,000",
        "at most 1.05 x floor, 118 MB",
        measured,
        ratio <= 1.05 and run.megabytes <= 118,
    )

    whole = bench.backup("large", "--store", bench.bucket, expected=total)
    seconds, chunks = sorted(
        json.loads(peer("one_object", bench.bucket, "large", bench.identity).out) for _ in range(3)
    )[1]
    share = seconds / whole.seconds
    measured = f"{chunks} chunk, {share:.1%} ({seconds:.2f} s)"
    yield (
        "One object of 200,000, from MinIO",
        "at most 2 chunks, under 2% of that backup's time",
        measured,
        chunks <= 2 and share < 0.02,
    )


def heavy_objects(bench: Bench):
    with control_plane() as plane:

        def heavy(number):
            metadata = {"name": f"heavy-{number}", "namespace": "default"}
            return {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": metadata,
                "data": {"blob": os.urandom(250_000).hex()},
            }

        plane.create(map(heavy, range(2000)))
        flags = ["--store", bench.folder / "heavy"]
        run = in_turns({"heavy": lambda: bench.backup(*flags, kubeconfig=plane.kubeconfig)}, 2)[
            "heavy"
        ]
    assert json.loads(run.out)["objects"] > 2000
    yield (
        "Backup of 2,000 of 500 kB",
        "at most 300 MB",
        f"{run.megabytes:.0f} MB ({run.seconds:.1f} s)",
        run.megabytes <= 300,
    )


def many_types(bench: Bench):
    with control_plane() as plane:
        plane.create(map(workload.namespace, namespace_names(0, 500)))
        plane.define(workload.definition(f"Kind{n}x") for n in range(300))
        requests, types = (
            bench.backup("-v", kubeconfig=plane.kubeconfig).err.count("GET /"),
            len(plane.types()),
        )
    measured = f"{requests} requests for {types} types"
    yield (
        "Backup with 300 CRDs and 500 namespaces",
        "requests follow types plus pages",
        measured,
        requests <= 2 * types + 30,
    )
