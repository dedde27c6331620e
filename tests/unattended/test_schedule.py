import json
import re
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

import kbackup
from kbackup._base.times import now
from tests.support import make
from tests.support.checks import contents
from tests.support.killing import start
from tests.support.kube import eventually
from tests.support.offline import GAP, written

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PATCH = Path(__file__).parents[2] / "examples/patch.yaml"


@pytest.fixture
def scheduled(source, ns, cli, store, tmp_path):
    """Applies one in a restricted namespace. Returns the manifests and its account's kubeconfig."""

    def apply(*flags):
        home = source.new_namespace(
            f"{ns}-home", **{"pod-security.kubernetes.io/warn": "restricted"}
        )
        printed = cli(
            "schedule",
            "hourly",
            "--image",
            "example.com/kbackup",
            "--run-in",
            home,
            "--claim",
            "c",
            "--no-encryption",
            *flags,
        )
        assert printed.status == 0, printed.err
        source.run("kubectl", "apply", "--warnings-as-errors", "-f", "-", input=printed.out)
        user = {"token": source.token_of(home, "kbackup-hourly")}
        return list(yaml.safe_load_all(printed.out)), source.kubeconfig_for(
            tmp_path / "account", user
        )

    return apply


def rules_of(manifests):
    return [(each["kind"], rule) for each in manifests for rule in each.get("rules", [])]


@pytest.mark.parametrize(
    "filters",
    [
        "-n NS",
        "-n NS -k deploy,pvc,sa,rolebinding",
        "-n NS* -k cm -l app",
        "--exclude-kind secrets",
    ],
)
def test_the_account_can_run_its_own_command(source, ns, store, cli, scheduled, filters):
    source.create(
        ns,
        make.config_map("c", labels={"app": "x"}),
        make.claim("data", volumeName="v"),
        make.deployment("web"),
    )
    kind = "SecurityContextConstraints"
    source.define(
        make.definition(kind, "security.openshift.io", scope="Cluster", plural=kind.lower())
    )
    use = {"apiGroups": ["security.openshift.io"], "resources": [kind.lower()], "verbs": ["use"]}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role"}
    source.create(
        ns, role | {"metadata": {"name": "root"}, "rules": [use | {"resourceNames": ["anyuid"]}]}
    )
    manifests, account = scheduled(
        "--cron", "0 * * * *", "--keep-last", "1", *filters.replace("NS", ns).split()
    )
    spec = manifests[-1]["spec"]
    pod = spec["jobTemplate"]["spec"]["template"]["spec"]
    assert (spec["concurrencyPolicy"], pod["securityContext"]["runAsNonRoot"]) == ("Forbid", True)
    assert {verb for _, rule in rules_of(manifests) for verb in rule["verbs"]} <= {"get", "list"}
    for _ in range(2):
        ran = cli(*pod["initContainers"][0]["args"], "--kubeconfig", account)
        assert ran.status == 0, ran.err
        assert cli(*pod["containers"][0]["args"], "--kubeconfig", account).status == 0
    (backup,) = kbackup.backups(store)
    assert (backup.gaps, backup.point_in_time, backup.labels) == ((), True, {"schedule": "hourly"})
    assert f"Namespace/{ns}" in contents(backup)


def test_rights_are_narrow(cli):
    flags = [
        "--cron",
        "@daily",
        "--image",
        "i",
        "--store",
        "s3://b/$(HOME)",
        "-n",
        "shop",
        "-k",
        "cm",
        "-o",
        "json",
    ]
    manifests = cli("schedule", "x", *flags, "--credentials-secret", "keys").json["items"]
    assert rules_of(manifests) == [
        (
            "ClusterRole",
            {
                "apiGroups": [""],
                "resources": ["namespaces"],
                "verbs": ["get"],
                "resourceNames": ["kube-system", "shop"],
            },
        ),
        ("Role", {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]}),
    ]
    assert all(
        text in json.dumps(manifests[-1]) for text in ('"secretRef": {"name": "keys"', "$$(HOME)")
    )


