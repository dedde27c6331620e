import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, contents, item, uid

RANGE = "openshift.io/sa.scc.uid-range"
GROUPS = {
    "Route": "route",
    "DeploymentConfig": "apps",
    "ImageStream": "image",
    "Build": "build",
    "BuildConfig": "build",
    "RoleBinding": "authorization",
    "ImageStreamTag": "image",
}
DEFINITIONS = [
    *(
        make.definition(kind, f"{group}.openshift.io", status=True)
        for kind, group in GROUPS.items()
    ),
    make.definition("User", "user.openshift.io", scope="Cluster"),
    make.definition("Identity", "user.openshift.io", scope="Cluster", plural="keyring"),
    make.definition("Project", "project.openshift.io", scope="Cluster"),
    make.definition(
        "SecurityContextConstraints",
        "security.openshift.io",
        scope="Cluster",
        plural="securitycontextconstraints",
    ),
]


def shift(kind, name, **rest):
    return make.any(f"{GROUPS[kind]}.openshift.io/v1", kind, name, **rest)


def pullers(*namespaces):
    groups = ({"kind": "Group", "name": f"system:serviceaccounts:{each}"} for each in namespaces)
    binding = make.binding("system:image-pullers", "ClusterRole", "system:image-puller", *groups)
    binding["metadata"]["annotations"] = {"openshift.io/description": "Allows pulling."}
    return binding


def get(kube, kind, ns, name):
    return kube.get(f"{kind}.{GROUPS[kind]}.openshift.io", ns, name)


@pytest.fixture
def project(source, target, ns):
    source.define(*DEFINITIONS)
    target.define(*DEFINITIONS)
    source.patch("Namespace", None, ns, {"metadata": {"annotations": {RANGE: "1000/10"}}})
    users = [f"system:serviceaccount:{ns}:robot", "someone"]
    source.create(
        None,
        make.any("project.openshift.io/v1", "Project", ns),
        make.any("security.openshift.io/v1", "SecurityContextConstraints", ns, users=users),
    )
    pull = [{"name": "robot-dockercfg-x7k2p"}, {"name": "mine"}]
    trigger = {
        "imageChangeParams": {
            "from": {"name": "web:1", "namespace": ns},
            "lastTriggeredImage": "old",
        }
    }
    config, *_ = source.create(
        ns,
        shift("DeploymentConfig", "web", spec={"triggers": [trigger]}),
        shift(
            "Route",
            "generated",
            annotations={"openshift.io/host.generated": "true"},
            spec={"host": f"generated-{ns}.old.example.com"},
        ),
        shift("Route", "chosen", spec={"host": f"{ns[1:]}.example.com"}),
        shift("ImageStream", "web"),
        shift(
            "BuildConfig",
            "web",
            spec={"output": {"pushSecret": {"name": "builder-dockercfg-x7k2p"}}},
        ),
        shift("Build", "web-1"),
        shift("RoleBinding", "mine"),
        make.binding("mine", "ClusterRole", "view"),
        pullers(ns),
        make.account("robot", imagePullSecrets=pull, secrets=pull[:1]),
        make.secret(
            "tls", annotations={"service.beta.openshift.io/originating-service-name": "web"}
        ),
        make.any(
            "v1",
            "Secret",
            pull[0]["name"],
            annotations={"kubernetes.io/service-account.name": "robot"},
            type="kubernetes.io/dockercfg",
            data={".dockercfg": make.b64("{}")},
        ),
    )
    template = {"metadata": {"labels": {"a": "b"}}, "spec": make.pod_spec()}
    source.create(
        ns,
        make.any(
            "v1",
            "ReplicationController",
            "web-1",
            owner=config,
            spec={"replicas": 0, "template": template},
        ),
    )
    source.set_status("ImageStream.image.openshift.io", ns, "web", tags=[{"tag": "built"}])


def test_mirrored_kinds_are_stored_once(ns, save, project):
    backup = save(cluster_resources="all")
    assert [each["apiVersion"] for each in backup.objects(names="mine")] == [f"{make.RBAC}/v1"]
    assert contents(backup, names=ns, exclude_kinds="*.security.openshift.io") == {
        f"Namespace/{ns}"
    }


