"""The manifests here are as OpenShift 4.21's API server and controllers left them."""

import base64

import pytest

import kbackup
from kbackup.rules import Phase
from kbackup.testing import try_rule
from kbackup_plugins import openshift
from tests.support import make
from tests.support.checks import actions, item
from tests.support.kube import Refused, eventually

UIDS = "openshift.io/sa.scc.uid-range"
REQUIRED = "openshift.io/required-scc"
REFERENCE = "openshift.io/internal-registry-pull-secret-ref"
OLD, NEW = 1000150000, 1000170000
LEVELS = {OLD: "s0:c12,c9", NEW: "s0:c13,c7"}
CLONE = {"namespace_map": {"shop": "copy"}}
IN_SHOP = {"namespace": "shop"}


def ranges(first):
    return {
        UIDS: f"{first}/10000",
        "openshift.io/sa.scc.supplemental-groups": f"{first}/10000",
        "openshift.io/sa.scc.mcs": LEVELS.get(first, "s0:c1,c0"),
    }


def project(name="shop", first=OLD):
    return make.any("v1", "Namespace", name, annotations=ranges(first))


def constraints(name, **rest):
    return make.any("security.openshift.io/v1", "SecurityContextConstraints", name, **rest)


OPENSHIFT = [constraints("privileged")]


def admitted(under="restricted-v2", first=OLD, user=None, chosen=False, home="shop"):
    container = {"f:securityContext": {"f:runAsUser": {}}} if chosen else {}
    fields = {"f:spec": {"f:containers": {'k:{"name":"app"}': container}}}
    pod = make.pod(
        "bare", securityContext={"fsGroup": first, "seLinuxOptions": {"level": LEVELS[first]}}
    )
    pod["spec"]["containers"][0]["securityContext"] = {
        "runAsUser": user or first,
        "runAsNonRoot": True,
    }
    pod["metadata"] |= {
        "namespace": home,
        "annotations": {
            "openshift.io/scc": under,
            "security.openshift.io/validated-scc-subject-type": "user",
        },
        "managedFields": [{"manager": "kubectl-create", "operation": "Update", "fieldsV1": fields}],
    }
    return pod


def tried(manifest, saved=(), live=OPENSHIFT, **options):
    return try_rule(openshift, manifest, saved=[project(), *saved], live=live, **options)


def user_of(pod):
    return pod["spec"]["containers"][0]["securityContext"].get("runAsUser")


@pytest.mark.parametrize("live", [OPENSHIFT, [project("copy", NEW)]], ids=["cluster", "project"])
def test_a_copied_pod_leaves_the_originals_range_and_keeps_its_constraints(live):
    pod = tried(admitted(), live=live, **CLONE).manifest
    assert (pod["spec"]["securityContext"], user_of(pod)) == ({}, None)
    assert pod["metadata"]["annotations"] == {REQUIRED: "restricted-v2"}


@pytest.mark.parametrize(
    ("pod", "user"),
    [
        (admitted("custom", user=1234), 1234),
        (admitted("anyuid", chosen=True), OLD),
        (admitted(user=OLD + 5, chosen=True), OLD + 5),
        (admitted("custom"), None),
    ],
)
def test_a_recovered_pod_loses_only_what_admission_gives_again(pod, user):
    assert user_of(tried(pod).manifest) == user


def test_a_pod_keeps_its_user_where_nothing_would_assign_one():
    pod = tried(admitted(), live=[], **CLONE).manifest
    assert (user_of(pod), REQUIRED in pod["metadata"]["annotations"]) == (OLD, False)


def test_a_pod_loses_its_address():
    pod = admitted()
    pod["metadata"]["annotations"]["k8s.ovn.org/pod-networks"] = "{}"
    assert tried(pod).manifest["metadata"]["annotations"].keys() == {REQUIRED}


def test_what_admission_gave_is_no_difference(source, ns, save):
    def create(first, **marks):
        pod = admitted("custom", first, home=ns)
        del pod["metadata"]["managedFields"]
        pod["metadata"]["annotations"] |= marks
        source.create(ns, pod)
        owned = {"f:spec": {"f:containers": {'k:{"name":"app"}': {"f:image": {}}}}}
        entry = {"manager": "oc", "operation": "Update", "apiVersion": "v1", "fieldsV1": owned}
        managers = [entry | {"fieldsType": "FieldsV1"}]
        source.patch("Pod", ns, "bare", {"metadata": {"managedFields": managers}})

    create(OLD)
    backup = save(kinds="pods")
    source.delete("Pod", ns, "bare")
    create(NEW, **{REQUIRED: "custom"})
    assert not kbackup.diff(backup, source.cluster)


