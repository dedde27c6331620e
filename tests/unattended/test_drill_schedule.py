"""`schedule --drill-cron`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import kbackup
from tests.support import make
from tests.support.drills import reading

DOCKERFILE = Path(__file__).parents[2] / "Dockerfile"
BASICS = {"image": "i", "cron": "@hourly", "drill_cron": "@weekly", "cluster_name": "prod"}


def pod_of(cron_job):
    return cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]


@pytest.fixture
def container(source, ns, store, save, cli, keys, receiver, tmp_path):
    """Applies a schedule. Returns its drill's container, with the mounts moved below tmp_path."""
    # The Job's identity only reads backups. Its writer key signs the record.
    reader, writer = tmp_path / "key.txt", tmp_path / "writer.key"
    public = kbackup.keygen(reader)
    kbackup.keygen(writer, writer_for="prod", identity=keys.identity, encrypt_to=public)
    home = source.new_namespace(f"{ns}-home", **{"pod-security.kubernetes.io/warn": "restricted"})
    printed = cli(
        *("schedule", "hourly", "--image=i", "--run-in", home, "--claim=c", "-n", ns),
        *("--cron=@hourly", "--drill-cron", "*/5 * * * *", "--writer-key", writer),
        *("--ping", f"{receiver.url}/backups", "--drill-ping", f"{receiver.url}/drills"),
    )
    assert "kubectl create secret generic kbackup-hourly-drill-key" in printed.err
    source.run("kubectl", "apply", "--warnings-as-errors", "-f", "-", input=printed.out)
    *others, account, job = yaml.safe_load_all(printed.out)
    assert ("drill" in str(others).replace(store, ""), account["kind"]) == (False, "ServiceAccount")
    pod = pod_of(job)
    assert pod["serviceAccountName"] == account["metadata"]["name"]
    assert pod["automountServiceAccountToken"] is False
    assert job["spec"]["jobTemplate"]["spec"]["activeDeadlineSeconds"] == 3600

    source.create(ns, make.secret("db", "hunter2-secret"))
    save("other-schedule", writer_key=writer, kinds="cm")
    save("one", writer_key=writer, labels={"schedule": "hourly"})
    (container,) = pod["containers"]
    folders = {"drill-key": tmp_path, "writer-key": tmp_path, "store": store}
    mounts = {m["mountPath"]: folders.get(m["name"]) for m in container["volumeMounts"]}
    arguments = container["args"]
    for path in filter(mounts.get, mounts):
        arguments = [each.replace(f"={path}/", f"={mounts[path]}/") for each in arguments]
    return container | {"args": arguments}


def check_drilled(store, keys, receiver):
    assert [each.path for each in receiver.requests] == ["/drills"]
    rows = {e.backup: e for e in kbackup.status(store, max_drill_age="1h", trust=keys.trust)}
    assert (rows["one"].state, rows["other-schedule"].state) == ("ok", "undrilled")
    assert (rows["one"].drill.signed_by, rows["one"].drill.trusted) == ("prod", True)


def test_the_job_drills_its_own_series(container, cli, store, keys, receiver, monkeypatch):
    monkeypatch.setattr("kbackup._api.drill.SANDBOX", reading())
    assert cli(*container["args"]).status == 0
    check_drilled(store, keys, receiver)


@pytest.mark.slow
def test_the_job_runs_with_only_what_its_pod_has(container, store, keys, receiver, tmp_path):
    (image := tmp_path / "bin").mkdir()
    (module,) = re.findall(r"python -m (kbackup\S+)", DOCKERFILE.read_text())
    subprocess.run([sys.executable, "-m", module, "1.34", image], check=True)
    (scratch := tmp_path / "scratch").mkdir()
    variables = {e["name"]: e["value"].replace("/tmp", str(scratch)) for e in container["env"]}
    variables |= {"PATH": f"{image}:{os.defpath}", "TMPDIR": str(scratch)}
    variables["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    report = tmp_path / "report.html"
    command = [sys.executable, *container["command"][1:], *container["args"], "--report", report]
    done = subprocess.run(command, env=variables, cwd="/", capture_output=True, text=True)
    shutil.rmtree(image)
    assert (done.returncode, list(scratch.iterdir())) == (0, []), done.stderr
    check_drilled(store, keys, receiver)
    page = report.read_text()
    assert not any(each in page for each in ("hunter2", make.b64("hunter2-secret")))


@pytest.mark.parametrize("keys", [{"no_encryption": True}, {"passphrase": True}])
def test_no_key_is_mounted_where_none_is_needed(keys):
    job = kbackup.schedule("s3://b", "x", **BASICS, **keys)[-1]
    assert [each["name"] for each in pod_of(job)["volumes"]] == ["tmp"]
    assert "--identity" not in str(job)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"drill_cron": "soon"}, "Cannot read the schedule"),
        ({"drill_cron": None, "drill_ping": "https://example.com"}, "needs drill_cron="),
        ({"ping": "https://example.com", "drill_ping": "https://example.com"}, "must differ"),
        ({"verify_ping": "https://example.com"}, "needs verify_cron="),
        ({"verify_cron": "@daily", "verify_ping": "example.com"}, "takes a URL"),
        ({"verify_cron": "@daily", "verify_ping": "http://a", "drill_ping": "http://a"}, "differ"),
        ({"name": "x" * 39}, "up to 38"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(kbackup.UsageError, match=message):
        kbackup.schedule("s3://b", no_encryption=True, **{"name": "x"} | BASICS | arguments)
