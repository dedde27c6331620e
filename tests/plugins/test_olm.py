import pytest

import kbackup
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
