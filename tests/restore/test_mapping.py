import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, item, owners, uid
from tests.support.kube import eventually

NAME = "kubernetes.io/metadata.name"


def test_a_clone_refers_to_itself_and_leaves_the_original_alone(source, ns, save, proxy):
    copy, robot = f"{ns}-copy", make.subject(ns, "robot")
    named = [
        {"kind": "User", "name": f"system:serviceaccount:{ns}:robot"},
        {"kind": "Group", "name": f"system:serviceaccounts:{ns}"},
    ]
    peers = [
        {"namespaceSelector": make.only_in(ns)},
        {
            "namespaceSelector": {
                "matchExpressions": [{"key": NAME, "operator": "In", "values": [ns, "x"]}]
            }
        },
    ]
    source.create(None, make.binding(ns, "ClusterRole", "view", robot, kind="ClusterRoleBinding"))
    source.create(
        ns,
        make.binding("b", "ClusterRole", "view", robot, *named, make.subject("other", "x")),
        make.any(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            "p",
            spec={"podSelector": {}, "ingress": [{"from": peers}]},
        ),
        make.config_map(
            "c",
            {"url": f"http://db.{ns}.svc", "other": f"not{ns}"},
            owner=source.create(ns, make.account("robot")),
        ),
        make.secret("s", f"postgres://hunter2@db.{ns}.svc"),
    )
    through = proxy(source)
    backup = save(cluster_resources="all", names=[ns, "b", "p", "c", "s", "robot"])
    report = kbackup.restore(
        backup, cluster=through.cluster, namespace_map={ns: copy}, existing="update"
    )

    assert all(
        f"/{copy}/" in request.path or request.path == "/api/v1/namespaces"
        for request in through.writes
    )
    subjects = source.get("RoleBinding", copy, "b")["subjects"]
    assert [each.get("namespace") or each["name"] for each in subjects] == [
        copy,
        f"system:serviceaccount:{copy}:robot",
        f"system:serviceaccounts:{copy}",
        "other",
    ]
    first, second = source.get("NetworkPolicy", copy, "p")["spec"]["ingress"][0]["from"]
    assert first["namespaceSelector"] == make.only_in(copy)
    assert second["namespaceSelector"]["matchExpressions"][0]["values"] == [copy, "x"]
    assert owners(source.get("ConfigMap", copy, "c")) == [
        uid(source.get("ServiceAccount", copy, "robot"))
    ]
    assert item(report, "ConfigMap", "c").warnings == (f"it still mentions '{ns}' at data.url",)
    assert item(report, "Secret", "s").warnings == (f"it still mentions '{ns}' at data.password",)
    assert "serves the original" in item(report, "ClusterRoleBinding", ns).reason


def test_a_migration_maps_backend_services(source, target, ns, save):
    moved, group = f"{ns}-moved", f"{ns}.example.com"
    conversion = {
        "strategy": "Webhook",
        "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": make.dead_backend(ns)},
    }
    guards = [
        make.webhook(ns, make.dead_backend(ns)),
        make.api_service(f"api.{group}", ns),
        make.definition("Thing", group, conversion=conversion),
    ]
    with source.having(*guards):
        backup = save(
            cluster_resources="all",
            names=f"*{ns}*",
            kinds="ns,crd,apiservice,validatingwebhookconfiguration",
        )
    target.create(target.new_namespace(moved), make.service("absent"))
    try:
        kbackup.restore(backup, cluster=target.cluster, namespace_map={ns: moved})
        (hook,) = target.get("ValidatingWebhookConfiguration", None, ns)["webhooks"]
        api = target.get("APIService", None, f"v1.api.{group}")["spec"]
        converter = target.get("CustomResourceDefinition", None, f"things.{group}")["spec"][
            "conversion"
        ]["webhook"]
    finally:
        target.remove(*guards)
    assert hook["namespaceSelector"] == make.only_in(moved)
    assert {
        each["service"]["namespace"]
        for each in (hook["clientConfig"], api, converter["clientConfig"])
    } == {moved}


