"""Plans, restores and diffs of the reference workload."""

import json

import kbackup as library
from benchmarks import workload
from benchmarks.bench import Bench, counted
from benchmarks.harness import (
    KBACKUP,
    PEER,
    Plane,
    control_plane,
    distant,
    in_slices,
    in_turns,
    kbackup,
    namespace_names,
    posts_in,
)
from kbackup._api.stored_backup import opened_of
from kbackup._archive.protection import Protection, writing_keyring
from kbackup._archive.writer import BackupWriter
from kbackup._kube.manifests import index_items


def _restore(bench: Bench, plane: Plane, name: str, *flags, kubeconfig=None):
    before = plane.writes()
    run = kbackup(
        "restore",
        name,
        *flags,
        *bench.reading,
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
    total = sum(map(len, waves))
    requests = posts_in(waves, bench.folder / "requests")

    shares, runs, writes, extra = [], [], [], []
    for number in range(2):
        with control_plane() as bare, control_plane() as empty:
            before = bare.requests(), empty.requests(), empty.writes()
            flags = [*bench.reading, "--kubeconfig", empty.kubeconfig, "-o", "json"]
            pair = in_slices(
                {
                    "bare POSTs": (*PEER, "write_floor", bare.kubeconfig, requests),
                    "restore": (*KBACKUP, "restore", "small", *flags),
                }
            )
            floor, run = counted(pair["bare POSTs"], total), pair["restore"]
            report = json.loads(run.out)
            assert (report["counts"]["create"], bool(report["name"])) == (total, True)
            shares.append(floor.seconds / run.seconds)
            runs.append((floor, run))
            writes.append((empty.writes() - before[2]) / total)
            # The servers also count their own requests, which are the same on both.
            extra.append((empty.requests() - before[1] - bare.requests() + before[0]) / total)
            if number == 0:
                afterwards = nothing_to_change(bench, empty, "small")
    share = sum(shares) / len(shares)
    floor_cpu, cpu = (
        sum(r.cpu_seconds for r in each) / len(runs) for each in zip(*runs, strict=True)
    )
    yield (
        "Restore of 20,000",
        "at least 90% of the floor's rate",
        f"{share:.0%} ({total / run.seconds:.0f} a second). For each object: "
        f"{1 + max(extra):.2f} requests, {max(writes):.2f} writes, and {1000 * cpu / total:.2f} ms "
        f"of CPU, where the floor takes {1000 * floor_cpu / total:.2f}",
        share >= 0.9,
    )
    for name in ("Restore that changes nothing", "Diff against the cluster"):
        ratio = afterwards[name].seconds / afterwards["backup"].seconds
        yield (
            name,
            "no writes, at most 1.8 x a backup",
            f"no writes, {ratio:.2f} x ({afterwards[name].seconds:.1f} s)",
            ratio <= 1.8,
        )


def nothing_to_change(bench: Bench, restored: Plane, name: str):
    """On the restored cluster, where every UID and address differs from the backup's."""
    flags = [*bench.reading, "--kubeconfig", restored.kubeconfig]
    before = restored.writes()
    runs = in_turns(
        {
            "backup": lambda: bench.backup(
                "--store", bench.folder / "other", kubeconfig=restored.kubeconfig
            ),
            "Restore that changes nothing": lambda: kbackup(
                "restore", name, "--existing", "update", *flags
            ),
            "Diff against the cluster": lambda: kbackup("diff", name, "--exit-code", *flags),
        },
        5,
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


def planning(bench: Bench):
    _multiply(bench, "small", "tenfold")
    with control_plane() as empty:

        def plan(name):
            return kbackup(
                "restore",
                name,
                "--dry-run",
                *bench.reading,
                "--kubeconfig",
                empty.kubeconfig,
            )

        plans = in_turns({"20,000": lambda: plan("small"), "200,000": lambda: plan("tenfold")})
    assert "201,001 create" in plans["200,000"].out
    growth, run = plans["200,000"].seconds / plans["20,000"].seconds, plans["200,000"]
    measured = f"{growth:.1f} x ({run.seconds:.1f} s), {run.megabytes:.0f} MB"
    yield (
        "Plan for 200,000",
        "at most 11 x the time of 20,000, 295 MB",
        measured,
        growth <= 11 and run.megabytes <= 295,
    )


def _multiply(bench: Bench, name: str, new_name: str) -> None:
    """A plan reads only the backup, so copying its namespaces spares filling a cluster."""
    backup = library.open(bench.store, name, identity=bench.identity)
    snapshot = opened_of(backup).at()
    store, keys = snapshot.reader.store, writing_keyring(None, None, bench.writer_key, None)
    protection = Protection.of(None, False, keys)
    signer = protection.signer_in(store)
    with BackupWriter(store, new_name, protection.recipients, signer=signer) as attempt:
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
        attempt.commit(source=backup.source, cluster_name="bench", series="", contents=contents)
