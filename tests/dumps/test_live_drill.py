"""Live drills against a real control plane. tests/node has those whose Pods really run."""

import base64
import json
import signal
import subprocess
import sys
import threading
from datetime import timedelta
from pathlib import Path

import pytest

import kbackup
from kbackup._drill.live import namespaces, watching
from tests.support import make
from tests.support.kube import eventually, tool
from tests.support.volumes import CLASS

pytestmark = pytest.mark.extended

PREFIX = "kbackup-drill-"


@pytest.fixture
def drill(pods, source, monkeypatch):
    monkeypatch.setattr(watching, "STEADY_SECONDS", 0.1)
    pods.runs = lambda pod: not pod["metadata"]["name"].startswith("kbackup-probe")

    def drill(backup, **more):
        given = {"live": True, "cluster": pods.cluster, "allow_network": True}
        return kbackup.drill(backup, **given | {"allow_partial": True} | more)

    def delete_released_volumes():
        while not done.wait(0.3):
            for volume in source.list("PersistentVolume"):
                is_drills = (
                    volume["spec"].get("claimRef", {}).get("namespace", "").startswith(PREFIX)
                )
                if is_drills and volume["status"]["phase"] in ("Released", "Failed"):
                    source.delete("PersistentVolume", None, volume["metadata"]["name"])

    done = threading.Event()
    provisioner = threading.Thread(target=delete_released_volumes)
    with source.having(storage_class(CLASS)):
        provisioner.start()
        yield drill
        done.set()
        provisioner.join()


def storage_class(name, provisioner="disk.example.com", **fields):
    return make.any("storage.k8s.io/v1", "StorageClass", name, provisioner=provisioner, **fields)


def drills_in(kube):
    return [name for name in kube.names("Namespace") if name.startswith(PREFIX)]


def add_what_could_reach_production(kube, ns):
    web = make.deployment(
        "web",
        replicas=1,
        hostNetwork=True,
        priorityClassName="system-cluster-critical",
        volumes=[{"name": "share", "nfs": {"server": "127.0.0.1", "path": "/live"}}],
    )
    template = web["spec"]["template"]
    template["metadata"]["annotations"] = {"k8s.v1.cni.cncf.io/networks": "production"}
    apart = {"labelSelector": {}, "topologyKey": "zone", "namespaces": ["production"]}
    template["spec"]["affinity"] = {
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}
    }
    template["spec"]["containers"][0] |= {
        "ports": [{"containerPort": 80, "hostPort": 80}],
        "env": [{"name": "DB", "value": f"db.{ns}.svc:5432"}],
    }
    agent = make.deployment("agent")
    agent["spec"]["template"]["spec"]["containers"][0]["securityContext"] = {"privileged": True}
    balancer = make.service(
        "db", selector={"app": "db"}, type="LoadBalancer", externalIPs=["192.0.2.1"]
    )
    balancer["metadata"]["annotations"] = {"external-dns.alpha.kubernetes.io/hostname": "a.test"}
    secret = make.secret("url", f"postgres://app:hunter2-secret@db.{ns}/shop", labels={"a": "b"})
    secret["metadata"]["annotations"] = {"replicator.v1.mittwald.de/replicate-to": "*"}
    job = {"spec": make.job("x")["spec"]}
    cron = make.any(
        "batch/v1", "CronJob", "bill", spec={"schedule": "0 0 1 1 *", "jobTemplate": job}
    )
    backend = {"service": {"name": "db", "port": {"number": 80}}}
    ingress = make.any("networking.k8s.io/v1", "Ingress", "web", spec={"defaultBackend": backend})
    everything = {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]}
    policy = make.any("networking.k8s.io/v1", "NetworkPolicy", "open", spec=everything)
    rights = make.binding("admin", "ClusterRole", "admin", make.subject(ns, "default"))
    alias = make.service("alias", type="ExternalName", externalName=f"db.{ns}.svc.cluster.local")
    kube.create(
        ns, alias, web, agent, balancer, secret, cron, ingress, policy, rights, make.job("once")
    )