def test_images_are_mapped_in_history_too(source, target, ns, save, cli):
    source.create(
        ns,
        make.deployment("web", image="old.example.com:5000/team/web:1"),
        make.stateful_set("db", replicas=0, image="old.example.com:5000/db"),
    )
    eventually(lambda: source.list("ReplicaSet", ns) and source.list("ControllerRevision", ns))
    flags = [
        "--map-image",
        "old.example.com:5000/=new.example.com/",
        "--map-image",
        "old.example.com:5000/team=team.example.com",
    ]
    assert cli("restore", save().name, *flags, on=target).status == 0
    assert (
        target.get("Deployment", ns, "web")["spec"]["template"]["spec"]["containers"][0]["image"]
        == "team.example.com/web:1"
    )
    eventually(lambda: target.get("StatefulSet", ns, "db")["status"].get("updateRevision"))
    eventually(lambda: target.get("Deployment", ns, "web")["status"])
    assert [len(target.list(kind, ns)) for kind in ("ReplicaSet", "ControllerRevision")] == [1, 1]


def uses(secret):
    return [{"name": "P", "valueFrom": {"secretKeyRef": {"name": secret, "key": "password"}}}]


def test_rename_puts_a_copy_beside_the_live_object(source, ns, save):
    source.create(
        ns,
        make.secret("db", "old-password"),
        make.deployment("web", env=uses("db")),
        make.pod("tool", env=uses("db")),
    )
    backup = save()
    source.patch("Secret", ns, "db", {"data": {"password": make.b64("new-password")}})
    source.delete("Pod", ns, "tool")
    report = kbackup.restore(
        backup, cluster=source.cluster, rename={"secret/db": "db-old"}, existing="update"
    )
    assert actions(report, "create") | actions(report, "update") == {"Secret/db-old", "Pod/tool"}
    assert source.get("Secret", ns, "db-old")["data"]["password"] == make.b64("old-password")
    assert source.get("Pod", ns, "tool")["spec"]["containers"][0]["env"] == uses("db-old")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"namespace_map": {"typo": "b"}}, "No namespace 'typo' to map"),
        ({"namespace_map": {"a": "Not Valid"}}, "cannot name a namespace"),
        ({"rename": {"cm/kube-root-ca": "x"}}, "Did you mean 'kube-root-ca.crt'"),
        ({"rename": {"pv/a": "b"}}, "share one disk"),
        ({"existing": "overwrite"}, "Invalid existing"),
        ({"namespace_mapping": {}}, "Did you mean 'namespace_map'"),
        ({"disable_plugins": "nope"}, "No plugin named"),
    ],
)
def test_bad_options(source, save, options, message):
    with pytest.raises(kbackup.UsageError, match=message):
        kbackup.plan(save(), cluster=source.cluster, **options)


def test_two_objects_never_land_on_one_name(source, target, ns, save):
    other = source.new_namespace(f"{ns}-b")
    for each in (ns, other):
        source.create(each, make.config_map("c", {"from": each}))
    report = kbackup.restore(
        save(namespaces=f"{ns}*"),
        cluster=target.cluster,
        namespace_map={other: ns},
        allow_partial=True,
    )
    (failure,) = report.failures
    assert (failure.name, failure.reason) == (
        "c",
        f"ConfigMap {ns}/c is restored under the same name",
    )


def test_with_dependencies(source, target, ns, save):
    volumes = [
        {"name": "a", "configMap": {"name": "settings"}},
        {"name": "b", "persistentVolumeClaim": {"claimName": "data"}},
    ]
    source.create(
        ns,
        make.deployment("web", env=uses("db"), volumes=volumes, serviceAccountName="robot"),
        make.account("robot", imagePullSecrets=[{"name": "registry"}]),
        *map(make.secret, ["db", "registry", "unrelated"]),
        make.config_map("settings"),
        make.claim("data"),
    )
    backup, only = save(), {"kinds": "deploy", "cluster": target.cluster}
    assert actions(kbackup.plan(backup, **only), "create") == {f"Namespace/{ns}", "Deployment/web"}
    plan = kbackup.plan(backup, with_dependencies=True, **only)
    needed = {
        "Secret/db",
        "Secret/registry",
        "ConfigMap/settings",
        "PersistentVolumeClaim/data",
        "ServiceAccount/robot",
    }
    assert actions(plan, "create") == {f"Namespace/{ns}", "Deployment/web"} | needed
    assert [each.name for each in plan.waves[-1]] == ["web"]


