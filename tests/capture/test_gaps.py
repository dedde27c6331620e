import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, contents
from tests.support.kube import Refused, eventually


def accepted(kube, ns, manifest):
    try:
        return kube.create(ns, manifest)
    except Refused:
        return None


def test_a_tenant_backs_up_and_restores_its_namespace(source, ns, save, tmp_path, cli):
    source.create(
        ns, make.config_map("a"), make.role("reader"), make.binding("reader", "Role", "reader")
    )
    kubeconfig = source.tenant(tmp_path / "tenant", ns)
    tenant = kbackup.Cluster(kubeconfig)
    with pytest.raises(kbackup.PartialError, match="skip_forbidden=True") as caught:
        save(cluster=tenant)
    gaps = {(gap.type_id, gap.namespace, gap.reason) for gap in caught.value.result.gaps}
    assert ("podtemplates", ns, "forbidden") in gaps
    assert cli("backup", "-n", ns, "--kubeconfig", kubeconfig).status == 3

    backup = save(cluster=tenant, skip_forbidden=True)
    assert (backup.complete, backup.point_in_time, len(backup.gaps)) == (True, True, len(gaps))
    assert {f"Namespace/{ns}", "ConfigMap/a"} <= contents(backup)
    for kind, name in (("ConfigMap", "a"), ("Role", "reader"), ("RoleBinding", "reader")):
        source.delete(kind, ns, name)
    report = kbackup.restore(backup, cluster=tenant)
    assert actions(report, "create") == {"ConfigMap/a", "Role/reader", "RoleBinding/reader"}


def test_a_tenant_restores_an_administrators_backup(source, ns, save, tmp_path):
    source.create(None, make.any("scheduling.k8s.io/v1", "PriorityClass", ns, value=1))
    source.create(ns, make.pod("p", priorityClassName=ns))
    backup = save()
    source.delete("Pod", ns, "p")
    report = kbackup.restore(backup, cluster=kbackup.Cluster(source.tenant(tmp_path / "t", ns)))
    assert actions(report, "create") == {"Pod/p"}


def test_a_tenant_who_names_no_namespace_gets_its_own_and_gaps_for_the_rest(
    source, ns, save, tmp_path
):
    source.create(ns, make.config_map("a"))
    backup = save(
        cluster=kbackup.Cluster(source.tenant(tmp_path / "t", ns)),
        namespaces=None,
        allow_partial=True,
    )
    assert "ConfigMap/a" in contents(backup)
    assert ("configmaps", None) in {(gap.resource, gap.namespace) for gap in backup.gaps}


def test_a_user_without_rights_gets_an_error_not_an_empty_backup(source, store, tmp_path):
    nobody = kbackup.Cluster(
        source.kubeconfig_for(tmp_path / "c", {"token": source.token, "as": "nobody"})
    )
    with pytest.raises(kbackup.ClusterError, match="Nothing could be read"):
        kbackup.backup(store, cluster=nobody, skip_forbidden=True)
    assert kbackup.backups(store) == []


def test_a_dead_aggregated_api_is_a_gap_unless_excluded(source, ns, save, target):
    group = f"{ns}.example.com"
    source.create(ns, make.config_map("a"))
    with source.having(make.api_service(group, ns), make.api_service("metrics.k8s.io", ns)):
        backup = eventually(lambda: (b := save(allow_partial=True)).gaps and b)
        assert [(gap.group, gap.resource) for gap in backup.gaps] == [(group, "*")]
        assert save(exclude_kinds=f"*.{group}").complete
        assert save(kinds="cm").complete
    assert not kbackup.restore(backup, cluster=target.cluster, allow_partial=True).complete
    assert kbackup.restore(backup, cluster=target.cluster, kinds="cm").complete


