"""Saving a volume on the test node, beside a bare restic Pod."""

import json
import os
import time
from urllib.parse import urlsplit

from benchmarks.harness import Run, in_turns, kbackup
from tests.node.application import Application
from tests.node.cluster import running_node
from tests.support import make
from tests.support.kube import eventually
from tests.support.object_stores import running_minio

_SMALL, _LARGE = 1, 200


def volume_data(_bench):
    os.environ["KBACKUP_VOLUME_PASSWORD"] = "benchmark"
    with running_minio() as minio, running_node(urlsplit(minio.endpoint).port) as node:
        app = Application(node)
        app.save()
        _bare(app, "init")
        small, large = (_compare(app, size) for size in (_SMALL, _LARGE))
    fixed = small["kbackup"].seconds - small["restic"].seconds
    ratio = (large["kbackup"].seconds - max(fixed, 0)) / large["restic"].seconds
    yield (
        f"Files of a {_LARGE} MB volume",
        "at most 1.2 x a bare restic Pod, plus a fixed cost",
        f"{ratio:.2f} x ({large['restic'].seconds:.0f} s), plus {fixed:.1f} s",
        ratio <= 1.2,
    )
    peaks = small["kbackup"].megabytes, large["kbackup"].megabytes
    yield (
        "kbackup's memory for that",
        f"the same as for {_SMALL} MB",
        f"{peaks[1]:.0f} MB and {peaks[0]:.0f} MB",
        peaks[1] <= 1.05 * peaks[0],
    )


def _compare(app, megabytes):
    def bare():
        app.sh(f"head -c {megabytes}000000 /dev/urandom >/data/file")
        return _bare(app, "backup /data")

    def ours():
        run = kbackup("backup", "-n", app.ns, "--volume-data=files", "-o", "json", *app.flags())
        assert json.loads(run.out)["volumes"][0]["bytes_added"] >= megabytes * 10**6
        return run

    return in_turns({"restic": bare, "kbackup": ours})


def _bare(app, arguments):
    variables = {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    variables["RESTIC_PASSWORD"] = "benchmark"
    variables["RESTIC_REPOSITORY"] = f"s3:{app.node.mover_endpoint}/{app.bucket}/bare"
    pod = make.pod(
        "bare",
        image=app.node.image,
        env=[{"name": name, "value": value} for name, value in variables.items()],
        restartPolicy="Never",
        volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}],
    )
    mount = {"name": "data", "mountPath": "/data", "readOnly": True}
    command = ["restic", *arguments.split()]
    pod["spec"]["containers"][0] |= {"command": command, "volumeMounts": [mount]}

    def ended():
        time.sleep(0.25)  # As often as kbackup asks.
        statuses = app.kube.get("Pod", app.ns, "bare")["status"].get("containerStatuses", [])
        return statuses and statuses[0]["state"].get("terminated")

    started = time.perf_counter()
    app.kube.create(app.ns, pod)
    assert eventually(ended, 900)["exitCode"] == 0
    seconds = time.perf_counter() - started
    app.kube.delete("Pod", app.ns, "bare")
    return Run(seconds, 0)
