"""The manifests of `schedule`, run by a real kubelet."""

import os
from urllib.parse import urlsplit

import pytest

import kbackup
from tests.node import cluster, image, machine
from tests.support import make
from tests.support.kube import eventually

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def reaching_the_api_server():
    """The node has no kube-proxy, and so no Service addresses."""
    address, _, port = machine.API_SERVER.partition(":")
    variables = {"KUBERNETES_SERVICE_HOST": "localhost", "KUBERNETES_SERVICE_PORT": port}
    container = {"name": "*", "env": [{"name": k, "value": v} for k, v in variables.items()]}
    aliases = [{"ip": address, "hostnames": ["localhost"]}]
    return {"kind": "Pod", "spec": {"hostAliases": aliases, "containers": [container]}}


@pytest.fixture
def node(minio, tmp_path_factory):
    """A guest of its own, because importing the image takes minutes."""
    built = image.build(tmp_path_factory.mktemp("image"))
    with cluster.running_node(urlsplit(minio.endpoint).port, built) as started:
        yield started


@pytest.mark.slow
def test_the_cron_job_takes_an_encrypted_backup_and_prunes(node, tmp_path):
    kube, bucket = node.kube, node.s3.new_bucket()
    store, key = node.s3.url(bucket), tmp_path / "key"
    shop, own = kube.new_namespace("scheduled"), kube.new_namespace("kbackup", **RESTRICTED)
    kube.create(shop, make.config_map("settings"))
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED")
    variables = {name: os.environ[name] for name in names}
    kube.create(own, make.any("v1", "Secret", "kbackup-credentials", stringData=variables))
    given = {"cluster_name": "prod", "namespaces": shop, "kinds": "configmaps"}
    kbackup.backup(store, "earlier", cluster=kube.cluster, labels={"schedule": "daily"}, **given)

    manifests = kbackup.schedule(
        node.s3.url(bucket, endpoint=node.mover_endpoint),
        "daily",
        cron="0 0 29 2 *",
        image=image.NAME,
        encrypt_to=kbackup.keygen(key),
        keep_last=1,
        patch=reaching_the_api_server(),
        **given,
    )
    kube.create(None, *manifests)
    assert image.NAME in str(kube.get("Node", None, node.name)["status"]["images"]), (
        node.console_tail()
    )
    kube.run("kubectl", "create", "job", "-n", own, "now", "--from=cronjob/kbackup-daily")
    job = eventually(lambda: ended(kube.get("Job", own, "now")["status"]), 600)
    assert job.get("succeeded"), kube.run("kubectl", "logs", "-n", own, "job/now", "-c", "backup")

    (taken,) = kbackup.backups(store)
    with pytest.raises(kbackup.EncryptionError):
        taken.get("cm/settings", shop)
    assert kbackup.open(store, "latest", cluster_name="prod", identity=key).get("cm/settings", shop)
    (row,) = kbackup.status(store, max_age="1h").items
    assert (row.cluster, row.state, row.backup) == ("prod", "ok", taken.name)


def ended(status):
    return status if status.get("succeeded") or status.get("failed") else None
