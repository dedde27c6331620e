"""A cluster as people have them: large CRDs, Helm releases, Pods, and controllers at work."""

import base64
import gzip
import json
import random
from concurrent.futures import ThreadPoolExecutor

from benchmarks import workload
from benchmarks.bench import Bench
from benchmarks.harness import control_plane, in_turns, kbackup, namespace_names, peer, posts_in
from tests.support import make
from tests.support.kube import Kube, eventually

_DEFINITIONS, _NAMESPACES, _RELEASES, _REPLICAS, _REVISIONS = 100, 25, 8, 5, 3


def realistic(reference: Bench):
    with control_plane(controllers=True) as plane:
        (folder := reference.folder / "realistic").mkdir()
        bench = Bench(plane, folder, reference.bucket)
        _fill(plane)
        saved = json.loads(bench.backup("realistic").out)
        flags = [*bench.reading, "--kubeconfig", plane.kubeconfig]
        runs = in_turns(
            {
                "floor": bench.floor(),
                "backup": bench.backup,
                "diff": lambda: kbackup("diff", "realistic", "--exit-code", *flags),
                "restore": lambda: kbackup("restore", "realistic", "--existing=update", *flags),
            },
            5,
        )
    posting, restore = _into_empty_clusters(bench)
    floor, backup, diff, unchanged = (run.seconds for run in runs.values())
    yield (
        f"Realistic cluster of {saved['objects']:,} objects: backup",
        "",
        f"{backup / floor:.2f} x floor ({backup:.1f} s), {runs['backup'].megabytes:.0f} MB",
        None,
    )
    yield (
        "Its diff; its restore that changes nothing",
        "",
        f"{diff / backup:.2f} and {unchanged / backup:.2f} x its backup",
        None,
    )
    created = json.loads(restore.out)["counts"]["create"]
    share = posting.seconds / restore.seconds
    yield (
        "Its restore into an empty cluster",
        "at least 85% of the floor's rate",
        f"{share:.0%}: {created:,} objects in {restore.seconds:.0f} s, "
        f"{restore.cpu_seconds:.0f} s of CPU, {restore.megabytes:.0f} MB",
        share >= 0.85,
    )


def _into_empty_clusters(bench):
    """The floor and the restore. Single runs differ by a third, with what the controllers do."""
    posts = posts_in(_waves(), bench.folder / "posts")

    def post():
        with control_plane(controllers=True) as bare:
            return peer("write_floor", bare.kubeconfig, posts)

    def restore():
        with control_plane(controllers=True) as empty:
            flags = [*bench.reading, "--kubeconfig", empty.kubeconfig, "-o", "json"]
            run, target = kbackup("restore", "realistic", *flags), Kube(empty.sandbox)
            eventually(lambda: len(target.list("Pod")) == _NAMESPACES * _RELEASES * _REPLICAS, 600)
            return run

    return in_turns({"bare POSTs": post, "restore": restore}, 5).values()


def _waves():
    """The objects that people made. The floor leaves the ReplicaSets to the controller."""
    names = namespace_names(0, _NAMESPACES)
    contents = [each for name in names for n in range(_RELEASES) for each in _release(name, n)]
    return [
        [*map(_definition, range(_DEFINITIONS)), *map(workload.namespace, names)],
        [each for each in contents if not each["kind"].startswith("Part")],
        [each for each in contents if each["kind"].startswith("Part")],
    ]


def _fill(plane):
    kube, names = Kube(plane.sandbox), namespace_names(0, _NAMESPACES)
    plane.define(map(_definition, range(_DEFINITIONS)))
    plane.create(map(workload.namespace, names))
    plane.create(each for name in names for n in range(_RELEASES) for each in _release(name, n))
    wanted = _NAMESPACES * _RELEASES * _REPLICAS
    eventually(lambda: len(kube.list("Pod")) == wanted, 600)

    def start(pod):
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        place = pod["metadata"]["namespace"], pod["metadata"]["name"]
        kube.patch("Pod", *place, {"status": status}, "/status", manager="kubelet")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(start, kube.list("Pod")))
    eventually(
        lambda: all(e["status"].get("readyReplicas") == _REPLICAS for e in kube.list("Deployment")),
        600,
    )


def _prose(rng, words):
    return " ".join(f"word{rng.randrange(500)}" for _ in range(words))


def _definition(number):
    """With about 100 kB of schema, most of it descriptions."""
    rng, definition = random.Random(number), workload.definition(f"Part{number}n")

    def fields(depth):
        if not depth:
            return {"type": "string", "description": _prose(rng, 30)}
        return {"type": "object", "properties": {f"field{n}": fields(depth - 1) for n in range(7)}}

    schema = {"type": "object", "properties": {"spec": fields(3)}}
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema
    return definition


def _release(namespace, number):
    name, rng = f"app-{number}", random.Random(f"{namespace}{number}")
    variables = [{"name": f"VAR_{v}", "value": rng.randbytes(6).hex()} for v in range(10)]
    kind = f"Part{rng.randrange(_DEFINITIONS)}n"
    objects = [
        make.deployment(name, replicas=_REPLICAS, env=variables),
        make.service(name),
        make.config_map(name, {"settings": _prose(rng, 300)}),
        make.any("bench.example.com/v1", kind, name, spec={}),
    ]
    marks = {"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace}
    for each in objects:
        each["metadata"] |= {"namespace": namespace, "annotations": marks}
    yield from objects
    chart = {"metadata": {"name": name}, "files": [{"data": _prose(rng, 12_000)}]}
    for revision in range(1, _REVISIONS + 1):
        status = "deployed" if revision == _REVISIONS else "superseded"
        release = {
            "name": name,
            "namespace": namespace,
            "version": revision,
            "info": {"status": status},
            "chart": chart,
            "manifest": "\n---\n".join(map(json.dumps, objects)),
        }
        packed = base64.b64encode(gzip.compress(json.dumps(release).encode(), 6, mtime=0))
        yield make.any(
            "v1",
            "Secret",
            f"sh.helm.release.v1.{name}.v{revision}",
            labels={"owner": "helm", "name": name, "status": status, "version": str(revision)},
            meta={"namespace": namespace},
            type="helm.sh/release.v1",
            data={"release": base64.b64encode(packed).decode()},
        )
