"""At each checkpoint of a random run, the backup must hold exactly what a LIST gave then."""

import random
import time

import pytest

import kbackup
from kbackup._base.times import now
from tests.support import make
from tests.support.killing import start
from tests.support.kube import eventually
from tests.support.marks import slow

pytestmark = pytest.mark.extended

GROUP = "model.example.com"
KINDS = {"ConfigMap": "v1", "Secret": "v1", "ServiceAccount": "v1", f"Toy.{GROUP}": f"{GROUP}/v1"}


def versions(manifests):
    return {(m["metadata"]["uid"], m["metadata"]["resourceVersion"]) for m in manifests}


@pytest.mark.parametrize("seed", [1, slow(2)])
def test_every_checkpoint_equals_a_list(source, ns, store, seed):
    source.define(make.definition("Toy", GROUP, status=True))
    rng, live, checkpoints = random.Random(seed), set(), []

    def run_watcher():
        flags = [
            "--max-delay",
            "0.4s",
            "--base-every",
            "2s",
            "-l",
            "in=yes",
            "-k",
            ",".join(KINDS),
            "-n",
            ns,
        ]
        process = start(
            "watch", "live", *flags, "--store", store, "--kubeconfig", source.kubeconfig
        )
        assert any("Watching" in line for line in process.stderr)
        return process

    def act(count):
        for _ in range(count):
            kind, name = place = rng.choice(list(KINDS)), f"o{rng.randrange(6)}"
            labels = {"in": rng.choice(["yes", "yes", "no"]), "n": str(rng.randrange(1000))}
            if place not in live:
                source.create(
                    ns, make.any(KINDS[kind], kind.partition(".")[0], name, labels=labels)
                )
                live.add(place)
            elif rng.random() < 0.3:
                source.delete(kind, ns, name)
                live.remove(place)
            elif "." in kind and rng.random() < 0.5:
                source.set_status(kind, ns, name, n=labels["n"])
            else:
                source.patch(kind, ns, name, {"metadata": {"labels": labels}})

    def checkpoint():
        """The first moment that the backup covers, once it has caught up."""
        expected = versions(
            each for kind in KINDS for each in source.list(kind, ns, labelSelector="in=yes")
        )
        eventually(lambda: versions(kbackup.open(store, "live").objects(kinds=KINDS)) == expected)
        quiet = now()

        def covered():
            source.create(ns, make.config_map("tick", labels={"in": "yes"}))
            source.delete("ConfigMap", ns, "tick")
            time.sleep(0.3)
            return [
                max(begin, quiet)
                for begin, end in kbackup.backups(store)[0].coverage
                if end >= quiet
            ]

        checkpoints.append((eventually(covered)[0], expected))

    watcher = run_watcher()
    try:
        for round in range(6):
            act(25)
            if round % 2:
                watcher.kill()
                watcher.communicate()
                act(15)
                watcher = run_watcher()
            checkpoint()
    finally:
        watcher.kill()
        watcher.communicate()
    backup = kbackup.open(store, "live")
    for moment, expected in checkpoints:
        saved = (
            each
            for each in backup.objects(at=moment, namespaces=ns)
            if each["metadata"]["name"] != "tick"
        )
        assert versions(saved) == expected
    assert len(backup.coverage) >= 4
    assert kbackup.verify(store).ok