def test_the_copy_runs_with_its_data_and_cannot_reach_production(drill, databases, dump, pods, ns):
    kube, seen = databases.kube, {}
    databases.stateful_set(b"rows")
    add_what_could_reach_production(kube, ns)
    backup = dump()
    pods.proxy.requests.clear()

    def check(copy):
        own = copy.namespace
        kinds = ("Deployment", "Service", "Secret", "CronJob", "Job", "Ingress", "RoleBinding")
        for kind in (*kinds, "NetworkPolicy"):
            seen[kind] = {each["metadata"]["name"]: each for each in kube.list(kind, own)}
        seen["rows"], seen["copy"] = databases.rows(ns=own), copy
        seen["beside"] = kbackup.backup("memory://", cluster=copy.cluster, kinds="secrets")

    def loosen(manifest):
        if manifest["kind"] == "Service":
            manifest["spec"]["type"] = "NodePort"

    result = drill(backup, check=check, transforms=loosen)

    assert result.complete, (result.failures, result.problems, result.warnings)
    own = seen["copy"].namespace
    assert seen["copy"].namespaces == {ns: own}
    assert seen["rows"] == [b"rows"]
    assert {"2 running workloads", "1 dump", "the check"} <= set(result.exercised)
    assert {"1 privileged workload", "isolation from the network"} <= set(result.never_tried)
    assert {"agent", "bill", "once", "open", "web", "admin"} <= {
        e.name for e in result.not_exercised
    }
    assert seen["Job"] == seen["Ingress"] == seen["RoleBinding"] == {}
    assert seen["NetworkPolicy"].keys() == {"kbackup-drill", "kbackup-drill-movers"}
    assert seen["CronJob"]["bill"]["spec"]["suspend"]
    service, secret = seen["Service"]["db"], seen["Secret"]["url"]
    assert (service["spec"]["type"], service["spec"].get("externalIPs")) == ("ClusterIP", None)
    assert not {"labels", "annotations"} & {*service["metadata"], *secret["metadata"]}
    assert base64.b64decode(secret["data"]["password"]).endswith(f"@db.{own}/shop".encode())
    assert seen["Service"]["alias"]["spec"]["externalName"] == f"db.{own}.svc.cluster.local"
    (web,) = seen["Deployment"].values()
    text = json.dumps(web["spec"])
    assert not [
        w for w in ("hostNetwork", "hostPort", "nfs", "priority", "production") if w in text
    ]
    assert f"db.{own}.svc:5432" in text
    assert own not in {each["metadata"].get("namespace") for each in seen["beside"].objects()}

    writes = [r for r in pods.proxy.writes if "accessreviews" not in r.path]
    outside = {r.path for r in writes if own not in r.path}
    assert outside == {"/api/v1/namespaces"}
    paths = [f"{r.method} {r.path}" for r in writes]
    first_workload = min(at for at, path in enumerate(paths) if "/apis/apps/" in path)
    assert any("networkpolicies" in path for path in paths[:first_workload])
    last_pod = max(
        at for at, path in enumerate(paths) if path.startswith("DELETE") and "/pods/" in path
    )
    assert last_pod < paths.index(f"DELETE /api/v1/namespaces/{own}")
    assert not drills_in(kube)
    assert not Path(seen["copy"].kubeconfig).exists()
    assert databases.rows() == [b"rows"]


def test_a_failed_check_fails_the_drill_and_its_record(
    drill, databases, dump, pods, ns, cli, store
):
    databases.deployment(b"rows")
    databases.kube.create(ns, make.secret("db", "hunter2-secret"))
    dump("nightly")
    show = f"{tool('kubectl')} get secret db -o go-template='{{{{.data.password|base64decode}}}}'"
    check = ["--check", f'sh -c "{show}; echo; echo in $DRILL_NAMESPACE; exit 7"']
    command = ["drill", "latest", "--live", "--allow-network", *check]

    assert "needs --yes" in cli(*command, on=pods).err
    ran = cli(*command, "--yes", "-o", "json", on=pods)

    assert ran.status == 3
    assert ran.json["problems"] == ["the check ended with status 7"]
    assert f"in {PREFIX}" in ran.json["warnings"][-1]
    assert "hunter2" not in ran.out + ran.err
    assert drill(kbackup.open(store)).complete
    assert "the check ended with status 7" in cli("status", "--max-drill-age", "7d").err
    assert not drills_in(databases.kube)


