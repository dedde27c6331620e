import pytest

import kbackup
from tests.support import make
from tests.support.checks import contents


@pytest.fixture(scope="module")
def world(source):
    source.define(make.definition("Gadget", "filters.example.com"))
    source.new_namespace("f-shop", team="red")
    source.new_namespace("f-blog", team="blue")
    source.create(
        "f-shop",
        make.config_map("web", labels={"app": "web", "tier": "front"}),
        make.config_map("db", labels={"app": "db", "rank": "3"}),
        make.secret("web", labels={"app": "web"}),
        make.deployment("web-1", spec={"paused": True}),
        make.any("filters.example.com/v1", "Gadget", "g"),
    )
    source.create("f-blog", make.config_map("post", labels={"app": "web"}))
    source.create(None, make.role("f-reader", "ClusterRole", labels={"app": "web"}))
    return kbackup.backup(
        "memory://filters", cluster=source.cluster, namespaces="f-*", cluster_resources="all"
    )


SHOP = {"namespaces": "f-shop"}


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({**SHOP, "kinds": "cm"}, "ConfigMap/web ConfigMap/db"),
        ({**SHOP, "kinds": ["Deployment", "secrets"]}, "Deployment/web-1 Secret/web"),
        ({**SHOP, "kinds": "deployments.v1.apps,Secret"}, "Deployment/web-1 Secret/web"),
        ({**SHOP, "kinds": "all"}, "Deployment/web-1"),
        ({**SHOP, "kinds": "*.filters.example.com"}, "Gadget/g"),
        ({**SHOP, "exclude_kinds": ["cm", "deploy", "*.example.com"]}, "Secret/web"),
        ({**SHOP, "names": "web*"}, "ConfigMap/web Secret/web Deployment/web-1"),
        ({**SHOP, "selector": "app=web,!tier"}, "Secret/web"),
        ({**SHOP, "selector": "app in (db, x),rank>2"}, "ConfigMap/db"),
        ({**SHOP, "kinds": "cm", "selector": "app notin (db),app"}, "ConfigMap/web"),
        ({**SHOP, "or_selectors": ["tier", "app==db"]}, "ConfigMap/web ConfigMap/db"),
        ({**SHOP, "or_selectors": "tier or app=db", "selector": "rank"}, "ConfigMap/db"),
        ({"namespaces": "f-*", "exclude_namespaces": "f-s*"}, "ConfigMap/post"),
        ({"namespaces": "f-*", "namespace_selector": "team=blue"}, "ConfigMap/post"),
        (
            {"names": ["f-reader", "post"], "selector": "app=web"},
            "ConfigMap/post ClusterRole/f-reader",
        ),
        ({"names": ["f-reader", "post"], "cluster_resources": "none"}, "ConfigMap/post"),
        ({"namespaces": "f-blog", "selector": "app=web"}, "ConfigMap/post"),
        (
            {"namespaces": "f-blog", "names": "f-r*,post", "cluster_resources": "all"},
            "ConfigMap/post ClusterRole/f-reader",
        ),
    ],
)
def test_a_filter_means_the_same_on_a_cluster_and_a_backup(source, world, store, filters, expected):
    assert contents(world, **filters) == set(expected.split())
    taken = contents(kbackup.backup(store, cluster=source.cluster, **filters))
    added = ("Namespace/", "CustomResourceDefinition/")
    assert {each for each in taken if not each.startswith(added)} == set(expected.split())


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"kinds": "deploymnet"}, "Did you mean 'deployment'"),
        ({"exclude_kinds": "secrts"}, "Did you mean 'secrets'"),
        ({"namespaces": "f-shpo"}, "Did you mean 'f-shop'"),
        ({"namespaces": ""}, "empty name"),
        ({"selector": "app:web"}, "Did you mean 'app=web'"),
        ({"selector": ""}, "Malformed selector"),
        ({"namespace": "f-shop"}, "Did you mean 'namespaces'"),
    ],
)
def test_mistakes_are_errors_with_a_suggestion(source, world, store, filters, message):
    with pytest.raises(kbackup.UsageError, match=message):
        kbackup.backup(store, cluster=source.cluster, **filters)
    with pytest.raises(kbackup.UsageError, match=message):
        world.objects(**filters)
    assert kbackup.backups(store) == []