@pytest.mark.slow
def test_a_continuous_schedule_runs_a_watch(source, ns, store, scheduled):
    manifests, account = scheduled("--continuous", "-n", ns, "--keep-within", "7d")
    deployment, pruner = manifests[-2:]
    assert (deployment["spec"]["strategy"], pruner["kind"]) == ({"type": "Recreate"}, "CronJob")
    pods = deployment["spec"]["template"], pruner["spec"]["jobTemplate"]["spec"]["template"]
    for pod, other in (pods, pods[::-1]):
        (term,) = pod["spec"]["affinity"]["podAffinity"][REQUIRED]
        assert term["labelSelector"]["matchLabels"].items() <= other["metadata"]["labels"].items()
    (container,) = pods[0]["spec"]["containers"]
    assert container["livenessProbe"]["httpGet"]["path"] == "/healthz"
    *arguments, listen = container["args"]
    assert listen == f"--listen=:{container['ports'][0]['containerPort']}"
    with start(*arguments, "--kubeconfig", account) as watcher:
        assert "Watching" in watcher.stderr.readline()
        source.create(ns, make.config_map("later"))
        eventually(lambda: "ConfigMap/later" in contents(kbackup.open(store, "hourly")))
        watcher.terminate()
        assert watcher.wait(60) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cron": "soon"}, "Cannot read the schedule"),
        ({}, "Give cron="),
        ({"cron": "@daily", "run_in": "A"}, "lower-case"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(kbackup.UsageError, match=message):
        kbackup.schedule("s3://b", "x", image="i", **arguments)


def test_metrics_keep_the_last_success_through_a_failure(source, ns, cli, tmp_path):
    def metrics(status, *flags):
        assert (
            cli(
                "backup",
                *flags,
                "--label=schedule=nightly",
                "--metrics-file",
                tmp_path / "m.prom",
                on=source,
            ).status
            == status
        )
        return {
            name: float(value)
            for name, value in re.findall(
                r'(?m)^kbackup_(\w+){cluster="sandbox",schedule="nightly"} (.+)$',
                (tmp_path / "m.prom").read_text(),
            )
        }

    good, bad = metrics(0, "-n", ns), metrics(2, "-n", "absent")
    assert (good["objects"], good["gaps"], good["last_run_success"], bad["last_run_success"]) == (
        3,
        0,
        1,
        0,
    )
    assert bad["last_success_timestamp_seconds"] == good["last_success_timestamp_seconds"] > 0


def test_max_age_counts_only_complete_backups(cli, store):
    assert cli("list", "--max-age", "2h").status == 1
    written(store, "old", created=now() - timedelta(hours=3))
    written(store, "partial", gaps=(GAP,))
    written(store, "safety", safety=True)
    assert (cli("list", "--max-age", "2h").status, cli("list", "--max-age", "4h").status) == (1, 0)


def test_a_schedule_prunes_only_what_it_made(source, target, ns, store, cli):
    def job(*flags):
        common = ["--cron", "@hourly", "--image", "i", "--claim", "c", "-n", ns, "-o", "json"]
        printed = cli("schedule", "hourly", "--no-encryption", *common, *flags).json
        pod = printed["items"][-1]["spec"]["jobTemplate"]["spec"]["template"]["spec"]
        return [each["args"] for each in (*pod["initContainers"], *pod["containers"])]

    def run(cluster, commands):
        for _ in range(3):
            assert [cli(*each, on=cluster).status for each in commands] == [0, 0]

    target.new_namespace(ns)
    run(target, job("--keep-last", "3"))
    run(source, job("--keep-last", "3", "--label", "team=b"))
    run(source, job("--keep-last", "3", "-k", "cm"))
    others = {each.name for each in kbackup.backups(store)}
    run(source, job("--keep-last", "1"))
    left = {each.name for each in kbackup.backups(store)}
    assert (len(others), others < left, len(left)) == (9, True, 10)
    assert cli("prune", "--keep-last", "1", "-n", ns).status == 2


def test_the_example_patch_and_a_verification(source, ns, cli, scheduled, receiver, tmp_path):
    patch = tmp_path / "patch.yaml"
    patch.write_text(PATCH.read_text().replace("\n", "\r\n"), "utf-16")
    flags = ["--cron", "@hourly", "--verify-cron", "@daily", "--keep-last", "2", "--patch", patch]
    flags += ["--ping", f"{receiver.url}/backups", "--verify-ping", f"{receiver.url}/verified"]
    manifests, account = scheduled("-n", ns, *flags, "--kubeconfig", source.kubeconfig)
    assert "eks.amazonaws.com/role-arn" in manifests[0]["metadata"]["annotations"]
    for job in (each["spec"]["jobTemplate"]["spec"] for each in manifests[-2:]):
        pod = job["template"]["spec"]
        assert (job["activeDeadlineSeconds"], len(pod["tolerations"])) == (7200, 1)
        assert "runAsUser" not in pod["securityContext"]
        for each in (*pod.get("initContainers", ()), *pod["containers"]):
            assert {"requests", "limits"} == each["resources"].keys()
            assert (len(each["volumeMounts"]), each["env"][0]["name"]) == (3, "AWS_CA_BUNDLE")
            assert "--cluster-name=sandbox" in each["args"]
            assert cli(*each["args"], "--kubeconfig", account).status == 0
    assert each["args"][:2] == ["verify", "--all"]
    assert [request.path for request in receiver.requests] == ["/backups", "/verified"]


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ({"metadata": {}}, "needs a kind"),
        ({"kind": "Deployment"}, "matches none of"),
        ({"kind": "Pod", "spec": {"containers": [{"name": "app"}]}}, "no container 'app'"),
        ({"kind": "Pod", "spec": {"volumes": [{}]}}, "lacks its key"),
        ("absent.yaml", "Cannot read the patch file"),
    ],
)
def test_a_patch_that_would_do_nothing_is_refused(patch, message):
    with pytest.raises(kbackup.UsageError, match=message):
        kbackup.schedule("s3://b", "x", image="i", cron="@daily", no_encryption=True, patch=patch)


