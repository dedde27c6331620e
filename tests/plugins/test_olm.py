import pytest

import kbackup
from kbackup.testing import try_rule
from kbackup_plugins import olm as pack
from tests.support import make
from tests.support.checks import actions, item
from tests.support.kube import eventually

GROUP = "operators.coreos.com"
DEFINITIONS = [
    make.definition(kind, GROUP, ["v1alpha1"], status=True)
    for kind in (
        "CatalogSource",
        "Subscription",
        "ClusterServiceVersion",
        "InstallPlan",
        "OperatorGroup",
    )
]


def olm(kind, name, **rest):
    return make.any(f"{GROUP}/v1alpha1", kind, name, **rest)


@pytest.fixture
def operand(source, target, ns):
    """An installed operator, and the CRD of its one custom resource."""
    source.define(*DEFINITIONS)
    target.define(*DEFINITIONS)
    definition = make.definition("Database", f"{ns}.example.com")
    source.define(definition)
    spec = {
        "name": "db",
        "source": "catalog",
        "sourceNamespace": ns,
        "installPlanApproval": "Manual",
    }
    catalog, version, *_ = source.create(
        ns,
        olm("CatalogSource", "catalog"),
        olm(
            "ClusterServiceVersion",
            "db.v1.2.0",
            spec={
                "customresourcedefinitions": {"owned": [{"name": definition["metadata"]["name"]}]}
            },
        ),
        olm("ClusterServiceVersion", "other.v1", labels={"olm.copiedFrom": "elsewhere"}),
        olm("OperatorGroup", "group", spec={"targetNamespaces": [ns]}),
        olm("Subscription", "db", annotations={"olm.generated-by": "install-abc"}, spec=spec),
        olm("InstallPlan", "install-abc"),
        make.any(f"{ns}.example.com/v1", "Database", "orders"),
        make.role(
            "by-label", labels={"olm.owner": "db.v1.2.0", "olm.owner.kind": "ClusterServiceVersion"}
        ),
    )
    source.set_status(f"Subscription.{GROUP}", ns, "db", installedCSV="db.v1.2.0")
    deployment = make.deployment("operator")
    deployment["metadata"]["ownerReferences"] = [make.reference(version, controller=False)]
    source.create(ns, deployment, make.account("catalog", owner=catalog))
    eventually(lambda: source.list("ReplicaSet", ns))
    return definition


def test_only_the_inputs_come_back_pinned(target, ns, save, operand):
    moved = f"{ns}-moved"
    report = kbackup.restore(save(), cluster=target.cluster, namespace_map={ns: moved})
    definition = f"CustomResourceDefinition/{operand['metadata']['name']}"
    inputs = {"CatalogSource/catalog", "OperatorGroup/group", "Subscription/db"}
    assert (
        actions(report, "create") == {f"Namespace/{moved}", definition, "Database/orders"} | inputs
    )
    subscription = target.get(f"Subscription.{GROUP}", moved, "db")
    assert (subscription["spec"]["startingCSV"], subscription["spec"]["sourceNamespace"]) == (
        "db.v1.2.0",
        moved,
    )
    assert "annotations" not in subscription["metadata"]
    assert target.get(f"OperatorGroup.{GROUP}", moved, "group")["spec"]["targetNamespaces"] == [
        moved
    ]
    restored = item(report, "Subscription", "db")
    assert "wait for your approval" in restored.warnings[0]
    assert restored.wave > max(
        item(report, "CatalogSource", "catalog").wave, item(report, "OperatorGroup", "group").wave
    )


def test_there_is_never_a_second_group(target, ns, save, operand):
    target.create(target.new_namespace(ns), olm("OperatorGroup", "theirs"))
    assert (
        "OperatorGroup theirs already"
        in item(kbackup.restore(save(), cluster=target.cluster), "OperatorGroup", "group").reason
    )
    assert target.names(f"OperatorGroup.{GROUP}", ns) == ["theirs"]


