"""Getting a mover into a namespace, past real admission and the real Job controller."""

import json

import pytest

import kbackup
from kbackup._volumes import movers
from kbackup._volumes.mover_patch import MoverPatch
from kbackup._volumes.mover_resources import Room
from kbackup.stores import open_store
from tests.support import make
from tests.support.kube import Refused, eventually
from tests.support.movers import Bench
from tests.support.proxy import admission

pytestmark = pytest.mark.extended


@pytest.fixture
def bench(source, ns, store):
    return Bench(source, ns, store)


def container(pod):
    return pod["spec"]["containers"][0]


def limit_range(**fields):
    return make.any("v1", "LimitRange", "range", spec={"limits": [{"type": "Container"} | fields]})


@pytest.fixture
def administrator(source, tmp_path):
    user = {"token": source.token, "as": "administrator", "as-groups": ["system:masters"]}
    return kbackup.Cluster(source.kubeconfig_for(tmp_path / "administrator", user))


def test_it_goes_without_root_when_only_the_caller_may_have_it(bench, source, ns, administrator):
    pods = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods"],
    }
    allowed = (
        "request.userInfo.username == 'administrator'"
        " || object.spec.?securityContext.?runAsUser.orValue(0) != 0"
    )
    policy = {
        "matchConstraints": {"resourceRules": [pods], "namespaceSelector": make.only_in(ns)},
        "validations": [{"expression": allowed, "message": "no root"}],
    }
    binding = {"policyName": ns, "validationActions": ["Deny"]}

    def is_in_force():
        try:
            source.request("POST", source.path("Pod", ns), make.pod("probe"), dryRun="All")
        except Refused:
            return True

    with source.having(
        make.any(make.ADMISSION, "ValidatingAdmissionPolicy", ns, spec=policy),
        make.any(make.ADMISSION, "ValidatingAdmissionPolicyBinding", ns, spec=binding),
    ):
        eventually(is_in_force)
        bench.run(files=bench.files(administrator), spec={"securityContext": {"runAsUser": 70}})
    assert bench.user == 70


def test_openshift_assigns_a_user_from_the_namespaces_range(bench, source, ns, administrator):
    def constrain(request):
        context = request["object"]["spec"]["securityContext"]
        if request["userInfo"]["username"] == "administrator":
            return None
        if context.keys() & {"runAsUser", "fsGroup"}:
            return "unable to validate against any security context constraint"
        path = "/spec/containers/0/securityContext/runAsUser"
        return [{"op": "add", "path": path, "value": 1000680000}]

    bench.claim()
    with admission(source, ns, constrain, ["pods"], "Mutating"):
        bench.run("fill", bench.files(administrator))
    assert bench.user == 1000680000


def test_a_refusal_of_every_user_is_reported(bench, source, ns):
    def refuse(request):
        user = request["object"]["spec"]["securityContext"].get("runAsUser")
        return None if user is None else f"not user {user}"

    with admission(source, ns, refuse, ["pods"]):
        error = bench.start()()
    assert "not user 65532" in str(error)
    assert not error.began
    assert source.names("Job", ns) == source.names("Secret", ns) == []


@pytest.mark.parametrize(
    ("fields", "requests", "limits"),
    [
        ({"default": {"memory": "100Mi"}}, ("100m", "128Mi"), {"memory": "1Gi"}),
        pytest.param(
            {"max": {"memory": "100Mi", "cpu": "50m"}},
            ("50m", "100Mi"),
            {"memory": "100Mi", "cpu": "50m"},
            marks=pytest.mark.extended,
        ),
        pytest.param(
            {"min": {"memory": "2G"}, "maxLimitRequestRatio": {"cpu": "3", "memory": "1"}},
            ("334m", "2G"),
            {"memory": "2G", "cpu": "1"},
            marks=pytest.mark.extended,
        ),
    ],
)
def test_it_fits_a_limit_range(bench, source, ns, fields, requests, limits):
    source.create(ns, limit_range(**fields))
    resources = container(bench.run())["resources"]
    assert resources == {
        "requests": dict(zip(("cpu", "memory"), requests, strict=True)),
        "limits": limits,
    }
    assert bench.user == 0


def test_a_ratio_ties_the_limit_to_the_free_requests():
    quota = {"spec": {"hard": {"memory": "300Mi"}}, "status": {"used": {"memory": "100Mi"}}}
    other = {"spec": {"hard": {"limits.cpu": "0"}, "scopes": ["Terminating"]}}
    pod = {"spec": {"containers": [{"name": "mover"}]}}
    room = Room([limit_range(maxLimitRequestRatio={"memory": "2"})], [quota, other])
    room.fit(pod, is_alone=True, with_limits=False)
    assert container(pod)["resources"] == {
        "requests": {"cpu": "100m", "memory": "200Mi"},
        "limits": {"memory": "400Mi"},
    }
    assert {"name": "GOMEMLIMIT", "value": str(300 * 2**20)} in container(pod)["env"]


