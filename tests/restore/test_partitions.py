"""A StatefulSet's partition keeps holding its Pods at their older template."""

import pytest

import kbackup
from kbackup._restore.apply.object_write import ObjectWrite
from kbackup._rules.context import RejectedError
from tests.support import make
from tests.support.checks import assert_unmarked, contents, item
from tests.support.kube import eventually
from tests.support.offline import imported

pytestmark = pytest.mark.extended
CANARY = {"db-0": "app:1", "db-1": "app:1", "db-2": "app:2"}


def images(kube, ns):
    return {
        p["metadata"]["name"]: p["spec"]["containers"][0]["image"] for p in kube.list("Pod", ns)
    }


def database(image, selector=None, **pod):
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"partition": 2}}
    spec = {"serviceName": "db", "podManagementPolicy": "Parallel", "updateStrategy": strategy}
    return make.workload("StatefulSet", "db", 3, selector, spec=spec, image=image, **pod)


@pytest.fixture
def canary(source, ns):
    source.apply(ns, database("app:1", nodeSelector={"only": "old"}))
    source.run_pods(ns, 3)
    source.apply(ns, database("app:2"))
    eventually(lambda: images(source, ns) == CANARY)
    source.run_pods(ns, 3)
    return source.observed("StatefulSet", ns, "db")


def test_each_pod_starts_with_the_template_that_it_had(target, ns, save, canary):
    backup = save(kinds="sts")
    assert f"ControllerRevision/{canary['status']['currentRevision']}" in contents(backup)
    kbackup.restore(backup, cluster=target.cluster)
    eventually(lambda: len(images(target, ns)) == 3)
    assert images(target, ns) == CANARY
    assert target.get("StatefulSet", ns, "db")["spec"] == canary["spec"]
    assert_unmarked(target, ns, "StatefulSet")
    assert (
        item(kbackup.plan(backup, cluster=target.cluster), "StatefulSet", "db").action
        == "unchanged"
    )


def test_the_older_template_is_mapped_and_transformed_too(source, ns, save, canary):
    def move(manifest):
        if manifest["kind"] == "StatefulSet":
            manifest["spec"]["template"]["spec"]["subdomain"] = "moved"
            manifest["spec"]["template"]["spec"]["schedulerName"] = "other"

    copy = f"{ns}-copy"
    options = {
        "namespace_map": {ns: copy},
        "image_map": {"app": "mirror/app"},
        "transforms": [move],
    }
    kbackup.restore(save(), cluster=source.cluster, **options)
    eventually(lambda: len(images(source, copy)) == 3)
    assert images(source, copy) == {name: f"mirror/{image}" for name, image in CANARY.items()}
    assert {pod["spec"]["schedulerName"] for pod in source.list("Pod", copy)} == {"other"}


@pytest.mark.parametrize("existing", ["skip", "replace"])
def test_running_pods_are_taken_over_as_they_are(source, ns, save, canary, existing):
    backup, uids = save(), source.uids("Pod", ns)
    source.delete("StatefulSet", ns, "db", propagationPolicy="Orphan")
    kbackup.restore(backup, cluster=source.cluster, existing=existing)
    live = source.observed("StatefulSet", ns, "db")
    assert live["spec"] == canary["spec"]
    assert live["status"]["currentRevision"] == canary["status"]["currentRevision"]
    assert source.uids("Pod", ns) == uids


@pytest.mark.parametrize("stage", ["after_create", "finish", "in one step"])
def test_a_resumed_set_is_said_to_hold_its_pods_only_if_it_does(
    source, ns, save, canary, monkeypatch, stage
):
    def interrupt(*_, **__):
        raise RejectedError("fail", "interrupted")

    backup, copy, holds = save(kinds="sts"), f"{ns}-copy", stage != "in one step"
    options = {"namespace_map": {ns: copy}, "image_map": {"app": "mirror/app"}}
    source.create(None, make.any("v1", "Namespace", copy))
    with monkeypatch.context() as patched:
        patched.setattr(ObjectWrite, stage if holds else "finish", interrupt)
        if not holds:
            patched.setattr("kbackup._rules.engine.two_steps", lambda *_: None)
            patched.setattr(ObjectWrite, "one_step_manager", None)
        with pytest.raises(kbackup.PartialError):
            kbackup.restore(backup, cluster=source.cluster, **options)
    resumed = item(kbackup.restore(backup, cluster=source.cluster, **options), "StatefulSet", "db")
    assert "an interrupted restore began it" in resumed.reason
    assert ("holds 2 of 3 Pods" in resumed.reason) is holds
    assert ("and no longer does" in str(resumed.warnings)) is not holds
    eventually(lambda: len(images(source, copy)) == 3)
    assert (images(source, copy)["db-0"] == "mirror/app:1") is holds


def test_a_set_whose_older_template_is_lost_is_refused(target, ns, store):
    held = database("app:2") | {"status": {"currentRevision": "db-old", "updateRevision": "db-new"}}
    held["metadata"]["namespace"] = ns
    backup = imported(store, "lone", held)
    refused = item(kbackup.plan(backup, cluster=target.cluster), "StatefulSet", "db")
    assert refused.action == "fail"
    assert "db-old, which the backup lacks" in refused.reason

    def release(manifest):
        if manifest["kind"] == "StatefulSet":
            manifest["spec"]["updateStrategy"]["rollingUpdate"]["partition"] = 0

    plan = kbackup.plan(backup, cluster=target.cluster, transforms=[release])
    assert item(plan, "StatefulSet", "db").action == "create"