def test_a_recovery(source, target, ns, save, project):
    source.create(ns, make.claim("data"))
    backup = save()
    report = kbackup.restore(backup, cluster=target.cluster)
    generated = {
        "Build/web-1",
        "RoleBinding/system:image-pullers",
        "Secret/tls",
        "Secret/robot-dockercfg-x7k2p",
        "ReplicationController/web-1",
    }
    assert generated <= actions(report, "skip")
    assert target.get("Namespace", None, ns)["metadata"]["annotations"][RANGE] == "1000/10"
    assert [
        get(target, "Route", ns, name)["spec"].get("host") for name in ("generated", "chosen")
    ] == [None, f"{ns[1:]}.example.com"]
    account = target.get("ServiceAccount", ns, "robot")
    assert (account["imagePullSecrets"], "secrets" in account) == ([{"name": "mine"}], False)
    assert get(target, "BuildConfig", ns, "web")["spec"] == {"output": {}}
    assert "pushed to built" in item(report, "ImageStream", "web").warnings[0]
    assert f"SecurityContextConstraints/{ns}" in actions(report, "create")
    assert not kbackup.diff(backup, target.cluster)

    target.patch("Namespace", None, ns, {"metadata": {"annotations": {RANGE: "2000/10"}}})
    plan = kbackup.plan(backup, cluster=target.cluster, existing="update")
    assert (
        item(plan, "Namespace", ns).action,
        "is 2000/10, not the saved 1000/10" in str(plan),
    ) == ("unchanged", True)


def test_a_clone(target, ns, save, project):
    copy = f"{ns}-copy"
    report = kbackup.restore(
        save(), cluster=target.cluster, namespace_map={ns: copy}, namespaces=ns
    )
    assert "annotations" not in target.get("Namespace", None, copy)["metadata"]
    constraints = target.get("SecurityContextConstraints.security.openshift.io", None, ns)
    assert constraints["users"] == [f"system:serviceaccount:{copy}:robot"]
    assert get(target, "DeploymentConfig", copy, "web")["spec"]["triggers"] == [
        {"imageChangeParams": {"from": {"name": "web:1", "namespace": copy}}}
    ]
    assert "chosen host" in item(report, "Route", "chosen").warnings[0]


def test_a_clone_beside_its_original(source, ns, save, project):
    clone = {"cluster": source.cluster, "namespace_map": {ns: f"{ns}-copy"}, "namespaces": ns}
    plan = kbackup.plan(save(), **clone)
    assert item(plan, "Route", "generated").action == "create"
    assert item(plan, "Route", "chosen").action == "fail"
    assert "--map-host" in item(plan, "Route", "chosen").reason


def test_a_paused_clone_with_its_own_hosts(source, target, ns, save, project):
    source.create(ns, shift("BuildConfig", "eager", spec={"triggers": [{"type": "ConfigChange"}]}))
    copy, backup = f"{ns}-copy", save()
    clone = {"cluster": target.cluster, "namespace_map": {ns: copy}, "namespaces": ns}
    clone["host_map"] = {"example.com": "copy.test"}
    report = kbackup.restore(backup, paused=True, **clone)
    assert get(target, "Route", copy, "chosen")["spec"]["host"] == f"{ns[1:]}.copy.test"
    assert (
        get(target, "Route", copy, "generated")["spec"]["host"] == f"generated-{ns}.old.copy.test"
    )
    assert item(report, "Route", "chosen").warnings == ()
    spec = get(target, "DeploymentConfig", copy, "web")["spec"]
    assert (spec["replicas"], spec["paused"]) == (0, True)
    assert get(target, "BuildConfig", copy, "eager") is None
    unmapped = kbackup.plan(backup, existing="update", **clone | {"host_map": {}})
    assert "chosen host" in item(unmapped, "Route", "chosen").warnings[0]
    kbackup.restore(backup, existing="update", **clone)
    assert get(target, "DeploymentConfig", copy, "web")["spec"].keys() == {"triggers"}
    assert get(target, "BuildConfig", copy, "eager")


def test_image_tags_are_saved_only_when_named(source, ns, save, project):
    source.create(ns, shift("ImageStreamTag", "web"))
    assert "ImageStreamTag/web" not in contents(save())
    assert "ImageStreamTag/web" in contents(save(kinds="imagestreamtags"))


