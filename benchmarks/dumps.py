"""Dumping on the test node, beside `kubectl exec` piped to `zstd`."""

import json
import shlex
from urllib.parse import urlsplit

import kbackup as library
from benchmarks.harness import in_turns, kbackup, timed
from tests.node.cluster import running_node
from tests.support import make
from tests.support.kube import common_tool, tool
from tests.support.object_stores import running_minio

_BLOCK_BYTES = 10_000_000
_SMALL, _LARGE = 50, 200


def dumps(bench):
    keys = bench.identity, bench.writer_key
    with running_minio() as minio, running_node(urlsplit(minio.endpoint).port) as node:
        ns = node.kube.new_namespace("dumps")
        node.kube.create(ns, make.pod("db", image=node.image))
        node.running(ns, "db")
        rows = f"head -c {_BLOCK_BYTES} /dev/urandom | base64 | head -c {_BLOCK_BYTES} >/tmp/rows"
        node.exec(ns, "db", "sh", "-c", rows)
        small, large = (_compare(bench, node, ns, keys, size) for size in (_SMALL, _LARGE))
    ratio = large["kbackup"].seconds / large["kubectl"].seconds
    yield (
        f"A dump of {_LARGE} MB",
        "at most 1.2 x `kubectl exec` piped to `zstd`",
        f"{ratio:.2f} x ({large['kubectl'].seconds:.0f} s)",
        ratio <= 1.2,
    )
    peaks = small["kbackup"].megabytes, large["kbackup"].megabytes
    yield (
        "kbackup's memory for that",
        f"the same as for {_SMALL} MB",
        f"{peaks[1]:.0f} MB and {peaks[0]:.0f} MB",
        peaks[1] <= 1.1 * peaks[0],
    )


def _compare(bench, node, ns, keys, megabytes):
    identity, writer = keys
    command = ["cat", *["/tmp/rows"] * (megabytes * 10**6 // _BLOCK_BYTES)]
    annotations = {"kbackup.io/dump-command": json.dumps(command)}
    node.kube.patch("Pod", ns, "db", {"metadata": {"annotations": annotations}})
    where = ["-n", ns, "--kubeconfig", str(node.kube.kubeconfig)]

    def bare():
        execute = shlex.join([str(tool("kubectl")), "exec", *where, "db", "--", *command])
        pack = shlex.join([str(common_tool("zstd")), "-qfo", str(bench.folder / "bare.zst")])
        return timed("/bin/sh", "-c", f"{execute} | {pack}")

    def ours():
        keeping = ["--store", bench.folder / "dumps", "--writer-key", writer]
        run = kbackup("backup", "--dumps", *where, *keeping, "-o", "json")
        saved = library.open(bench.folder / "dumps", json.loads(run.out)["name"], identity=identity)
        assert saved.dumps[0].size == megabytes * 10**6
        return run

    return in_turns({"kubectl": bare, "kbackup": ours})