def test_a_type_that_is_deleted_meanwhile_is_no_gap(source, ns, save, proxy):
    definition, through = make.definition("Brief", f"{ns}.example.com"), proxy(source)
    source.define(definition)
    through.inject(lambda r: r.path.endswith("/briefs"), lambda r: source.remove(definition))
    assert save(cluster=through.cluster).gaps == ()


@pytest.mark.slow
def test_a_dead_conversion_webhook_is_avoided_through_the_storage_version(source, ns, save, target):
    group = f"{ns}.example.com"
    conversion = {
        "strategy": "Webhook",
        "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": make.dead_backend(ns)},
    }
    definition = make.definition("Thing", group, ["v1beta1", "v1"], conversion=conversion)
    try:
        source.define(definition)
        source.create(ns, make.any(f"{group}/v1beta1", "Thing", "t"))
        backup = save()
        assert backup.get(f"thing.{group}/t")["apiVersion"] == f"{group}/v1beta1"
        assert "Thing/t" in actions(kbackup.restore(backup, cluster=target.cluster), "create")

        versions = [{**v, "storage": not v["storage"]} for v in definition["spec"]["versions"]]
        source.patch(
            "CustomResourceDefinition", None, f"things.{group}", {"spec": {"versions": versions}}
        )
        assert save().get(f"thing.{group}/t")["apiVersion"] == f"{group}/v1beta1", (
            "it is still stored so"
        )

        eventually(lambda: accepted(source, ns, make.any(f"{group}/v1", "Thing", "newer")))
        (gap,) = save(allow_partial=True).gaps
        assert "conversion webhook" in gap.reason
    finally:
        for kube in (source, target):
            plain = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
            kube.patch("CustomResourceDefinition", None, f"things.{group}", plain)


def test_a_gap_is_told_to_whoever_looks_for_what_it_hides(source, ns, save, proxy, cli, tmp_path):
    source.create(ns, make.secret("hidden"), make.config_map("seen"))
    through = proxy(source)
    through.fault = lambda request: request.path.endswith("/secrets") and request.refuse(403)
    given = {"cluster": through.cluster, "allow_partial": True, "kinds": "cm,secrets"}
    save("plain", **given)
    assert [cli("get", "plain", kind).status for kind in ("cm", "secrets")] == [0, 3]
    assert "may lie in a gap" in cli("history", "secret/hidden", "-n", ns).err
    save("sealed", encrypt_to=kbackup.keygen(tmp_path / "key"), **given)
    assert "only with its key" in str(cli("show", "sealed", "-o", "json").json["warnings"])


def test_a_gap_in_what_comes_along_counts_where_that_is_needed(source, target, ns, save, proxy):
    source.create(ns, make.account("app"), make.config_map("c"))
    subject = make.subject(ns, "app")
    source.create(None, make.binding(ns, "ClusterRole", "view", subject, kind="ClusterRoleBinding"))
    through, kind = proxy(source), "clusterrolebindings"
    through.fault = lambda request: request.path.endswith(kind) and request.refuse(403)
    full, part = save(), save(cluster=through.cluster, allow_partial=True)
    plan = kbackup.plan(part, cluster=target.cluster, namespaces=ns)
    assert ([gap.resource for gap in plan.gaps], plan.narrow(kinds="cm").gaps) == ([kind], ())
    assert not kbackup.diff(part, source.cluster, kinds=kind, allow_partial=True).complete
    found = kbackup.diff(full, part, kinds=kind, allow_partial=True)
    assert [each.name for each in found.unknown] == [ns]


def test_a_diff_is_partial_if_the_namespace_itself_could_not_be_read(source, ns, save, proxy):
    through = proxy(source)
    own = ("/namespaces", f"/namespaces/{ns}")
    through.fault = lambda request: request.path.endswith(own) and request.refuse(403)
    part = save(cluster=through.cluster, allow_partial=True)
    found = kbackup.diff(part, source.cluster, allow_partial=True)
    assert [gap.resource for gap in found.gaps] == ["namespaces"]