@pytest.mark.parametrize("given", ["never", "before the plan", "after the plan"])
def test_an_edited_default_binding_comes_back(source, target, ns, save, given):
    source.create(ns, pullers(ns, "other"))
    backup, copy = save(), target.new_namespace(f"{ns}-copy")
    if given == "before the plan":
        target.create(copy, pullers(copy))
    plan = kbackup.plan(backup, cluster=target.cluster, namespace_map={ns: copy})
    if given == "after the plan":
        target.create(copy, pullers(copy))
    assert item(plan.apply(), "RoleBinding", "system:image-pullers").warnings == ()
    subjects = target.get("RoleBinding", copy, "system:image-pullers")["subjects"]
    assert [each["name"].rpartition(":")[2] for each in subjects] == [copy, "other"]


def test_an_update_takes_back_an_edit_of_a_default_binding(source, ns, save):
    before = source.create(ns, pullers(ns))
    backup = save()
    subjects = pullers(ns, "intruder")["subjects"]
    source.patch("RoleBinding", ns, "system:image-pullers", {"subjects": subjects})
    kbackup.restore(backup, cluster=source.cluster, existing="update")
    assert source.get("RoleBinding", ns, "system:image-pullers")["subjects"] == before["subjects"]


def test_an_identity_gets_the_new_uid_of_its_user(source, target, ns, store, project):
    def identity(name, user_uid):
        user = {"name": ns, "uid": user_uid}
        return make.any("user.openshift.io/v1", "Identity", f"{ns}-{name}", user=user)

    def named_uid(name):
        return target.get("Identity.user.openshift.io", None, f"{ns}-{name}")["user"]["uid"]

    user = source.create(None, make.any("user.openshift.io/v1", "User", ns))
    source.create(None, identity("ldap", uid(user)), identity("revoked", "of-an-earlier-user"))
    backup = kbackup.backup(store, cluster=source.cluster, kinds="*.user.openshift.io")
    kbackup.restore(backup, cluster=target.cluster, dry_run=True)
    report = kbackup.restore(backup, cluster=target.cluster)
    assert named_uid("ldap") == uid(target.get("User.user.openshift.io", None, ns))
    assert named_uid("revoked") == "of-an-earlier-user"
    assert "cannot log in" in item(report, "Identity", f"{ns}-revoked").warnings[0]
    assert not kbackup.diff(backup, target.cluster, names=f"{ns}*")
    assert not actions(kbackup.plan(backup, cluster=target.cluster, existing="update"), "update")

    target.delete("User.user.openshift.io", None, ns)
    stale = item(kbackup.plan(backup, cluster=target.cluster), "Identity", f"{ns}-ldap")
    assert "--existing update" in stale.warnings[0]
    kbackup.restore(backup, cluster=target.cluster, existing="update")
    assert named_uid("ldap") == uid(target.get("User.user.openshift.io", None, ns))


def test_what_the_service_ca_adds_does_not_stop_an_undo(source, target, ns, save):
    asking = {"service.beta.openshift.io/inject-cabundle": "true"}
    source.create(ns, make.service("web"), make.config_map("trust", annotations=asking))
    target.new_namespace(ns)
    report = kbackup.restore(save(), cluster=target.cluster)
    target.patch("ConfigMap", ns, "trust", {"data": {"service-ca.crt": "the target's"}})
    issued = {"service.beta.openshift.io/originating-service-name": "web"}
    owners = [make.reference(target.get("Service", ns, "web"), controller=False)]
    target.create(ns, make.secret("tls", annotations=issued, meta={"ownerReferences": owners}))
    assert actions(report.undo(), "delete") == {"Service/web", "ConfigMap/trust"}
    assert not target.list("Secret", ns)


def test_constraints_that_a_role_grants_are_saved(source, ns, save):
    source.define(*DEFINITIONS)
    use = {"apiGroups": ["security.openshift.io"], "resources": ["securitycontextconstraints"]}
    role = make.role(ns, "ClusterRole") | {
        "rules": [use | {"verbs": ["use"], "resourceNames": [ns]}]
    }
    source.create(
        None, role, make.any("security.openshift.io/v1", "SecurityContextConstraints", ns)
    )
    source.create(ns, make.binding("use", "ClusterRole", ns, make.subject(ns, "default")))
    assert f"SecurityContextConstraints/{ns}" in contents(save())
