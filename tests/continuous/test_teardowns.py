"""Undeleting takes each object from before the teardown that ended in its deletion."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, owners, uid
from tests.support.helm import SETTINGS, Helm
from tests.support.kube import eventually

pytestmark = pytest.mark.extended

HOLD = {"finalizers": ["example.com/hold"]}
RELEASE = {"metadata": {"finalizers": None}}
KEPT = """
apiVersion: v1
kind: ConfigMap
metadata: {name: kept, annotations: {helm.sh/resource-policy: keep}}
"""
HOOK = """
apiVersion: v1
kind: ConfigMap
metadata:
  name: hook
  annotations:
    helm.sh/hook: "post-upgrade,pre-delete"
    helm.sh/hook-delete-policy: hook-succeeded
"""


def undelete(kube, running, since="1h"):
    options = {"cluster": kube.cluster, "deleted_since": since, "allow_partial": True}
    report = kbackup.restore(running.flush(), **options)
    assert not report.failures
    assert not kbackup.plan(running.flush(), cluster=kube.cluster, deleted_since=since).waves
    return report


@pytest.mark.parametrize(
    ("driver", "flags", "history"),
    [
        ("secret", [], {2: "superseded", 3: "deployed"}),
        ("configmap", [], {2: "superseded", 3: "deployed"}),
        ("secret", ["--keep-history"], {2: "superseded", 3: "uninstalled", 4: "deployed"}),
    ],
)
@pytest.mark.slow_after_first
def test_an_uninstalled_release_is_deployed_again(
    source, ns, watch, tmp_path, driver, flags, history
):
    templates = {"all.yaml": SETTINGS, "kept.yaml": KEPT, "hook.yaml": HOOK}
    helm, running = Helm(source, ns, tmp_path, templates, driver), watch()
    for colour in ("red", "yellow", "green"):
        helm.upgrade("--history-max=2", colour=colour)
    helm("uninstall", "shop", *flags)
    source.patch("ConfigMap", ns, "kept", {"data": {"edited": "afterwards"}})
    source.delete("ConfigMap", ns, "kept")
    undelete(source, running)
    assert helm.history() == history
    helm.assert_deployed(max(history), "green")
    assert source.get("ConfigMap", ns, "kept")["data"] == {"edited": "afterwards"}
    assert source.get("ConfigMap", ns, "hook") is None
    helm.upgrade(colour="blue")
    helm.assert_deployed(max(history) + 1, "blue")


def test_a_release_whose_last_upgrade_had_failed(source, ns, watch, tmp_path):
    helm = Helm(source, ns, tmp_path)
    helm.upgrade(colour="green")
    with pytest.raises(AssertionError, match="Not_A_Name"):
        helm.upgrade(colour="green", broken=True)
    running = watch()
    helm("uninstall", "shop", "--keep-history", "--no-hooks")
    undelete(source, running)
    helm.assert_deployed(3, "green")


@pytest.mark.parametrize("begins", ["within the span", "before the span"])
@pytest.mark.slow_after_first
def test_what_a_hook_does_during_an_uninstall_is_undone(source, ns, watch, tmp_path, begins):
    pod = make.pod("drain", restartPolicy="Never")
    pod["metadata"]["annotations"] = {"helm.sh/hook": "pre-delete"}
    helm = Helm(source, ns, tmp_path, {"all.yaml": SETTINGS, "drain.yaml": json.dumps(pod)})
    helm.upgrade(colour="green")
    running = watch()
    with ThreadPoolExecutor(1) as pool:
        uninstall = pool.submit(helm, "uninstall", "shop", "--timeout=60s")
        eventually(lambda: source.get("Pod", ns, "drain"))
        source.patch("ConfigMap", ns, "settings", {"data": {"colour": "drained"}})
        since = running.flush().coverage[-1][1] if begins == "before the span" else "1h"
        source.set_status("Pod", ns, "drain", phase="Succeeded")
        uninstall.result()
    undelete(source, running, since)
    helm.assert_deployed(1, "green")


@pytest.mark.parametrize("begins", ["within the span", "before the span"])
@pytest.mark.parametrize("policy", ["Background", "Foreground"])
@pytest.mark.slow_after_first
def test_what_an_operator_does_to_finalize_is_undone(source, ns, watch, policy, begins):
    owner = source.create(ns, make.config_map("database", meta=HOLD))
    web = make.deployment("web", replicas=2)
    web["metadata"] |= {"ownerReferences": [make.reference(owner)], **HOLD}
    web = source.create(ns, web)
    # The garbage collector can pass over a dependent that does not block its owner's deletion.
    blocking = {"ownerReferences": [make.reference(owner) | {"blockOwnerDeletion": True}]}
    source.create(ns, make.secret("early", meta=blocking), make.config_map("nested", owner=web))
    source.patch("ConfigMap", ns, "nested", {"metadata": HOLD})
    eventually(lambda: len(source.list("Pod", ns)) == 2)
    running = watch()
    source.delete("ConfigMap", ns, "database", wait=False, propagationPolicy=policy)
    source.patch("Deployment", ns, "web", {"spec": {"replicas": 0}, **RELEASE})
    source.patch("ConfigMap", ns, "nested", {"data": {"key": "drained"}, **RELEASE})
    source.create(ns, make.config_map("last-words", owner=owner))
    if policy == "Background":
        source.delete("Secret", ns, "early")
    eventually(lambda: not source.list("Pod", ns) and not source.list("Secret", ns))
    since = running.flush().coverage[-1][1] if begins == "before the span" else "1h"
    source.patch("ConfigMap", ns, "database", {"data": {"key": "finalized"}, **RELEASE})
    eventually(lambda: source.names("ConfigMap", ns) == ["kube-root-ca.crt"])
    eventually(lambda: not source.list("ReplicaSet", ns))
    report = undelete(source, running, since)
    assert {"Secret/early", "Deployment/web"} <= actions(report, "create")
    source.collect_garbage(ns)
    web = source.observed("Deployment", ns, "web")
    database, nested = (source.get("ConfigMap", ns, name) for name in ("database", "nested"))
    assert (web["spec"]["replicas"], owners(web)) == (2, [uid(database)])
    assert database["data"] == nested["data"] == {"key": "value"}
    assert database["metadata"]["finalizers"] == HOLD["finalizers"]
    assert source.get("ConfigMap", ns, "last-words") is None
    eventually(lambda: len(source.list("Pod", ns)) == 2)


def test_an_orphan_keeps_its_later_edits(source, ns, watch):
    owner = source.create(ns, make.config_map("owner"))
    source.create(ns, make.config_map("orphan", owner=owner))
    running = watch()
    source.delete("ConfigMap", ns, "owner", propagationPolicy="Orphan")
    source.patch("ConfigMap", ns, "orphan", {"data": {"key": "later"}})
    source.delete("ConfigMap", ns, "orphan")
    undelete(source, running)
    assert source.get("ConfigMap", ns, "orphan")["data"] == {"key": "later"}


def test_scaling_down_with_no_deletion_under_way_is_kept_and_named(source, ns, watch):
    source.create(ns, make.deployment("web", replicas=1), make.deployment("idle"))
    running = watch()
    source.patch("Deployment", ns, "web", {"spec": {"replicas": 0}})
    for name in ("web", "idle"):
        source.delete("Deployment", ns, name, propagationPolicy="Foreground")
    (warning,) = (each for each in undelete(source, running).warnings if "Scaled" in each)
    assert (f"{ns}/web" in warning, "idle" in warning) == (True, False)
    assert source.get("Deployment", ns, "web")["spec"]["replicas"] == 0