def test_transforms_may_change_rename_and_fail(source, target, ns, save):
    source.create(ns, make.config_map("a", labels={"argocd": "x"}), make.secret("s"))

    def edit(manifest):
        if manifest["kind"] == "Secret":
            raise ValueError(f"cannot handle {manifest['data']}")
        if manifest["kind"] == "Namespace":
            manifest["metadata"]["labels"]["seen"] = "yes"
            return None
        return {**manifest, "metadata": {"name": "b", "namespace": ns}}

    backup = save()
    for expected in ("create", "unchanged"):
        report = kbackup.restore(
            backup, cluster=target.cluster, transforms=[edit], allow_partial=True
        )
        assert item(report, "ConfigMap", "b").action == expected
    assert item(report, "Secret", "s").reason.startswith("a transform failed (ValueError at ")
    assert target.get("Secret", ns, "s") is None
    assert target.get("Namespace", None, ns)["metadata"]["labels"]["seen"] == "yes"


def test_a_transform_file(source, target, ns, save, cli, tmp_path):
    source.create(ns, make.deployment("web"), make.deployment("db"), make.config_map("c"))
    (tmp_path / "rules.yaml").write_text(f"""
version: v1
resourceModifierRules:
- conditions: {{groupResource: deployments.apps, resourceNameRegex: "^w", namespaces: [{ns}]}}
  patches:
  - {{operation: replace, path: /spec/revisionHistoryLimit, value: "3"}}
- conditions: {{groupResource: configmaps}}
  patches:
  - {{operation: remove, path: /data/absent}}
""")
    ran = cli(
        "restore",
        save().name,
        "--transform",
        tmp_path / "rules.yaml",
        "--map-namespace",
        f"{ns}:{ns}-b",
        on=target,
    )
    assert (ran.status, "cannot remove /data/absent" in ran.out) == (3, True)
    assert [
        each["spec"]["revisionHistoryLimit"] for each in target.list("Deployment", f"{ns}-b")
    ] == [10, 3]


def test_a_mapping_that_misses_the_selection_changes_no_original(source, ns, save):
    other = source.new_namespace(f"{ns}-other")
    source.create(ns, make.config_map("c"))
    backup = save(namespaces=[ns, other])
    source.patch("ConfigMap", ns, "c", {"data": {"key": "newer"}})
    given = {"cluster": source.cluster, "namespaces": ns, "namespace_map": {other: f"{ns}-copy"}}
    with pytest.raises(kbackup.UsageError, match=f"would change the originals in {ns}"):
        kbackup.restore(backup, existing="update", **given)
    with pytest.raises(kbackup.UsageError, match="Name the namespaces"):
        kbackup.restore(backup, existing="update", **given | {"namespaces": None})
    assert source.get("ConfigMap", ns, "c")["data"] == {"key": "newer"}
    kbackup.restore(backup, existing="update", **given | {"namespaces": [ns, other]})
    assert source.get("ConfigMap", ns, "c")["data"] == {"key": "value"}


def test_narrowing_does_not_lift_the_refusal_to_change_originals(source, ns, save):
    other = source.new_namespace(f"{ns}-other")
    source.create(ns, make.config_map("c"))
    source.create(other, make.config_map("copied"))
    backup = save(namespaces=[ns, other])
    source.patch("ConfigMap", ns, "c", {"data": {"key": "newer"}})
    given = {"cluster": source.cluster, "namespace_map": {other: f"{ns}-copy"}}
    whole, missed, meant = (
        kbackup.plan(backup, existing="update", namespaces=namespaces, **given)
        for namespaces in (None, ns, [ns, other])
    )
    for plan, advice in ((whole, "Name the namespaces"), (missed, "where nothing is selected")):
        with pytest.raises(kbackup.UsageError, match=advice):
            plan.narrow(names="c").narrow(kinds="cm").apply()
    for allowed in (
        whole.narrow(names="copied"),
        whole.narrow(namespaces=ns).narrow(kinds="cm"),
        missed.narrow(namespaces=ns),
        meant.narrow(names="c").narrow(kinds="cm"),
    ):
        assert "will be refused" not in str(allowed.warnings)
    assert source.get("ConfigMap", ns, "c")["data"] == {"key": "newer"}
    whole.narrow(namespaces=ns).apply()
    assert source.get("ConfigMap", ns, "c")["data"] == {"key": "value"}


def test_two_namespaces_are_swapped_and_pruned(source, ns, save):
    other = source.new_namespace(f"{ns}-other")
    source.create(ns, make.config_map("c"))
    backup = save(namespaces=[ns, other])
    swap = {ns: other, other: ns}
    kbackup.restore(backup, cluster=source.cluster, namespace_map=swap, prune=True)
    assert [bool(source.get("ConfigMap", name, "c")) for name in (ns, other)] == [False, True]