@pytest.mark.parametrize(("under", "runs"), [("restricted", True), ("anyuid", False)])
def test_only_a_right_that_was_not_the_accounts_is_given_up(under, runs, source, ns, save):
    """A policy refuses the Pod in the words of OpenShift's admission."""
    source.patch("Namespace", None, ns, {"metadata": {"annotations": ranges(OLD)}})
    pod = admitted(under, home=ns)
    del pod["metadata"]["managedFields"]
    pod["metadata"]["annotations"]["security.openshift.io/validated-scc-subject-type"] = "account"
    source.create(ns, pod)
    backup = save(kinds="pods")
    source.delete("Pod", ns, "bare")
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    spec = {
        "matchConstraints": {
            "resourceRules": [rule | {"resources": ["pods"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns}},
        },
        "validations": [
            {
                "expression": f"object.metadata.annotations['{REQUIRED}'] == 'restricted-v2'",
                "message": "Forbidden: not usable by user or serviceaccount",
            }
        ],
    }
    binding = {"policyName": ns, "validationActions": ["Deny"]}
    with source.having(
        make.any(make.ADMISSION, "ValidatingAdmissionPolicy", ns, spec=spec),
        make.any(make.ADMISSION, "ValidatingAdmissionPolicyBinding", ns, spec=binding),
    ):

        def is_refused():
            try:
                source.request("POST", source.path("Pod", ns), pod, dryRun="All")
            except Refused:
                return True

        eventually(is_refused)
        report = kbackup.restore(backup, cluster=source.cluster, allow_partial=True)
    result = item(report, "Pod", "bare")
    assert (result.action, "under restricted-v2" in str(result.warnings)) == (
        ("create", True) if runs else ("fail", False)
    )


def pinned(**pod):
    context = {"runAsUser": OLD + 5, "fsGroup": OLD, "runAsGroup": 0}
    deployment = make.deployment("web", **{"securityContext": context} | pod)
    deployment["metadata"] |= IN_SHOP
    return deployment


def template_of(result):
    return result.manifest["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("arguments", "leaves"),
    [
        ({}, False),
        (CLONE, True),
        ({"live": [project("shop", NEW)]}, True),
        ({"live": [*OPENSHIFT, project("resident")]}, True),
        (CLONE | {"live": []}, False),
        (CLONE | {"saved": [admitted("anyuid")]}, False),
    ],
)
def test_a_template_leaves_a_range_that_its_project_has_lost(arguments, leaves):
    context = template_of(tried(pinned(), **arguments))["securityContext"]
    saved = pinned()["spec"]["template"]["spec"]["securityContext"]
    assert context == ({"runAsGroup": 0, "runAsNonRoot": True} if leaves else saved)


def test_constraints_come_before_pods_and_along_with_a_role_that_grants_them():
    assert tried(constraints("custom")).phase < Phase.BARE_PODS
    role = make.role("use", meta=IN_SHOP)
    role["rules"][0] |= {"resources": ["securitycontextconstraints"], "resourceNames": ["custom"]}
    result = tried(role, [constraints("custom")])
    assert ([key.name for key in result.needs], result.warnings) == (["custom"], ())
    assert "backup and the target lack" in tried(role).warnings[0]


def test_a_range_that_another_project_has_is_not_shared():
    claim = make.claim("data")
    claim["metadata"] |= IN_SHOP
    result = try_rule(openshift, project(), saved=[claim], live=[project("resident")])
    assert "annotations" not in result.manifest["metadata"]
    assert "the project resident has its UID range" in result.warnings[0]


@pytest.mark.parametrize(("first", "saved"), [(OLD, [project("resident")]), (5000, [])])
def test_a_range_that_was_shared_or_chosen_is_kept(first, saved):
    live = [project("resident", first)]
    result = try_rule(openshift, project(first=first), saved=saved, live=live)
    assert result.manifest["metadata"]["annotations"] == ranges(first)


def test_the_allocator_learns_of_restored_ranges(source, target, ns, save):
    group = "security.internal.openshift.io"
    other = source.new_namespace(f"{ns}-other")
    for name, block in ((ns, 500), (other, 700)):
        marks = ranges(1000000000 + block * 10000)
        source.patch("Namespace", None, name, {"metadata": {"annotations": marks}})
    backup = save(namespaces=[ns, other])
    pool = "1000000000-1999999999/10000"
    target.define(make.definition("RangeAllocation", group, scope="Cluster"))
    allocation = make.any(f"{group}/v1", "RangeAllocation", "scc-uid", range=pool, data="fw==")
    with target.having(allocation):
        kbackup.restore(backup, cluster=target.cluster)
        data = target.get(f"RangeAllocation.{group}", None, "scc-uid")["data"]
    taken = int.from_bytes(base64.b64decode(data), "big")
    assert [taken >> block & 1 for block in (6, 500, 600, 700)] == [1, 1, 0, 1]
    assert try_rule(openshift, allocation).action == "skip"


def test_synced_pod_security_levels_are_no_difference():
    def levelled(level, manager):
        name = "pod-security.kubernetes.io/enforce"
        fields = {"f:metadata": {"f:labels": {f"f:{name}": {}}}}
        meta = {"managedFields": [{"manager": manager, "fieldsV1": fields}]}
        return make.any("v1", "Namespace", "shop", labels={name: level}, meta=meta)

    syncer = "pod-security-admission-label-synchronization-controller"
    live = [levelled("restricted", syncer)]
    for manager, counts in ((syncer, False), ("kubectl-label", True)):
        result = try_rule(openshift, levelled("baseline", manager), live=live)
        assert ("labels" in result.manifest["metadata"]) == counts


def account(name, *own, home="shop"):
    generated = {"name": f"{name}-dockercfg-x7k2p"}
    return make.account(
        name,
        annotations={REFERENCE: generated["name"]},
        meta={"namespace": home},
        secrets=[generated],
        imagePullSecrets=[*({"name": each} for each in own), generated],
    )


ISSUING = [account("default", home="default")]


def test_an_account_asks_for_its_pull_secret_by_name_where_one_is_issued():
    saved = account("robot")
    assert tried(saved, live=ISSUING).manifest == saved
    for result in (tried(saved), tried(saved, live=ISSUING, rename={"sa/robot": "other"})):
        assert "imagePullSecrets" not in result.manifest


def test_a_users_secret_may_be_named_like_a_generated_one():
    own = "quay-dockercfg-prod1"
    for saved in ([], [make.secret(own, meta=IN_SHOP)]):
        assert tried(account("robot", own), saved).manifest["imagePullSecrets"] == [{"name": own}]


@pytest.mark.parametrize(
    ("name", "own", "kept", "warns"),
    [
        ("default", [], [], False),
        ("default", ["linked"], [], False),
        ("default", ["unlinked"], ["unlinked"], True),
        ("robot", ["unlinked"], ["unlinked", "robot-dockercfg-x7k2p"], False),
    ],
)
def test_a_template_names_no_pull_secret_that_is_gone(name, own, kept, warns):
    secrets = account(name, *own)["imagePullSecrets"]
    deployment = pinned(serviceAccountName=name, imagePullSecrets=secrets)
    result = tried(deployment, [account(name, "linked")], ISSUING)
    assert [each["name"] for each in template_of(result).get("imagePullSecrets", ())] == kept
    assert bool(result.warnings) == warns


def test_the_accounts_of_every_project_are_not_pruned(source, ns, save):
    backup = save()
    source.create(ns, account("builder", home=ns), account("deployer", "mine", home=ns))
    plan = kbackup.plan(backup, cluster=source.cluster, existing="update", prune=True)
    assert actions(plan, "delete") == {"ServiceAccount/deployer"}


def test_the_controllers_first_apply_erases_no_pull_secret(source, ns, save):
    manager = "openshift.io/image-registry-pull-secrets_service-account-controller"
    robot = account("robot", "mine", home=ns)
    source.apply(ns, robot, manager)
    source.patch("ServiceAccount", ns, "default", {"metadata": {"annotations": {REFERENCE: "a"}}})
    backup = save(kinds="serviceaccounts")
    source.delete("ServiceAccount", ns, "robot")
    kbackup.restore(backup, cluster=source.cluster)
    secrets = robot.pop("imagePullSecrets")
    assert source.apply(ns, robot, manager)["imagePullSecrets"] == secrets
