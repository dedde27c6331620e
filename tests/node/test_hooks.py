"""Backup hooks in a running Pod."""

import json
import signal

import pytest

import kbackup
from kbackup._cluster import pod_exec
from kbackup.stores import open_store
from tests.node.application import Application, hook, movers_in
from tests.support.killing import start
from tests.support.kube import eventually
from tests.support.tunnels import Tunnel

THAW = hook("post", "echo post >>/tmp/log")


@pytest.fixture(scope="module")
def running(node):
    return Application(node)


@pytest.fixture
def app(running):
    running.sh(": >/tmp/log")
    for key in running.owed():
        open_store(running.store).delete(key)
    return running


def log(app):
    return app.sh("cat /tmp/log").split()


def hooks_alone(app, **more):
    given = {"cluster": app.kube.cluster, "namespaces": app.ns, "hooks": True} | more
    return kbackup.backup(app.store, allow_partial=True, **given)


def test_hooks_run_only_on_request_and_meet_no_shell(app):
    command = ["sh", "-c", 'echo "$0" >>/tmp/log; echo quiet', "$(id);&a=b%20"]
    app.annotate({"pre.hook.backup.velero.io/command": json.dumps(command)} | THAW)
    hooks_alone(app, hooks=None)
    assert log(app) == []
    backup = hooks_alone(app)
    assert log(app) == ["$(id);&a=b%20", "post"]
    assert backup.complete
    assert "quiet" not in backup.model_dump_json()


def test_the_post_hook_runs_after_a_failed_pre_hook(app):
    app.annotate(hook("pre", "yes | head -c 200000; echo cannot lock; exit 7") | THAW)
    backup = app.save(allow_partial=True)
    assert log(app) == ["post"]
    cause, effect = (each.reason for each in backup.gaps)
    assert "7" in cause
    assert cause.endswith("cannot lock")
    assert len(cause) < 1500
    assert effect == "the data of data-db-0: a pre hook failed"


def test_a_hook_that_may_fail_only_warns(app):
    app.annotate(hook("pre", "exit 1", on_error="Continue") | THAW)
    backup = hooks_alone(app)
    assert backup.complete
    assert any("pre hook" in each for each in backup.warnings)


def test_the_post_hook_runs_after_a_timeout(app):
    app.annotate(hook("pre", "sleep 600", timeout="1s") | THAW)
    assert "did not end in 1 s" in hooks_alone(app).gaps[0].reason
    assert log(app) == ["post"]


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"container": "absent"}, "absent"),
        ({"command": "/no/such/program"}, "/no/such/program"),
        ({"command": '["sh", "-c", "kill -9 $$"]'}, "137"),
    ],
)
def test_a_post_hook_that_does_not_succeed_is_a_gap(app, more, reason):
    app.annotate(hook("post", "true", **more))
    (gap,) = hooks_alone(app).gaps
    assert "post hook" in gap.reason
    assert reason in gap.reason


def test_a_quiet_hook_outlasts_a_load_balancer(app, tmp_path, monkeypatch):
    monkeypatch.setattr(pod_exec, "PING_SECONDS", 1)
    app.annotate(hook("pre", "sleep 8"))
    with Tunnel(app.kube, "http") as tunnel:
        tunnel.idle_seconds = 5
        through = {"proxy-url": f"http://{tunnel.address}"}
        config = app.kube.kubeconfig_for(tmp_path / "config", {"token": app.kube.token}, **through)
        assert hooks_alone(app, cluster=kbackup.Cluster(config)).gaps == ()
    assert tunnel.asked


@pytest.mark.slow
def test_the_post_hook_runs_after_ctrl_c(node, app):
    app.annotate(hook("pre", "echo pre >>/tmp/log") | THAW)
    process = start("backup", "cut", "-n", app.ns, "--volume-data=files", *app.flags())
    eventually(lambda: log(app) == ["pre"], 300)
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 130, errors
    assert log(app) == ["pre", "post"]
    assert not app.owed()
    assert not node.kube.names("Job", app.ns)
    eventually(lambda: not movers_in(node.kube, app.ns))
    assert "cut" not in [each.name for each in kbackup.backups(app.store)]
