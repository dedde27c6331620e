"""Cluster-wide roles and grants that only come along give nothing to outsiders in passing."""

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, item

pytestmark = pytest.mark.extended
GRANT, ROLE = "ClusterRoleBinding", "ClusterRole"
CONTRACTOR = {"kind": "User", "name": "contractor"}


def aggregated(name, label):
    rule = {"clusterRoleSelectors": [{"matchLabels": {label: "yes"}}]}
    return make.any(f"{make.RBAC}/v1", ROLE, name, aggregationRule=rule)


def holders(kube, name):
    return [(s.get("namespace"), s["name"]) for s in kube.get(GRANT, None, name)["subjects"]]


def assert_calm(backup, kube, kind, name, **options):
    again = kbackup.plan(backup, cluster=kube.cluster, existing="update", **options)
    assert (item(again, kind, name).action, *item(again, kind, name).warnings) == ("unchanged",)


def test_a_grant_comes_back_only_for_the_restored_namespace(source, ns, save):
    everyone = make.subject(ns, "app"), make.subject("other", "o"), CONTRACTOR
    grant = make.binding(ns, ROLE, "view", *everyone, kind=GRANT)
    source.create(ns, make.account("app"))
    with source.having(grant):
        backup = save()
        assert_calm(backup, source, GRANT, ns)
        source.remove(grant)
        report = kbackup.restore(backup, cluster=source.cluster)
        assert holders(source, ns) == [(ns, "app")]
        assert "it grants the role view in the whole cluster" in item(report, GRANT, ns).reason
        (warning,) = item(report, GRANT, ns).warnings
        assert "ServiceAccount other/o" in warning
        assert "User contractor" in warning
        assert f"--kind clusterrolebinding --name {ns} --existing update" in warning
        assert_calm(backup, source, GRANT, ns)
        assert not kbackup.diff(backup, source.cluster).items
        whole = {"kinds": "clusterrolebinding", "names": ns, "existing": "update"}
        kbackup.restore(backup, cluster=source.cluster, **whole)
        assert holders(source, ns) == [(ns, "app"), ("other", "o"), (None, "contractor")]


def test_a_shared_grant_follows_the_namespaces_that_are_selected(source, ns, save):
    second = f"{ns}-b"
    source.new_namespace(second)
    for home in (ns, second):
        source.create(home, make.account("app"))
    accounts = make.subject(ns, "app"), make.subject(second, "app")
    grant = make.binding(ns, ROLE, "view", *accounts, kind=GRANT)
    with source.having(grant):
        backup = save(namespaces=[ns, second])
        source.remove(grant)
        both = kbackup.plan(backup, cluster=source.cluster)
        assert not item(both, GRANT, ns).warnings
        assert f"{second}/app" in item(both.narrow(namespaces=ns), GRANT, ns).warnings[0]
        kbackup.restore(backup, cluster=source.cluster, namespaces=ns)
        assert holders(source, ns) == [(ns, "app")]
        later = kbackup.plan(backup, cluster=source.cluster, namespaces=second)
        assert f"exists without ServiceAccount {second}/app" in item(later, GRANT, ns).warnings[0]


@pytest.mark.parametrize("is_feeder_too", [False, True])
def test_a_clone_gets_its_role_without_feeding_a_live_one(source, ns, save, is_feeder_too):
    role = make.role(ns, ROLE, labels={ns: "yes", "team": "shop"})
    outside = make.binding(ns, ROLE, f"{ns}-top", CONTRACTOR, kind=GRANT)
    source.create(ns, make.binding("own", ROLE, ns, make.subject(ns, "default")))
    if is_feeder_too:
        source.create(ns, make.binding("top", ROLE, f"{ns}-top", make.subject(ns, "default")))
    with source.having(role, aggregated(f"{ns}-top", ns), outside):
        backup, clone = save(), {"namespace_map": {ns: f"{ns}-copy"}}
        source.remove(role)
        source.delete("RoleBinding", ns, "own")
        (warning,) = item(kbackup.plan(backup, cluster=source.cluster), ROLE, ns).warnings
        assert f"it adds to {ns}-top, and User contractor would gain" in warning
        report = kbackup.restore(backup, cluster=source.cluster, **clone)
        assert source.get(ROLE, None, ns)["metadata"]["labels"] == {"team": "shop"}
        assert f"bound to {ns}-top" in item(report, ROLE, ns).warnings[0]
        assert_calm(backup, source, ROLE, ns, **clone)


