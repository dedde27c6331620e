"""Restoring one claim's data into a new claim, beside the live one and its running workload."""

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, item
from tests.support.kube import eventually
from tests.support.volumes import CLASS

CLAIM, VOLUME = "PersistentVolumeClaim", "PersistentVolume"
SAVED, LIVE = {"table": b"saved"}, {"table": b"live"}
MARKS = {
    "labels": {"app": "db", "app.kubernetes.io/instance": "shop", "example.com/cluster": "db"},
    "annotations": {
        "meta.helm.sh/release-name": "shop",
        "argocd.argoproj.io/tracking-id": "shop:/PersistentVolumeClaim:shop/data-db-0",
        "kubectl.kubernetes.io/last-applied-configuration": "{}",
        "volume.kubernetes.io/selected-node": "old",
        "example.com/tier": "fast",
    },
}
APART = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "kubernetes.io/hostname"}


def test_the_new_claim_gets_the_files_and_belongs_to_nobody(
    save_files, folders, source, target, ns, cli
):
    folders.claim(ns, "data-db-0", SAVED, accessModes=["ReadWriteOncePod"])
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}
    workload = make.stateful_set("db", replicas=0, affinity=affinity, nodeSelector={"zone": "b"})
    owners = {"ownerReferences": [make.reference(source.create(ns, workload))]}
    source.patch(CLAIM, ns, "data-db-0", {"metadata": MARKS | owners})
    disk = source.get(CLAIM, ns, "data-db-0")["spec"]["volumeName"]
    source.patch(VOLUME, None, disk, {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    backup = save_files("saved")
    source.patch("StatefulSet", ns, "db", {"spec": {"replicas": 1}})
    source.run_pods(ns, 1)
    (folders.folder(ns, "data-db-0") / "table").write_bytes(b"live")

    def live():
        places = (CLAIM, ns, "data-db-0"), (VOLUME, None, disk), ("Pod", ns, "db-0")
        return [source.get(*each) for each in places], source.get("StatefulSet", ns, "db")["spec"]

    before = live()
    flags = [
        "-n",
        ns,
        "--kind",
        "pvc",
        "--name",
        "data-db-0",
        "--rename",
        "pvc/data-db-0:recovered",
    ]
    ran = cli("restore", "saved", *flags, on=source)
    assert ran.status == 0, ran.err
    assert (folders.files(ns, "recovered"), folders.files(ns, "data-db-0")) == (SAVED, LIVE)
    metadata = source.get(CLAIM, ns, "recovered")["metadata"]
    assert (metadata.get("ownerReferences"), metadata.get("labels")) == (None, None)
    assert metadata["annotations"].keys() & MARKS["annotations"] == {"example.com/tier"}
    mover = folders.movers[-1][0]["spec"]
    assert mover["nodeSelector"] == {"zone": "b"}
    assert "'app': 'db'" not in str(mover["affinity"]), "the live Pod must not keep it off a node"

    given = {"kinds": "pvc", "names": "data-db-0", "rename": {"pvc/data-db-0": "recovered"}}
    again = kbackup.plan(backup, cluster=source.cluster, existing="update", **given)
    assert not actions(again, "update") | actions(again, "create") | actions(again, "fail")

    given["rename"] = {"pvc/data-db-0": "data-new-0", "sts/db": "new"}
    given |= {"kinds": "pvc,sts", "names": None}
    together = kbackup.plan(backup, cluster=source.cluster, **given)
    assert together.manifest("pvc/data-new-0")["metadata"]["labels"] == MARKS["labels"]

    ran = cli("undo", "--delete-claims", "--yes", on=source)
    assert ran.status == 0, ran.out + ran.err
    eventually(lambda: not source.get(CLAIM, ns, "recovered"))
    assert (live(), folders.files(ns, "data-db-0")) == (before, LIVE)

    # Only under its own name could the claim have its retained disk back.
    assert disk not in str(item(together, CLAIM, "data-new-0").warnings)
    elsewhere = kbackup.plan(backup, cluster=target.cluster, kinds="pvc")
    assert f"{disk} was retained" in item(elsewhere, CLAIM, "data-db-0").warnings[0]


@pytest.mark.slow
def test_a_copy_never_takes_the_static_volume_of_the_live_claim(save_files, folders, source, ns):
    def volume(name):
        return make.volume(name, storageClassName=CLASS) | {
            "metadata": {"name": name, "labels": {"for": ns}}
        }

    source.create(None, volume(ns))
    folders.claim(ns, "data", SAVED, volumeName=ns, selector={"matchLabels": {"for": ns}})
    backup = save_files()
    given = {"cluster": source.cluster, "kinds": "pvc", "rename": {"pvc/data": "recovered"}}
    assert "none is free" in item(kbackup.plan(backup, **given), CLAIM, "recovered").reason

    source.create(None, volume(f"{ns}-free"))
    eventually(lambda: source.get(VOLUME, None, f"{ns}-free")["status"]["phase"] == "Available")
    kbackup.restore(backup, rebind_volumes=True, **given)
    assert folders.files(ns, "recovered") == SAVED
    assert source.get(CLAIM, ns, "recovered")["spec"]["volumeName"] != ns
    assert source.get(VOLUME, None, ns)["spec"]["claimRef"]["name"] == "data"