def test_four_movers_take_turns_in_a_small_quota(bench, monkeypatch):
    monkeypatch.setattr(movers, "_QUOTA_LAG_SECONDS", 2)
    bench.quota(limits_memory="900Mi", limits_cpu="2")
    files = bench.files()
    results = [bench.start(files=files, name=f"mover-{n}") for n in range(4)]
    eventually(lambda: bench.is_told("waits for room"))
    for _ in results:
        pod = bench.ready()
        assert container(pod)["resources"]["limits"]["memory"] == "900Mi"
        bench.end(pod)
    assert [result() for result in results] == [0] * 4


def test_a_quota_that_could_never_hold_it_fails_at_once(bench):
    bench.quota(pods="0")
    error = bench.start(files=bench.files(timeout="1h"))()
    assert "exceeded quota" in str(error)
    assert not error.began


PATCH = """\
kind: Pod
metadata:
  labels: {team: storage}
spec:
  nodeSelector: {pool: batch}
  tolerations: [{key: batch, operator: Exists}]
  containers:
  - name: mover
    resources: {limits: {memory: 96Mi}}
"""


def test_a_patch_changes_the_pod(bench, tmp_path):
    (tmp_path / "patch.yaml").write_text(PATCH)
    bench.claim()
    files = bench.files(mover_patch=tmp_path / "patch.yaml")
    pod = bench.run("save", files, spec={"tolerations": [{"key": "db", "operator": "Exists"}]})
    assert pod["metadata"]["labels"]["team"] == "storage"
    assert pod["spec"]["nodeSelector"] == {"pool": "batch"}
    assert {"db", "batch"} <= {each["key"] for each in pod["spec"]["tolerations"]}
    assert container(pod)["resources"]["requests"]["memory"] == "96Mi"
    assert {"name": "GOMEMLIMIT", "value": str(72 * 2**20)} in container(pod)["env"]
    # The node that has the volume comes before the patch.
    pinned = bench.run("save", files, node="n1")["spec"]
    assert (pinned["nodeName"], pinned.get("nodeSelector")) == ("n1", None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_patch_may_come_from_windows(tmp_path, encoding):
    (tmp_path / "plain").write_text(PATCH)
    (tmp_path / "saved").write_text(PATCH, encoding, newline="\r\n")
    plain, saved = (MoverPatch.read(str(tmp_path / n)).documents[0][1] for n in ("plain", "saved"))
    assert saved == plain


def containers(**fields):
    return json.dumps({"spec": {"containers": [{"name": "mover"} | fields]}})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Cannot read the mover patch"),
        ("# nothing", "is empty"),
        ("spec:\n\tpriority: 1", "line 2.*tab"),
        ("- op: add", "part of a Pod"),
        ("kind: Job", "kind Pod, not 'Job'"),
        ("tolerations: []", "'tolerations' must go under"),
        ("spec: 3", "does not fit"),
        ("spec: {containers: {name: mover}}", "does not fit"),
        ("spec: {nodeselector: {a: b}}", 'unknown field "spec.nodeselector"'),
        ("metadata: {labels: {a: true}}", "cannot unmarshal bool"),
        ("metadata: {labels: {kbackup.io/mover-name: x}}", "may not change the label"),
        (containers(name="restic"), "named 'mover', not 'restic'"),
        (containers(resources={"limits": {"memory": "2 GB"}}), "quantities must match"),
        (containers(imagePullPolicy="always"), "imagePullPolicy"),
        (containers(volumeMounts=[{"mountPath": "/data", "subPath": "x"}]), "the mount /data"),
    ],
)
@pytest.mark.slow_after_first
def test_a_bad_patch_is_refused_before_any_write(bench, store, tmp_path, text, message):
    if text is not None:
        (tmp_path / "patch.yaml").write_text(text)
    with pytest.raises(kbackup.UsageError, match=message) as raised:
        bench.files(mover_patch=tmp_path / "patch.yaml")
    assert "patch.yaml" in str(raised.value)
    assert not list(open_store(store).list(""))


def test_a_misspelt_field_is_refused_where_only_the_mover_can_be_tried(bench, source, ns, tmp_path):
    (tmp_path / "patch.yaml").write_text("spec: {nodeselector: {a: b}}")
    source.tenant(tmp_path / "tenant", ns)
    elsewhere = source.kubeconfig_for(tmp_path / "other", {"token": source.token, "as": ns})
    files = bench.files(kbackup.Cluster(elsewhere), mover_patch=tmp_path / "patch.yaml")
    assert 'unknown field "spec.nodeselector"' in str(bench.start(files=files)())


def test_autoscalers_leave_it_alone_and_aks_gives_it_an_identity(bench, source, ns):
    source.create(ns, make.account("backup"))
    pod = bench.run(files=bench.files(mover_credentials="account:backup"))
    assert pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
    assert pod["metadata"]["labels"]["azure.workload.identity/use"] == "true"
