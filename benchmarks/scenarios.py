"""The measurements. Each yields rows of: work, target, what was measured, and whether it is met."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import kbackup as library
from benchmarks import workload
from benchmarks.harness import (
    Plane,
    Run,
    control_plane,
    distant,
    in_turns,
    kbackup,
    namespace_names,
    peak_megabytes,
    peer,
    post_for,
    timed,
)
from kbackup._api.stored_backup import objects_of, reader_of
from kbackup._archive.encryption import Recipients
from kbackup._archive.log.format import record_name
from kbackup._archive.log.reader import Timeline
from kbackup._archive.writer import BackupWriter
from kbackup._base.times import now
from kbackup._cluster.client import path_of
from kbackup._kube.manifests import index_items
from tests.support.kube import tool


@dataclass
class Bench:
    plane: Plane
    folder: Path
    bucket: str
    chart: dict[str, Run] = field(default_factory=dict)

    @property
    def store(self) -> Path:
        return self.folder / "store"

    def backup(self, *flags, expected=None, kubeconfig=None) -> Run:
        store = [] if "--store" in flags else ["--store", self.store]
        run = kbackup(
            "backup",
            *flags,
            *store,
            "--kubeconfig",
            kubeconfig or self.plane.kubeconfig,
            "-o",
            "json",
        )
        result = json.loads(run.out)
        assert result["point_in_time"]
        assert expected in (None, result["objects"]), result
        return run

    def floor(self):
        paths = [path_of(type) for type in self.plane.types()]
        return lambda: peer("read_floor", self.plane.kubeconfig, *paths)


def _counted(run: Run, expected: int, count=int) -> Run:
    assert count(run.out) == expected, (count(run.out), expected)
    run.out = ""
    return run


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


def backup_20k(bench: Bench):
    plane, floor = bench.plane, bench.floor()
    total, types = int(floor().out), plane.types()
    encrypted = ["--encrypt-to", library.keygen(bench.folder / "key")]
    ours = {
        "kbackup, folder": [],
        "kbackup, folder, encrypted": encrypted,
        "kbackup, MinIO": ["--store", bench.bucket],
        "kbackup, MinIO, encrypted": ["--store", bench.bucket, *encrypted],
    }
    quick = {
        name: lambda flags=flags: bench.backup(*flags, expected=total)
        for name, flags in ours.items()
    }
    runs = in_turns({"floor": lambda: _counted(floor(), total), **quick}, 7)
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
            "kubectl get": lambda: _counted(
                timed(*kubectl), total, lambda out: len(json.loads(out)["items"])
            ),
            "official client": lambda: _counted(
                peer("official_client", plane.kubeconfig, *kinds), total
            ),
        }
    )
    bench.chart = runs
    for name in ours:
        run = runs[name]
        ratio, lead = run.seconds / runs["floor"].seconds, runs["kubectl get"].seconds / run.seconds
        yield (
            f"Backup of 20,000: {name.removeprefix('kbackup, ')}",
            "at most 1.7 x floor, 5 x faster than kubectl, 150 MB",
            f"{ratio:.2f} x floor ({run.seconds:.2f} s), {lead:.1f} x faster, "
            f"{run.megabytes:.0f} MB",
            ratio <= 1.7 and lead >= 5 and run.megabytes <= 150,
        )


def _restore(bench: Bench, plane: Plane, name: str, *flags, kubeconfig=None):
    before = plane.writes()
    run = kbackup(
        "restore",
        name,
        *flags,
        "--store",
        bench.store,
        "--kubeconfig",
        kubeconfig or plane.kubeconfig,
        "-o",
        "json",
    )
    return run, json.loads(run.out)["counts"], plane.writes() - before


def restore_20k(bench: Bench):
    names = namespace_names(0, 100)
    contents = [each for name in names for each in workload.contents(name)]
    custom = [each for each in contents if each["kind"] == "Widget"]
    waves = [
        [workload.definition(), *map(workload.namespace, names)],
        [each for each in contents if each["kind"] != "Widget"],
        custom,
    ]
    total, writes, afterwards = sum(map(len, waves)), [], {}
    requests = bench.folder / "requests"
    requests.write_text(
        "\n\n".join("\n".join(" ".join(post_for(each)) for each in wave) for wave in waves)
    )

    def floor():
        with control_plane() as empty:
            return _counted(peer("write_floor", empty.kubeconfig, requests), total)

    def restore():
        with control_plane() as empty:
            run, counts, written = _restore(bench, empty, "small")
            assert counts["create"] == total, counts
            writes.append(written / total)
            if not afterwards:
                afterwards.update(_nothing_to_change(bench, empty))
            return run

    runs = in_turns({"bare POSTs": floor, "restore": restore})
    share = runs["bare POSTs"].seconds / runs["restore"].seconds
    rate = total / runs["restore"].seconds
    measured = f"{share:.0%} ({rate:.0f} a second), {max(writes):.2f} writes"
    yield (
        "Restore of 20,000",
        "at least 80% of the floor's rate, 1.1 writes an object",
        measured,
        share >= 0.8 and max(writes) <= 1.1,
    )
    for name in ("Restore that changes nothing", "Diff against the cluster"):
        ratio = afterwards[name].seconds / afterwards["backup"].seconds
        yield (
            name,
            "no writes, at most 3 x a backup",
            f"no writes, {ratio:.2f} x ({afterwards[name].seconds:.1f} s)",
            ratio <= 3,
        )


def _nothing_to_change(bench: Bench, restored: Plane):
    """On the restored cluster, where every UID and address differs from the backup's."""
    flags = ["--store", bench.store, "--kubeconfig", restored.kubeconfig]
    before = restored.writes()
    runs = in_turns(
        {
            "backup": lambda: bench.backup(
                "--store", bench.folder / "other", kubeconfig=restored.kubeconfig
            ),
            "Restore that changes nothing": lambda: kbackup(
                "restore", "small", "--existing", "update", *flags
            ),
            "Diff against the cluster": lambda: kbackup("diff", "small", "--exit-code", *flags),
        }
    )
    assert restored.writes() == before
    return runs


