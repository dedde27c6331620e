"""A mapping that matches nothing is refused, and what one leaves behind is named."""

import base64
import gzip

import pytest

import kbackup
from tests.support import make
from tests.support.checks import item
from tests.support.kube import eventually
from tests.support.offline import imported
from tests.support.proxy import admission

pytestmark = pytest.mark.extended


def saved(store, ns, *manifests):
    for each in manifests:
        each["metadata"]["namespace"] = ns
    return imported(store, "i", *manifests)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"image_map": {"old.oi/": "new.io/"}}, "starts with 'old.oi/'. Did you mean 'old.io/'"),
        ({"image_map": {"app": "other"}}, "No image in the backup starts with 'app'"),
        ({"storage_class_map": {"nome": "fast"}}, "class 'nome'. Did you mean 'none'"),
    ],
)
def test_a_mapping_that_matches_nothing_is_refused(target, store, mapping, message):
    backup = saved(store, "shop", make.deployment("web", image="old.io/app:1"), make.claim("data"))
    with pytest.raises(kbackup.UsageError, match=message):
        kbackup.plan(backup, cluster=target.cluster, **mapping)


def test_what_each_mapping_leaves_is_named_by_path(target, store):
    packed = base64.b64encode(gzip.compress(b"url: db.shop.svc")).decode()
    rules = [{"host": "shop.example.com"}]
    backup = saved(
        store,
        "shop",
        make.any(
            "example.com/v1",
            "Database",
            "db",
            spec={"image": "old.io/db:1", "storage": {"class": "slow"}, "secretName": "s"},
        ),
        make.any("networking.k8s.io/v1", "Ingress", "web", spec={"rules": rules}),
        make.secret("s", "https://robot:hunter2@shop.example.com/"),
        make.config_map("c", binaryData={"a": make.b64("from old.io/tool:2"), "b": packed}),
    )
    plan = kbackup.plan(
        backup,
        cluster=target.cluster,
        namespace_map={"shop": "shop-copy"},
        image_map={"old.io/": "new.io/"},
        storage_class_map={"slow": "fast"},
        host_map={"shop.example.com": "copy.example.com"},
        rename={"secret/s": "t"},
    )
    assert item(plan, "Database", "db").warnings == (
        "it still mentions the Secret 's' at spec.secretName",
        "it still mentions the image 'old.io/' at spec.image",
        "it still mentions the storage class 'slow' at spec.storage.class",
    )
    assert item(plan, "ConfigMap", "c").warnings == (
        "it still mentions 'shop' at binaryData.b",
        "it still mentions the image 'old.io/' at binaryData.a",
    )
    warnings = item(plan, "Secret", "t").warnings
    assert "it still mentions the host 'shop.example.com' at data.password" in warnings
    assert "hunter2" not in str(warnings)


def test_a_volume_that_a_transform_moved_is_the_same_disk_on_a_rerun(source, target, ns, save):
    def move(manifest):
        if manifest["kind"] == "PersistentVolume":
            manifest["spec"]["nfs"]["server"] = "new.example.com"

    volume = make.volume(ns, csi=None, nfs={"server": "old.example.com", "path": f"/{ns}"})
    volume["spec"]["claimRef"] = {"namespace": ns, "name": "data"}
    with source.having(volume):
        source.create(ns, make.claim("data", volumeName=ns))
        backup = save()
    given = {"cluster": target.cluster, "allow_partial": True}
    try:
        with admission(
            target, target.new_namespace(ns), lambda r: "no", ["persistentvolumeclaims"]
        ):
            kbackup.restore(backup, transforms=move, **given)
        claim = item(kbackup.plan(backup, cluster=target.cluster), "PersistentVolumeClaim", "data")
        assert "another disk" in claim.reason
        assert kbackup.restore(backup, transforms=move, **given).complete
        eventually(lambda: target.get("PersistentVolume", None, ns)["status"]["phase"] == "Bound")
    finally:
        target.remove(volume)
