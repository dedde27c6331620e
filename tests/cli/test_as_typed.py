"""The command line as a user of kubectl or Velero types it."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import kbackup
from kbackup._cli.monitoring.metrics import Sample, as_text
from kbackup.sandbox._processes import Processes
from tests.support import make
from tests.support.kube import eventually
from tests.support.offline import written


@pytest.fixture
def saved(store, tmp_path):
    (manifest := tmp_path / "web.json").write_text(json.dumps(make.deployment("web")))
    for name in ("monday", "tuesday", "get"):
        kbackup.import_backup(manifest, store, name, default_namespace="shop")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("backup get", "`kbackup list`"),
        ("backup -n shop describe", "`kbackup show NAME`"),
        ("backup create nightly --include-namespaces shop", "`kbackup backup NAME`"),
        ("backup delete nightly --confirm", "`kbackup delete NAME`"),
        ("restore create --from-backup nightly", "`kbackup restore BACKUP`"),
        ("restore get", "`kbackup restores`"),
        ("schedule get", "`kubectl get cronjobs"),
        ("delete backup monday --yes", "Give only the names"),
        ("describe monday", "Did you mean 'show'?"),
        ("--store X", "No command is given."),
        ("--store X lst", "Did you mean 'list'?"),
        ("list x", "`kbackup list` does not take 'x'."),
        ("show", "`kbackup show` needs NAME."),
        ("list --store", "--store needs a value."),
        ("list --store a --store b", "--store can be given only once."),
        ("prune --keep-last many", "--keep-last takes a whole number, and not 'many'."),
        ("backup --label get --unknown", "Unknown option: --unknown"),
        ("get monday -A -n shop", "either -A or -n"),
        ("prune --keep-last 1 -o name", "-o name is only for"),
        ("backup help", "`kbackup help backup`"),
        ("delete monday --confirm", "pass --yes"),
        ("list --context prod", "Choose a cluster with --cluster-name."),
        ("help bakup", "Did you mean 'backup'?"),
    ],
)
def test_a_wrong_command_line_gets_the_right_one(saved, cli, store, line, advice):
    ran = cli(*line.split())

    assert (ran.status, ran.out) == (2, "")
    assert advice in ran.err
    assert len(kbackup.backups(store)) == 3


def test_flags_may_come_first_and_results_may_be_names(saved, cli, store, tmp_path, monkeypatch):
    names = ["get", "monday", "tuesday"]
    assert sorted(cli("--store", store, "-q", "list", "-o", "name").out.split()) == names
    assert cli("-A", "get", "-o", "name", "--", "get").out == "deployment.apps/web\n"
    assert cli("diff", "monday", "tuesday", "-o", "name").out == ""
    assert "`kbackup list`" in cli("get", "backups").err
    monkeypatch.chdir(tmp_path)
    shutil.copytree(store, "torn")
    Path("torn/commits/monday.json").write_text("{")
    torn = cli("list", "--store", "torn", "--label", "team=other", "-o", "name")
    assert (torn.out, "monday is left out" in torn.err) == ("", True)
    shutil.copytree(store, "restore")  # A flag's value is no command.
    assert sorted(cli("--store", "restore", "list", "-o", "name").out.split()) == names


def test_version_and_help_are_commands(cli):
    assert cli("version").out == cli("--version").out == f"{version('kbackup-k8s')}\n"
    assert cli("help").out == cli("--help").out
    page = cli("help", "restore").out
    assert page == cli("restore", "--help").out
    assert page.index("--store") < page.index("--existing") < page.index("--mover-image")


def test_one_name_that_cannot_be_deleted_stops_no_other(saved, cli, store):
    assert "needs --yes" in cli("delete", "monday", "tuesday").err
    ran = cli("delete", "monday", "sunday", "tuesday", "--yes")

    assert ran.status == 3
    assert ran.out.split() == ["Deleted", "monday.", "Deleted", "tuesday."]
    assert "1 deletion failed: sunday" in ran.err
    assert [each.name for each in kbackup.backups(store)] == ["get"]


def test_a_list_of_names_deletes_no_safety_backup(saved, cli, store):
    written(store, "safety", safety=True)

    ran = cli("delete", "monday", "safety", "--yes")

    assert (ran.status, "give its name alone" in ran.err) == (3, True)
    assert {each.name for each in kbackup.backups(store)} == {"safety", "tuesday", "get"}
    assert cli("delete", "safety", "--yes").status == 0


def test_another_user_can_be_impersonated(source, ns, cli):
    source.create(ns, make.config_map("settings"), make.secret("db"))
    group = {"kind": "Group", "name": "viewers", "apiGroup": "rbac.authorization.k8s.io"}
    source.create(ns, make.binding("view", "ClusterRole", "view", group))
    command = ["backup", "-n", ns, "-k", "cm,secrets", "--as", "jo", "--as-group", "viewers"]

    def gaps():
        ran = cli(*command, "-o", "json", on=source)
        return ran.status == 3 and {gap["resource"] for gap in ran.json["gaps"]}

    assert "secrets" in eventually(
        lambda: (found := gaps()) and "configmaps" not in found and found
    )
    assert "name a user" in cli("backup", "--as-group", "viewers", on=source).err


def test_bash_completes_commands_and_the_names_of_backups(saved, cli, store, tmp_path):
    (tmp_path / "script").write_text(cli("completion", "bash").out)
    program = tmp_path / "kbackup"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m kbackup "$@"\n')
    program.chmod(0o755)

    def completed(*words):
        ask = 'source script; COMP_LINE="$*"; COMP_POINT=${#COMP_LINE}; _kbackup_whole_words; '
        ask += "echo ${COMPREPLY[*]}"
        command = ["bash", "-c", ask, "bash", "kbackup", *words]
        path = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "KBACKUP_STORE": "elsewhere"}
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | path, capture_output=True)
        return done.stdout.decode().split()

    assert completed("restore", "--store", store, "mo") == ["monday"]
    assert completed("--store", store, "restore", "mo") == ["monday"]
    assert completed("restore", f"--store=file://{store}", "mo") == ["monday"]
    assert sorted(completed("res")) == ["rescue", "restore", "restores"]
    script = cli("completion", "zsh").out
    assert re.search(r"(?m)^compdef (\w+) kbackup$", script)[1] + "() {" in script
    for shell in ("zsh", "fish"):
        assert "__complete" in cli("completion", shell).out


def test_status_and_prune_give_a_series_one_id(save, store):
    save(cluster_name="prod")

    (row,) = kbackup.status(store).items

    assert kbackup.prune(store, keep_last=1).items[0].series.startswith(row.series)


def test_a_gauges_label_holds_no_control_character():
    assert 'cluster="a\\\\x1b[2J"' in as_text([Sample({"cluster": "a\x1b[2J"}, {"objects": 1})])


def test_a_full_temporary_folder_is_named_as_the_cause():
    stack = (
        "panic: write db: no space left on device\n\ngoroutine 1:\nmain.go:1\nmain.go:2\nmain.go:3"
    )
    processes = Processes()
    try:
        processes.start("etcd", ["sh", "-c", f"echo '{stack}'; exit 2"])
        assert "is full. Make room there, or set TMPDIR" in eventually(processes.first_failure)
    finally:
        processes.close()