def latency(bench: Bench):
    def restore(*flags):
        with control_plane() as empty, distant(empty, 0.05) as kubeconfig:
            empty.define([workload.definition()])
            run, counts, _ = _restore(
                bench, empty, "small", "-n", "bench-0000,bench-0001", *flags, kubeconfig=kubeconfig
            )
            assert counts["create"] == 402
            return run

    one = ["--concurrency", "1"]
    with distant(bench.plane, 0.05) as far:
        backups = in_turns(
            {
                "parallel": lambda: bench.backup(kubeconfig=far),
                "serial": lambda: bench.backup(*one, kubeconfig=far),
            },
            2,
        )
    restores = in_turns({"parallel": restore, "serial": lambda: restore(*one)}, 1)
    for work, runs in (("Backup of 20,000", backups), ("Restore of 400", restores)):
        gain = runs["serial"].seconds / runs["parallel"].seconds
        yield (
            f"{work}, 50 ms away",
            "at least 4 x faster than `--concurrency 1`",
            f"{gain:.1f} x ({runs['parallel'].seconds:.1f} s)",
            gain >= 4,
        )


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
    timeline, delays = Timeline(reader_of(library.open(bench.store, "live"))), []
    for number in range(1, timeline.last + 1):
        durable = (bench.store / timeline.files.record.prefix / record_name(number)).stat().st_mtime
        revisions = [change.revision for change, _ in timeline.changes([number])]
        delays += [durable - written[each].timestamp() for each in revisions if each in written]
    assert len(delays) == len(written)
    return delays


def large(bench: Bench):
    bench.plane.fill(100, 1000)
    floor = bench.floor()
    total = int(floor().out)
    runs = in_turns(
        {"floor": lambda: _counted(floor(), total), "folder": lambda: bench.backup(expected=total)}
    )
    ratio, run = runs["folder"].seconds / runs["floor"].seconds, runs["folder"]
    measured = f"{ratio:.2f} x floor ({run.seconds:.1f} s), {run.megabytes:.0f} MB"
    yield (
        "Backup of 200,000",
        "at most 1.2 x floor, 200 MB",
        measured,
        ratio <= 1.2 and run.megabytes <= 200,
    )

    whole = bench.backup("large", "--store", bench.bucket, expected=total)
    seconds, chunks = sorted(
        json.loads(peer("one_object", bench.bucket, "large").out) for _ in range(3)
    )[1]
    share = seconds / whole.seconds
    measured = f"{chunks} chunk, {share:.1%} ({seconds:.2f} s)"
    yield (
        "One object of 200,000, from MinIO",
        "at most 2 chunks, under 2% of that backup's time",
        measured,
        chunks <= 2 and share < 0.02,
    )


def planning(bench: Bench):
    _multiply(bench, "small", "tenfold")
    with control_plane() as empty:

        def plan(name):
            return kbackup(
                "restore",
                name,
                "--dry-run",
                "--store",
                bench.store,
                "--kubeconfig",
                empty.kubeconfig,
            )

        plans = in_turns({"20,000": lambda: plan("small"), "200,000": lambda: plan("tenfold")})
    assert "201,001 create" in plans["200,000"].out
    growth, run = plans["200,000"].seconds / plans["20,000"].seconds, plans["200,000"]
    measured = f"{growth:.1f} x the time of 20,000 ({run.seconds:.1f} s), {run.megabytes:.0f} MB"
    yield (
        "Plan for 200,000",
        "linear in their number, at most 500 MB",
        measured,
        growth <= 11 and run.megabytes <= 500,
    )


def _multiply(bench: Bench, name: str, new_name: str) -> None:
    """A plan reads only the backup, so copying its namespaces spares filling a cluster."""
    backup = library.open(bench.store, name)
    snapshot = objects_of(backup)
    with BackupWriter(snapshot.reader.store, new_name, Recipients()) as attempt:
        writer = attempt.contents
        for type in snapshot.types:
            bodies = [body for _, body in snapshot.read(snapshot.entries(type))]
            ours = [body for body in bodies if b'"bench-00' in body]
            batch = writer.batch()
            batch.add(index_items(type, bodies))
            for digit in range(1, 10):
                batch.add(
                    index_items(
                        type, [b.replace(b'"bench-00', b'"bench-0%d' % digit) for b in ours]
                    )
                )
            batch.keep()
        contents = writer.finish(snapshot.details, snapshot.catalog, point_in_time=False)
        attempt.commit(source=backup.source, series="", contents=contents)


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
