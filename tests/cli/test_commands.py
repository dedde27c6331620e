import contextlib
import os
import pty
import re
import subprocess
import sys

import pytest
import yaml

from kbackup._cli.command_table import COMMANDS
from tests.support import make
from tests.support.killing import start
from tests.support.offline import GAP, written


def test_the_main_job_and_its_json(source, target, ns, cli):
    source.create(
        ns, make.deployment("web", labels={"app": "web"}), make.config_map("c", {"n": "1e3"})
    )
    taken = cli("backup", "one", "-n", ns, "--label", "a=b", "-o", "json", on=source)
    assert taken.status == 0
    assert {
        "name": "one",
        "complete": True,
        "point_in_time": True,
        "gaps": [],
    }.items() <= taken.json.items()
    assert cli("list", "-o", "json").json == [taken.json]
    shown = cli("show", "latest", "-o", "json").json
    assert (
        sum(each["objects"] for each in shown["counts"])
        == shown["objects"]
        == taken.json["objects"]
    )
    assert "1 Deployment" in cli("show", "one").out

    listed = cli("get", "one", "-l", "app=web", "-k", "deploy", "-o", "json").json
    assert (listed["kind"], [each["kind"] for each in listed["items"]]) == ("List", ["Deployment"])
    assert yaml.safe_load(cli("get", "one", "cm/c", "-o", "yaml").out)["items"][0]["data"] == {
        "n": "1e3"
    }
    assert re.search(rf"{ns} +deployment.apps/web +0/0 +app:1", cli("get", "one", "-n", ns).out)
    nothing = cli("get", "one", "--name", "absent", "-o", "json")
    assert (nothing.json["items"], "No objects match" in nothing.err) == ([], True)

    assert "nothing was changed" in cli("restore", "one", "--dry-run", on=target).out
    assert target.get("Namespace", None, ns) is None
    restored = cli("restore", "latest", "-o", "json", on=target).json
    expected = {
        "kind": "ConfigMap",
        "namespace": ns,
        "name": "c",
        "action": "create",
        "reason": "it is missing",
    }
    assert any(expected.items() <= each.items() for each in restored["items"])

    again = cli("backup", "one", "-n", ns, on=source)
    assert (again.status, again.out, "exists already" in again.err) == (1, "", True)
    assert cli("delete", "one").status == 0
    assert cli("list", "-o", "json").json == []


def test_veleros_spellings(source, target, ns, cli):
    source.create(ns, make.config_map("c"), make.secret("s"))
    flags = [
        "--include-namespaces",
        f"{ns},default",
        "--exclude-namespaces",
        "default",
        "--exclude-resources",
        "secrets",
    ]
    assert cli("backup", "one", *flags, on=source).status == 0
    flags = [
        "--include-resources",
        "cm,secrets",
        "--namespace-mappings",
        f"{ns}:{ns}-b",
        "--existing-resource-policy",
        "none",
    ]
    assert cli("restore", "one", *flags, on=target).status == 0
    assert (bool(target.get("ConfigMap", f"{ns}-b", "c")), target.list("Secret", f"{ns}-b")) == (
        True,
        [],
    )


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["bakup"], 2, "backup"),
        (["list", "--nope"], 2, "--nope"),
        (["show"], 2, "kbackup show --help"),
        (["show", "nightl"], 1, "Did you mean 'nightly'"),
        (["show", "../x"], 2, "cannot name a backup"),
        (["delete", "latest"], 2, "own name"),
        (["get", "nightly", "-k", "podd"], 2, "Did you mean 'pod'"),
        (["get", "nightly", "--at", "5m"], 2, "holds one moment"),
        (["list", "--label", "x"], 2, "takes A=B"),
        (["backup"], 1, "No cluster is configured"),
        (["verify"], 2, "--all"),
    ],
)
def test_errors_are_one_line_on_stderr(cli, store, arguments, status, message):
    written(store, "nightly")
    ran = cli(*arguments)
    assert (ran.status, ran.out, ran.err.count("\n")) == (status, "", 1)
    assert message in ran.err


def test_a_traceback_only_with_v(cli):
    assert "Traceback" in cli("show", "absent", "-v").err


def test_latest_passes_over_partial_backups_and_refuses_to_guess_a_series(source, cli, store):
    written(store, "good", labels={"env": "prod"})
    written(store, "partial", gaps=(GAP,), labels={"env": "prod"})
    shown = cli("show", "latest")
    assert (
        "Backup good" in shown.out,
        "passing over newer: partial (partial)" in shown.err,
    ) == (True, True)
    written(store, "other", series="another")
    refused = cli("restore", "latest", "--dry-run", on=source)
    assert (refused.status, "other (prod" in refused.err, "good (prod" in refused.err) == (
        2,
        True,
        True,
    )
    assert (
        "restore good"
        in cli("restore", "latest", "--label", "env=prod", "--dry-run", on=source).out
    )
    assert cli("restore", "partial", "--dry-run", on=source).status == 3


@pytest.mark.parametrize("answer", ["y", "n"])
@pytest.mark.slow_after_first
def test_a_terminal_is_told_the_cluster_and_asked(source, target, ns, save, store, answer):
    controller, terminal = pty.openpty()
    process = start(
        "restore", save().name, "--store", store, "--kubeconfig", target.kubeconfig, stdin=terminal
    )
    os.write(controller, f"{answer}\n".encode())
    _, asked = process.communicate(timeout=60)
    assert f"to sandbox ({target.server})? [y/N]" in asked
    assert (process.returncode == 0) == bool(target.get("Namespace", None, ns)) == (answer == "y")


def test_a_terminal_sees_a_warning_once(source, ns, save, store, cli):
    source.create(ns, make.config_map("c"))
    save("one", names="c,absent")
    words = "restore", "one", "--dry-run", "--store", store, "--kubeconfig", source.kubeconfig
    controller, terminal = pty.openpty()
    both = start(*words, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # Linux ends a terminal's output with EIO.
        while chunk := os.read(controller, 4096):
            shown += chunk
    os.close(controller)
    assert (both.wait(60), shown.count(b"--name absent")) == (0, 1)
    piped = cli("restore", "one", "--dry-run", on=source)
    assert (piped.out.count("--name absent"), piped.err.count("--name absent")) == (1, 1)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(cli, command):
    ran = cli(command, "--help")
    assert ran.status == 0
    assert re.search(rf"Examples:\s*\n(.*\n)*? +.*kbackup {command}", ran.out)


def test_help_imports_nothing_heavy():
    program = (
        "import sys; from kbackup._cli.app import run\n"
        f"for words in [[], *([c] for c in {COMMANDS})]: run([*words, '--help'])\n"
        "print({'kubernetes', 'boto3', 'pydantic'} & set(sys.modules), file=sys.stderr)"
    )
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
        == "set()\n"
    )


def test_a_restore_imports_nothing_that_only_some_need():
    program = (
        "import sys, kbackup, kbackup._display.terminal; kbackup.open, kbackup.restore\n"
        "print({'asyncio', 'botocore', 'rapidfuzz', 'websocket'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.slow
def test_demo(cli):
    ran = cli("demo")
    assert (ran.status, "8/8 Checked" in ran.err) == (0, True)
    assert ("Restore of oops" in ran.out, "to undo" in ran.out) == (True, False)