def test_only_pods_that_stay_up_count(drill, databases, dump, pods, ns, monkeypatch):
    kube = databases.kube
    databases.deployment(b"rows")
    nowhere = make.workload("DaemonSet", "nowhere")
    del nowhere["spec"]["replicas"]
    kube.create(ns, nowhere)

    def crash(event):
        if event.detail.startswith("watching"):
            (own,) = drills_in(kube)
            ended = {"name": "app", "restartCount": 1, "image": "", "imageID": "", "ready": True}
            kube.set_status("Pod", own, *kube.names("Pod", own), containerStatuses=[ended])

    result = drill(dump(), progress=crash, dumps=False)

    assert "was ready, but then a container ended" in result.failures[0].reason
    assert not any("running" in phrase for phrase in result.exercised)
    assert "1 workload with no Pods" in result.never_tried
    assert result.scope == "part"


def test_it_refuses_before_its_first_write(drill, databases, dump, pods, ns, tmp_path):
    kube = databases.kube
    databases.stateful_set(b"rows")
    backup = dump()
    pods.proxy.requests.clear()

    def refusal(error=kbackup.UsageError, **more):
        with pytest.raises(error) as caught:
            drill(backup, **more)
        return str(caught.value)

    assert "not executable" in refusal(check="./no-such-check")
    assert "no shell runs it" in refusal(check="true && false")
    assert "--live" in refusal(live=False).replace("live=True", "--live")
    assert "overwrite_volumes" in refusal(overwrite_volumes=True)
    assert "is missing" in refusal(storage_class_map={CLASS: "absent"})
    static = storage_class(f"{ns}-static", "kubernetes.io/no-provisioner")
    by_name = storage_class(f"{ns}-nfs", parameters={"pathPattern": "${.PVC.name}"})
    with kube.having(static, by_name, make.volume(f"{ns}-free", storageClassName=CLASS)):
        assert "no new volumes" in refusal(storage_class_map={CLASS: f"{ns}-static"})
        assert "folder of a live volume" in refusal(storage_class_map={CLASS: f"{ns}-nfs"})
        assert f"could take ({ns}-free)" in refusal()
    tenant = kbackup.Cluster(kube.tenant(tmp_path / "tenant", ns))
    assert "right to create namespaces" in refusal(kbackup.ClusterError, cluster=tenant)
    assert not [r for r in pods.proxy.writes if "accessreviews" not in r.path]


def test_nothing_is_restored_without_proof_of_the_policy(drill, databases, dump, pods):
    databases.deployment(b"rows")
    backup = dump()

    with pytest.raises(kbackup.UsageError, match="the probe gave no result within 1 s"):
        drill(backup, allow_network=False, timeout="1s")

    created = {r.path.rpartition("/")[2] for r in pods.proxy.writes if r.method == "POST"}
    assert created == {"selfsubjectaccessreviews", "namespaces", "networkpolicies", "pods"}
    assert not drills_in(databases.kube)


def test_what_a_stopped_drill_made_is_removed(drill, databases, dump, pods, tmp_path, monkeypatch):
    kube, began = databases.kube, tmp_path / "began"
    databases.deployment(b"rows")
    backup = dump()
    start = f"import {watching.__name__} as w; w.STEADY_SECONDS = 0\n"
    start += "from kbackup._cli.main import main; main()"
    command = [sys.executable, "-c", start, "drill", backup.name, "--store", backup.store]
    command += ["--live", "--allow-network", "--yes", "--kubeconfig", pods.kubeconfig]
    command += ["--check", f"sh -c 'echo $$ $KUBECONFIG >{began}; exec sleep 600'"]

    def stopped_by(number):
        began.unlink(missing_ok=True)
        with subprocess.Popen(command) as process:
            check, kubeconfig = eventually(lambda: began.exists() and began.read_text()).split()
            process.send_signal(number)
        eventually(lambda: not (Path(kubeconfig).exists() or Path(f"/proc/{check}/cwd").exists()))

    stopped_by(signal.SIGTERM)
    assert not drills_in(kube)
    stopped_by(signal.SIGKILL)
    assert len(drills_in(kube)) == 1

    # These belong to a drill on another machine, and to someone who has copied the label.
    running, foreign = f"{PREFIX}0123abcd-shop", "not-a-drill"
    for name in (running, foreign):
        kube.new_namespace(name, **{namespaces.DRILL_LABEL: "0123abcd"})
    with pytest.raises(KeyboardInterrupt):
        drill(backup, check=lambda copy: signal.raise_signal(signal.SIGINT))
    assert drills_in(kube) == [running]
    monkeypatch.setattr(namespaces, "_SILENCE", timedelta())
    assert drill(backup).complete
    assert not drills_in(kube)
    assert kube.get("Namespace", None, foreign)["status"]["phase"] == "Active"