@pytest.mark.parametrize("is_aggregated", [False, True])
def test_a_clone_gives_its_original_no_role_back(source, ns, save, is_aggregated):
    role = aggregated(ns, ns) if is_aggregated else make.role(ns, ROLE)
    feeder = make.role(f"{ns}-leaf", ROLE, labels={ns: "yes"})
    source.create(ns, make.binding("own", ROLE, ns, make.subject(ns, "default")))
    with source.having(role, feeder):
        backup, clone = save(), {"namespace_map": {ns: f"{ns}-copy"}}
        source.remove(role, feeder)
        renamed = kbackup.plan(
            backup, cluster=source.cluster, rename={f"clusterrole/{ns}": f"{ns}-own"}, **clone
        )
        assert f"{ROLE}/{ns}-own" in actions(renamed, "create")
        in_place = item(kbackup.plan(backup, cluster=source.cluster), ROLE, ns)
        assert (in_place.action, *in_place.warnings) == ("create",)
        report = kbackup.restore(backup, cluster=source.cluster, **clone)
        assert source.get(ROLE, None, ns) is None
        (warning,) = item(report, "RoleBinding", "own").warnings
        assert f"ServiceAccount {ns}/default would gain its rights" in warning


def test_a_narrowed_grant_can_be_undone(source, ns, save):
    grant = make.binding(ns, ROLE, "view", make.subject(ns, "default"), CONTRACTOR, kind=GRANT)
    with source.having(grant):
        backup = save()
        source.remove(grant)
        report = kbackup.restore(backup, cluster=source.cluster)
        assert actions(report.undo(), "delete") == {f"{GRANT}/{ns}"}


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_clone_gets_no_grant_that_its_original_has_lost(source, ns, save, is_renamed):
    grant = make.binding(ns, ROLE, "cluster-admin", make.subject(ns, "app"), kind=GRANT)
    source.create(ns, make.account("app"))
    home, name = (ns, "app2") if is_renamed else (f"{ns}-copy", "app")
    renames = {"sa/app": name} if is_renamed else {}
    clone = {"cluster": source.cluster, "namespace_map": {} if is_renamed else {ns: home}}
    with source.having(grant):
        backup = save()
        source.remove(grant)
        report = kbackup.restore(backup, rename=renames, **clone)
        assert source.get(GRANT, None, ns) is None
        (warning,) = item(report, "ServiceAccount", name).warnings
        assert f"cluster-admin in the whole cluster; --rename clusterrolebinding/{ns}:" in warning
        renames[f"clusterrolebinding/{ns}"] = f"{ns}-own"
        kbackup.restore(backup, rename=renames, **clone)
        assert holders(source, f"{ns}-own") == [(home, name)]
        source.delete(GRANT, None, f"{ns}-own")


@pytest.mark.parametrize("kind", [ROLE, "Role"])
def test_a_binding_to_a_wider_role_of_the_same_name_says_so(source, target, ns, save, kind):
    def role(verbs, *resources):
        rules = [{"apiGroups": [""], "verbs": verbs, "resources": [*resources]}]
        return make.role(ns, kind) | {"rules": rules}

    def warnings(**options):
        plan = kbackup.plan(backup, cluster=target.cluster, **options)
        return item(plan, "RoleBinding", "own").warnings

    home = None if kind == ROLE else ns
    source.create(ns, make.binding("own", kind, ns, make.subject(ns, "default")))
    source.create(home, role(["*"], "pods"))
    backup = save()
    source.delete(kind, home, ns)
    target.new_namespace(ns)
    target.create(home, role(["get"], "pods"))
    assert not warnings()
    target.patch(kind, home, ns, role(["list"], "pods", "secrets"))
    assert f"{kind} {ns} also allows list secrets;" in warnings()[0]
    assert not warnings(rename={f"{kind.lower()}/{ns}": f"{ns}-old"})
    assert bool(warnings(existing="update")) == (kind == ROLE)
    target.delete(kind, home, ns)