@pytest.mark.parametrize(
    ("cron", "seconds"),
    [("* * * * *", 300), ("0,45 * * * *", 900), ("@every 2h", 7200), ("0 3 * * 1", 86_400)],
)
def test_a_stuck_run_ends_before_the_next_is_due(cron, seconds):
    manifests = kbackup.schedule("s3://b", "x", image="i", cron=cron, no_encryption=True)
    job = manifests[-1]["spec"]["jobTemplate"]["spec"]
    assert job["activeDeadlineSeconds"] == seconds
    assert "65532" not in json.dumps(job)


@pytest.mark.parametrize("continuous", [False, True])
def test_a_folder_must_outlast_the_pod(continuous):
    def schedule(**more):
        given = {"cron": "@daily", "continuous": continuous, "keep_last": 1, "no_encryption": True}
        return kbackup.schedule("/tmp/backups/prod", "x", image="i", **given, **more)

    def mounting(**volume):
        mounts = [{"name": "own", "mountPath": "/tmp/backups"}]
        spec = {"containers": [{"name": "*", "volumeMounts": mounts}]}
        return {"kind": "Pod", "spec": spec | {"volumes": [{"name": "own", **volume}]}}

    for patch in (None, mounting(emptyDir={})):
        with pytest.raises(kbackup.UsageError, match="would end with the Pod"):
            schedule(patch=patch)
    assert "nfs" in json.dumps(schedule(patch=mounting(nfs={"server": "a", "path": "/"})))


@pytest.mark.parametrize("asks", ["nobody", "as the tenant", "as an administrator"])
@pytest.mark.slow_after_first
def test_a_namespaces_admin_can_apply_its_own_schedule(source, ns, store, cli, tmp_path, asks):
    source.create(ns, make.secret("db"), make.deployment("web"))
    tenant = source.tenant(tmp_path / "tenant", ns)
    config = {"as the tenant": tenant, "as an administrator": source.kubeconfig}.get(asks)
    flags = ["-n", ns, "--cluster-resources", "none", "--cron", "@daily", "--no-encryption"]
    flags += ["--kubeconfig", config] if config else []
    printed = cli("schedule", "own", "--image", "i", "--claim", "c", *flags)
    source.run("kubectl", "apply", "--kubeconfig", tenant, "-f", "-", input=printed.out)
    manifests = list(yaml.safe_load_all(printed.out))
    assert {each["metadata"]["namespace"] for each in manifests} == {ns}
    user = {"token": source.token_of(ns, "kbackup-own")}
    account = source.kubeconfig_for(tmp_path / "account", user, ns)
    pod = manifests[-1]["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    ran = cli(*pod["containers"][0]["args"], "--kubeconfig", account)
    assert ran.status == 0, ran.err
    (backup,) = kbackup.backups(store)
    wanted = {f"Namespace/{ns}", "Secret/db", "Deployment/web", "RoleBinding/tenant"}
    assert wanted <= contents(backup)