def test_custom_resources_wait_for_olm_to_install_their_crd(target, ns, save, operand):
    def act_as_olm(event):
        if event.detail.startswith("retrying") and target.get(f"Subscription.{GROUP}", ns, "db"):
            target.define(operand)

    assert "Database/orders" in actions(
        kbackup.restore(save(exclude_kinds="crd"), cluster=target.cluster, progress=act_as_olm),
        "create",
    )


def test_what_olm_only_adopted_comes_back(source, target, ns, save, operand):
    version = source.get(f"ClusterServiceVersion.{GROUP}", ns, "db.v1.2.0")
    catalog = source.create(ns, olm("CatalogSource", "own", spec={"configMap": "packages"}))
    role = {"eks.amazonaws.com/role-arn": "arn:aws:iam::0:role/db"}
    static = {"olm.providedAPIs": "Database.v1.example.com"}
    source.create(
        ns,
        make.config_map("packages", owner=catalog),
        make.config_map("unpacked-bundle", owner=catalog),
        make.account("operator", owner=version, annotations=role),
    )
    patch = {"metadata": {"annotations": static}, "spec": {"staticProvidedAPIs": True}}
    source.patch(f"OperatorGroup.{GROUP}", ns, "group", patch)
    report = kbackup.restore(save(), cluster=target.cluster)
    assert {"ConfigMap/unpacked-bundle", "ServiceAccount/catalog"} <= actions(report, "skip")
    assert item(report, "ConfigMap", "packages").wave < item(report, "CatalogSource", "own").wave
    account = target.get("ServiceAccount", ns, "operator")["metadata"]
    assert (account["annotations"], "ownerReferences" in account) == (role, False)
    assert target.get(f"OperatorGroup.{GROUP}", ns, "group")["metadata"]["annotations"] == static


def test_a_rollback_leaves_olm_what_it_has_adopted(source, ns, save, operand):
    version = source.get(f"ClusterServiceVersion.{GROUP}", ns, "db.v1.2.0")
    source.create(ns, make.account("operator", owner=version))
    backup, exactly = save(), {"cluster": source.cluster, "existing": "update", "prune": True}
    assert item(kbackup.plan(backup, **exactly), "ServiceAccount", "operator").action == "unchanged"
    source.patch("ServiceAccount", ns, "operator", {"metadata": {"labels": {"added": "since"}}})
    kbackup.restore(backup, **exactly)
    account = source.get("ServiceAccount", ns, "operator")["metadata"]
    assert "labels" not in account
    assert [each["uid"] for each in account["ownerReferences"]] == [version["metadata"]["uid"]]


def test_edits_that_olm_will_not_repeat_are_named(source, ns, save, operand):
    version = source.get(f"ClusterServiceVersion.{GROUP}", ns, "db.v1.2.0")
    source.create(ns, make.config_map("settings", owner=version), manager="catalog")
    source.patch("ConfigMap", ns, "settings", {"data": {"size": "9"}}, manager="kubectl-edit")
    skipped = item(kbackup.plan(save(), cluster=source.cluster), "ConfigMap", "settings")
    assert skipped.reason.endswith("WITHOUT the edits by kubectl-edit")


@pytest.mark.parametrize(
    ("from_a_catalog", "subscribed", "action"),
    [(True, True, "skip"), (True, False, "fail"), (False, False, "restore")],
)
def test_a_version_is_left_to_olm_only_if_olm_will_install_it(from_a_catalog, subscribed, action):
    place = {"namespace": "a"}
    version = olm(
        "ClusterServiceVersion",
        "db.v1",
        labels={"operators.coreos.com/db.a": ""},
        annotations={"operatorframework.io/properties": "{}"} if from_a_catalog else None,
        meta=place,
    )
    subscription = olm("Subscription", "any", meta=place, spec={"name": "db"})
    assert try_rule(pack, version, saved=[subscription] * subscribed).action == action
