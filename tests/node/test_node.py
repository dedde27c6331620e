"""The node itself: what the other tests here rely on."""

import os
import secrets

from tests.support import make
from tests.support.kube import eventually


def test_a_pod_with_claims_runs_and_its_restic_reaches_the_store(node):
    kube, bucket = node.kube, node.s3.new_bucket()
    ns = kube.new_namespace(f"t{secrets.token_hex(4)}")
    classes = {"waiting": node.storage_class, "immediate": node.immediate_class}
    kube.create(ns, *(make.claim(name, storageClassName=each) for name, each in classes.items()))

    def volume_of(claim):
        return kube.get("PersistentVolumeClaim", ns, claim)["spec"].get("volumeName")

    eventually(lambda: volume_of("immediate"))
    assert not volume_of("waiting")

    variables = {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    variables["RESTIC_PASSWORD"] = "password"
    pod = make.pod(
        "app",
        image=node.image,
        env=[{"name": name, "value": value} for name, value in variables.items()],
        securityContext={"runAsUser": 4321, "runAsGroup": 4321},
        volumes=[{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in classes],
    )
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in classes]
    pod["spec"]["containers"][0]["volumeMounts"] = mounts
    kube.create(ns, pod)
    node.running(ns, "app")

    script = f"""
        id -u
        head -c 300000 /dev/urandom >/waiting/file
        ls -A /immediate
        proxied="restic -q --no-cache -r s3:{node.faulty_endpoint}/{bucket}"
        direct="restic -q --no-cache -r s3:{node.mover_endpoint}/{bucket}"
        $proxied init >&2
        $proxied backup /waiting >&2
        $direct restore latest --target /immediate >&2
        cmp /waiting/file /immediate/waiting/file && echo same
    """
    assert node.exec(ns, "app", "sh", "-ec", script).split() == ["4321", "same"]
    upload = max(node.s3_proxy.requests, key=lambda request: len(request.body))
    assert len(upload.body) > 300000
    assert upload.headers["X-Amz-Content-Sha256"].startswith("STREAMING-AWS4-HMAC-SHA256")

    volumes = {volume_of(name) for name in classes}
    kube.delete("Pod", ns, "app")
    for name in classes:
        kube.delete("PersistentVolumeClaim", ns, name)
    eventually(lambda: volumes.isdisjoint(kube.names("PersistentVolume")))
