"""`replace` deletes nothing that it cannot create again, and never deletes without saying so."""

import kbackup
from tests.support import make
from tests.support.checks import item, owners, uid
from tests.support.kube import eventually
from tests.support.proxy import admission


def replacing(backup, cluster, **more):
    return kbackup.restore(backup, cluster=cluster, existing="replace", allow_partial=True, **more)


def made_anew(kube, ns, manifest):
    kube.delete(manifest["kind"], ns, manifest["metadata"]["name"], propagationPolicy="Background")
    return kube.create(ns, manifest)


def test_nothing_is_deleted_at_a_full_quota(source, ns, save):
    source.create(ns, make.secret("s", immutable=True))
    backup = save()
    live = made_anew(source, ns, make.secret("s", "newer", immutable=True))
    source.create(ns, make.any("v1", "ResourceQuota", "q", spec={"hard": {"count/secrets": "1"}}))
    eventually(lambda: source.get("ResourceQuota", ns, "q")["status"].get("used"))
    assert (
        "not deleted, because a quota"
        in item(replacing(backup, source.cluster), "Secret", "s").reason
    )
    assert source.get("Secret", ns, "s") == live


def test_a_refusal_is_seen_behind_the_old_services_port(source, ns, save):
    saved = source.create(ns, make.service("web", type="NodePort", clusterIP="127.96.200.201"))
    backup = save()
    live = made_anew(source, ns, make.service("web", saved["spec"]["ports"], type="NodePort"))
    with admission(
        source, ns, lambda r: r["operation"] == "CREATE" and "no new ones", ["services"]
    ):
        assert "not deleted" in item(replacing(backup, source.cluster), "Service", "web").reason
    assert uid(source.get("Service", ns, "web")) == uid(live)


def test_a_tenant_keeps_its_own_binding_and_may_replace_anothers(source, ns, save, tmp_path):
    other = {"kind": "User", "name": "other"}
    source.create(ns, make.binding("tenant", "ClusterRole", "edit", {"kind": "User", "name": ns}))
    source.create(ns, make.binding("other", "ClusterRole", "view", other))
    backup = save(kinds="rolebindings")
    source.delete("RoleBinding", ns, "tenant")
    made_anew(source, ns, make.binding("other", "ClusterRole", "edit", other))
    tenant = kbackup.Cluster(source.tenant(tmp_path / "tenant", ns))

    def roles():
        return [each["roleRef"]["name"] for each in source.list("RoleBinding", ns)]

    assert "your own access" in item(replacing(backup, tenant), "RoleBinding", "tenant").reason
    assert roles() == ["view", "admin"]
    assert replacing(backup, source.cluster).complete
    assert roles() == ["view", "edit"]


def test_a_running_job_is_not_replaced(source, ns, save):
    source.create(ns, make.job("j"))
    backup, newer = save(), make.job("j")
    newer["spec"]["template"]["spec"]["containers"][0]["image"] = "app:2"
    live = made_anew(source, ns, newer)
    eventually(lambda: source.get("Job", ns, "j")["status"].get("active"))
    assert "it is running" in item(replacing(backup, source.cluster), "Job", "j").reason
    eventually(lambda: [owners(pod) for pod in source.list("Pod", ns)] == [[uid(live)]])


def test_a_deletion_is_reported_when_the_create_never_comes(source, ns, save):
    source.create(ns, make.config_map("c", immutable=True))
    backup, held = save(), {"finalizers": ["example.com/hold"]}
    made_anew(source, ns, make.config_map("c", {"key": "newer"}, immutable=True, meta=held))
    report = replacing(backup, source.cluster, kinds="cm", timeout="0.2s")
    assert "DELETED" in item(report, "ConfigMap", "c").reason
    source.patch("ConfigMap", ns, "c", {"metadata": {"finalizers": None}})
    assert replacing(backup, source.cluster).complete
    assert source.get("ConfigMap", ns, "c")["data"] == {"key": "value"}


def test_a_dependent_that_goes_meanwhile_does_not_fail_its_owner(source, ns, save, proxy):
    source.create(ns, make.secret("s", immutable=True))
    backup, through = save(), proxy(source)
    live = made_anew(source, ns, make.secret("s", "newer", immutable=True))
    source.create(ns, make.config_map("child", owner=live))

    def delete_first(request):
        source.delete("ConfigMap", ns, "child")
        return request.relay()

    hit = through.inject(
        lambda r: r.path.endswith("/child") and b'"ownerReferences"' in r.body, delete_first
    )
    assert item(replacing(backup, through.cluster), "Secret", "s").action == "replace"
    assert hit