def test_an_empty_result_is_said_loudly(save, caplog):
    assert save(selector="no=match").object_count == 0
    assert "The backup is EMPTY" in caplog.text


def test_events_and_leases_only_when_named(source, ns, save):
    event = make.any("v1", "Event", "e", involvedObject={"namespace": ns, "name": "x"})
    source.create(ns, event, make.any("coordination.k8s.io/v1", "Lease", "l"))
    assert contents(save()) == {f"Namespace/{ns}"}
    assert [
        each["kind"] for each in save(kinds="events,lease,*.events.k8s.io").objects(namespaces=ns)
    ] == [
        "Event",
        "Lease",
    ]


def test_veleros_exclusion_label(source, ns, save):
    label = {"velero.io/exclude-from-backup": "true"}
    source.create(ns, make.config_map("out", labels=label), make.config_map("in"))
    source.create(source.new_namespace(f"{ns}-out", **label), make.config_map("inside"))
    backup = save(namespaces=f"{ns}*")
    assert contents(backup) == {f"Namespace/{ns}", "ConfigMap/in"}
    assert "Left out by the label" in backup.warnings[0]


def test_needed_cluster_scoped_objects_come_along(source, ns, save):
    group = f"{ns}.example.com"
    source.define(make.definition("Used", group), make.definition("Unused", group))
    source.create(
        None,
        make.any("storage.k8s.io/v1", "StorageClass", ns, provisioner="none"),
        make.any("scheduling.k8s.io/v1", "PriorityClass", ns, value=5),
        make.volume(ns, storageClassName=ns),
        make.volume(f"{ns}-other", storageClassName="other"),
        make.role(ns, "ClusterRole"),
        make.role(f"{ns}-local", "ClusterRole"),
        make.binding(ns, "ClusterRole", ns, make.subject(ns, "robot"), kind="ClusterRoleBinding"),
    )
    source.create(
        ns,
        make.account("robot"),
        make.claim("data", volumeName=ns, storageClassName=ns),
        make.deployment("web", priorityClassName=ns),
        make.binding("local", "ClusterRole", f"{ns}-local"),
        make.any(f"{group}/v1", "Used", "u"),
    )

    def cluster_scoped(backup):
        return {
            f"{o['kind']}/{o['metadata']['name']}"
            for o in backup.objects()
            if "namespace" not in o["metadata"]
        }

    backup = save()
    kinds = "Namespace StorageClass PriorityClass PersistentVolume ClusterRole ClusterRoleBinding"
    assert cluster_scoped(backup) == {f"{kind}/{ns}" for kind in kinds.split()} | {
        f"ClusterRole/{ns}-local",
        f"CustomResourceDefinition/useds.{group}",
    }
    assert "NOT the data in the volumes" in backup.warnings[0]
    assert cluster_scoped(save(cluster_resources="none")) == {f"Namespace/{ns}"}
    assert f"PersistentVolume/{ns}" not in contents(save(exclude_kinds="pv"))


def test_kinds_outside_the_preferred_version_are_found_and_stored_once(source, ns, save):
    group = f"{ns}.example.com"
    source.create(
        None,
        make.definition("Old", group, ["v1alpha1"]),
        make.definition("New", group, ["v1", "v1alpha1"]),
    )
    source.define(make.definition("New", group))
    source.create(ns, make.any(f"{group}/v1", "New", "n"))
    source.request(
        "POST",
        f"/apis/{group}/v1alpha1/namespaces/{ns}/olds",
        make.any(f"{group}/v1alpha1", "Old", "o"),
    )
    assert [each["apiVersion"] for each in save().objects(kinds=f"*.{group}")] == [
        f"{group}/v1",
        f"{group}/v1alpha1",
    ]
