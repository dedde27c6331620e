"""Which volume a claim with saved data gets, and what becomes of a claim without its data."""

import pytest

import kbackup
from kbackup._model.results import Gap
from tests.support import make
from tests.support.checks import actions, item
from tests.support.kube import eventually
from tests.volumes.test_filling import CLAIM, FILES, VOLUMES

pytestmark = pytest.mark.extended


def static_class(name):
    provisioner = "kubernetes.io/no-provisioner"
    return make.any("storage.k8s.io/v1", "StorageClass", name, provisioner=provisioner)


def static_volume(name, class_name, team):
    volume = make.volume(name, storageClassName=class_name)
    volume["metadata"]["labels"] = {"team": team}
    return volume


def fill_by_hand(folders, ns):
    eventually(lambda: folders.kube.get(CLAIM, ns, "data")["status"]["phase"] == "Bound")
    for name, content in FILES.items():
        (folders.folder(ns, "data") / name).write_bytes(content)


@pytest.mark.parametrize("selects", [False, True])
@pytest.mark.slow_after_first
def test_a_static_volume_comes_back_and_nobody_elses_is_taken(
    source, ns, folders, save_files, selects
):
    own, theirs = static_volume(ns, ns, "ours"), static_volume(f"{ns}-theirs", ns, "theirs")
    spec = {"selector": {"matchLabels": {"team": "ours"}}} if selects else {}
    with source.having(static_class(ns), own):
        source.create(ns, make.claim("data", storageClassName=ns, **spec))
        fill_by_hand(folders, ns)
        backup = save_files()
        clone = kbackup.plan(backup, cluster=source.cluster, namespace_map={ns: f"{ns}-copy"})
        assert "none is free" in item(clone, CLAIM, "data").reason
        source.delete(CLAIM, ns, "data")
        source.delete("PersistentVolume", None, ns)
        with source.having(theirs):
            kbackup.restore(backup, cluster=source.cluster, overwrite_volumes=True)
            assert source.get(CLAIM, ns, "data")["spec"]["volumeName"] == ns
            assert folders.files(ns, "data") == FILES
            clone = kbackup.plan(backup, cluster=source.cluster, namespace_map={ns: f"{ns}-copy"})
            claim = item(clone, CLAIM, "data")
            assert "none is free" in claim.reason if selects else "-theirs" in claim.warnings[-1]
        source.delete(CLAIM, ns, "data")


@pytest.mark.slow
def test_a_new_claims_volume_is_never_wiped_unsaved(source, ns, folders, save_files, proxy):
    folders.claim(ns, "data", FILES)
    backup, through, copy = save_files(), proxy(source), f"{ns}-copy"

    def put_files_there(_):
        (folders.folder(copy, "data") / "theirs").write_bytes(b"precious")

    through.inject(lambda r: r.method == "POST" and r.path.endswith("/jobs"), put_files_there)
    given = {"cluster": through.cluster, "namespace_map": {ns: copy}}
    report = kbackup.restore(backup, overwrite_volumes=True, allow_partial=True, **given)
    assert "holds other files" in item(report, CLAIM, "data").reason
    assert folders.files(copy, "data") == {"theirs": b"precious"}
    report = kbackup.restore(backup, rebind_volumes=True, **given)
    assert "kept in place of the saved ones" in item(report, CLAIM, "data").warnings[-1]
    assert folders.files(copy, "data") == {"theirs": b"precious"}


def test_a_claim_whose_data_is_a_gap_waits_for_a_choice(source, target, ns, folders, save_files):
    folders.claim(ns, "data", volumeMode="Block")
    source.create(ns, make.deployment("web", volumes=VOLUMES))
    backup = save_files(allow_partial=True)
    report = kbackup.restore(backup, cluster=target.cluster, allow_partial=True)
    assert actions(report, "fail") >= {f"{CLAIM}/data", "Deployment/web"}
    assert "--empty-volumes" in item(report, CLAIM, "data").reason
    assert target.names("Deployment", ns) == target.names(CLAIM, ns) == []
    for choice in ({"empty_volumes": True}, {"rebind_volumes": True}, {"volume_data": False}):
        assert not kbackup.plan(backup, cluster=target.cluster, **choice).failures

    clone = {"cluster": source.cluster, "namespace_map": {ns: f"{ns}-copy"}}
    plan = kbackup.plan(backup, **clone)
    assert actions(plan, "fail") >= {f"{CLAIM}/data", "Deployment/web"}
    reason = item(plan, CLAIM, "data").reason
    assert ("its data was not saved" in reason, "--rebind-volumes" in reason) == (True, False)
    assert not kbackup.plan(backup, empty_volumes=True, **clone).failures


def test_a_gap_of_the_first_backups_names_its_claim_too():
    stored = {"group": "", "resource": "persistentvolumeclaims", "namespace": "shop"}
    assert Gap(**stored, reason="the data of data-db-0: its mover failed").claim == "data-db-0"
    assert Gap(**stored, reason="forbidden").claim is None
