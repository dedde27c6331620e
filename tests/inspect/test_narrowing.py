import random

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions
from tests.support.marks import slow
from tests.support.offline import imported

NAMESPACES = ("narrow-a", "narrow-b", "narrow-c")
FILTERS = {
    "namespaces": [*NAMESPACES, "narrow-[ab]"],
    "exclude_namespaces": NAMESPACES,
    "kinds": ["deploy", "sa", "cm,secret", "rolebindings", "pvc", "clusterroles", "gadgets", "ns"],
    "exclude_kinds": ["pv", "ns", "crd", "clusterrolebindings", "cm"],
    "names": ["web", "*-0", "narrow-*"],
    "selector": ["tier=one", "tier!=one"],
    "cluster_resources": ["all", "none"],
}


def application(chance, namespace):
    def labels():
        return {"tier": chance.choice(["one", "two"])}

    parent = make.config_map("web", labels=labels(), meta={"uid": f"{namespace}-parent"})
    account = make.subject(namespace, "web")
    mounted = [{"name": "v", "configMap": {"name": "web"}}]
    manifests = [
        parent,
        make.secret("child-0", labels=labels(), owner=parent),
        make.account("web", labels=labels()),
        make.deployment("web", labels=labels(), serviceAccountName="web", volumes=mounted),
        make.binding("web", "ClusterRole", "narrow-role", account),
        make.claim("data-0", volumeName=namespace),
        make.any("narrow.example.com/v1", "Gadget", "web", labels=labels()),
    ]
    for manifest in manifests:
        manifest["metadata"]["namespace"] = namespace
    grant = make.binding(
        namespace, "ClusterRole", "narrow-role", account, kind="ClusterRoleBinding"
    )
    return [make.any("v1", "Namespace", namespace), grant, make.volume(namespace), *manifests]


@pytest.fixture
def backup(store):
    chance = random.Random(0)
    shared = (
        make.role("narrow-role", "ClusterRole"),
        make.definition("Gadget", "narrow.example.com"),
    )
    return imported(
        store, "all", *shared, *(m for ns in NAMESPACES for m in application(chance, ns))
    )


def test_narrowing_to_a_namespace_keeps_its_accounts_rights(target, backup):
    narrow = kbackup.plan(backup, cluster=target.cluster).narrow(namespaces="narrow-b")
    assert {"ClusterRoleBinding/narrow-b", "ClusterRole/narrow-role"} < actions(narrow, "create")
    assert "ClusterRoleBinding/narrow-c" not in actions(narrow, "create")


@pytest.mark.extended
@pytest.mark.parametrize("seeds", [18, slow(90)])
def test_narrowing_equals_planning_with_that_filter(target, backup, seeds):
    if not target.get("Namespace", None, "narrow-a"):
        target.new_namespace("narrow-a")
    target.apply("narrow-a", make.config_map("web", {"key": "other"}))
    cluster, sizes = target.cluster, set()
    choices = [{}, {"existing": "update", "with_dependencies": True}]
    choices.append({"existing": "update", "namespace_map": {"narrow-b": "narrow-a"}})
    with target.having(make.role("narrow-role", "ClusterRole", verbs=["list"])):
        wholes = [kbackup.plan(backup, cluster=cluster, **options) for options in choices]
        for seed in range(seeds):
            chance = random.Random(seed)
            names = chance.sample(sorted(FILTERS), chance.randint(1, 3))
            filters = {name: chance.choice(FILTERS[name]) for name in names}
            direct = kbackup.plan(backup, cluster=cluster, **choices[seed % 3], **filters)
            assert wholes[seed % 3].narrow(**filters).model_dump() == direct.model_dump(), filters
            sizes.add(len(direct.items))
    assert len(sizes) > seeds // 9


def test_narrowing_never_widens(target, backup):
    plan = kbackup.plan(backup, cluster=target.cluster, namespaces="narrow-b", exclude_kinds="pv")
    narrow = plan.narrow(kinds="pvc")
    assert actions(narrow, "create") == {"Namespace/narrow-b", "PersistentVolumeClaim/data-0"}
