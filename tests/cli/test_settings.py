"""The settings file, which serves every context although it names one cluster."""

import codecs
import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

import kbackup
from tests.support import make
from tests.support.offline import written


@pytest.fixture
def settings(tmp_path, monkeypatch):
    (path := tmp_path / "config.toml").write_text("")
    monkeypatch.setenv("KBACKUP_CONFIG", str(path))
    return path


@pytest.fixture(params=["cluster-name", "writer-key"])
def for_prod(request, settings, tmp_path):
    """The file names the cluster prod, by itself or in its writer key."""
    if request.param == "cluster-name":
        settings.write_text("cluster-name = 'prod'")
    else:
        kbackup.keygen(tmp_path / "id")
        kbackup.keygen(tmp_path / "prod.key", writer_for="prod", identity=tmp_path / "id")
        settings.write_text("writer-key = 'prod.key'\nidentity = 'id'")
    return settings


def test_the_settings_file_stands_in_for_variables(settings, cli, store, tmp_path, monkeypatch):
    (manifest := tmp_path / "web.json").write_text(json.dumps(make.deployment("web")))
    kbackup.import_backup(manifest, store, "monday", default_namespace="shop")
    monkeypatch.delenv("KBACKUP_STORE")
    text = f"# Für die Firma\r\nstore = '{Path(store).name}'\r\n"

    for data in (text.encode(), codecs.BOM_UTF8 + text.encode(), text.encode("utf-16")):
        settings.write_bytes(data)
        assert "monday" in cli("list").out
    assert "KBACKUP_STORE" not in os.environ
    assert "monday" not in cli("list", "--store", tmp_path / "other").out
    monkeypatch.setenv("KBACKUP_STORE", str(tmp_path / "other"))
    assert "monday" not in cli("list").out

    for text, said in {
        "stor = 'x'": "Did you mean 'store'?",
        "passphrase = 'hunter2'": "unknown setting 'passphrase'",
        "store = hunter2": "line 1",
        "store = ''": "is empty",
        "store = '$HOME/x'": "Only ~ is expanded",
        "store = 'x '": "a space before or after",
        "store = 3": "one line of text",
        'store = "C:\\backups"': "single quotes",
    }.items():
        settings.write_text(text)
        ran = cli("list")
        assert (ran.status, said in ran.err, "hunter2" in ran.err) == (2, True, False), ran.err
    settings.unlink()
    assert "does not exist" in cli("list").err


def test_no_other_cluster_is_saved_under_the_files_name(for_prod, source, target, ns, cli, store):
    def refuses(*words, on):
        ran = cli(*words, on=on)
        return ran.status == 2 and f"may not be the cluster 'prod', which {for_prod}" in ran.err

    assert refuses("backup", "-n", ns, on=source)
    assert cli("backup", "-n", ns, "--cluster-name", "prod", on=source).status == 0
    assert cli("backup", "-n", ns, on=source).status == 0

    assert refuses("backup", "-n", "default", on=target)
    assert refuses("backup", "-n", "default", "--context", target.cluster.name, on=target)
    assert refuses("watch", "live", "-n", "default", on=target)
    assert refuses("rescue", "-n", "default", on=target)
    assert len(kbackup.backups(store)) == 2
    kbackup.backup(store, cluster=target.cluster, cluster_name="staging", namespaces="default")
    assert "The store knows it as staging." in cli("backup", on=target).err
    for covering in (["list"], ["status"], ["verify", "--all"], ["prune", "--keep-last", "9"]):
        assert "covers only the cluster 'prod'" in cli(*covering).err


def test_the_files_name_chooses_no_latest_for_another_cluster(for_prod, source, target, ns, cli):
    source.create(ns, make.config_map("settings"))
    assert cli("backup", "one", "-n", ns, "--cluster-name", "prod", on=source).status == 0
    named = "--context", target.cluster.name

    for command in (["restore", "latest"], ["revert", "one", "latest", "--yes"]):
        refused = cli(*command, *named, on=target)
        assert (refused.status, "may not be the cluster" in refused.err) == (2, True)

    assert not target.get("Namespace", None, ns)
    assert cli("restore", "latest", on=source).status == 0
    assert cli("restore", "one", "--dry-run", *named, on=target).status == 0
    assert cli("restore", "latest", "--cluster-name", "prod", *named, on=target).status == 0


def test_copying_all_leaves_no_cluster_out_unasked(settings, store, cli, tmp_path):
    settings.write_text("cluster-name = 'prod'")
    command = "copy", "--all", "--to", tmp_path / "copy"
    written(store, "own", cluster_name="prod")
    assert cli(*command).status == 0
    written(store, "other", cluster_name="staging", source=kbackup.Source(id="y"), series="t")

    assert "the store has other backups too" in cli(*command).err
    assert cli(*command, "--cluster-name", "").status == 0
    assert len(kbackup.backups(tmp_path / "copy")) == 2


def test_a_broken_store_stops_no_rescue(settings, source, ns, cli, tmp_path):
    settings.write_text("cluster-name = 'prod'")
    source.create(ns, make.config_map("settings"))
    command = "rescue", "-n", ns, "--before", "cm/settings", "--store", settings / "below-a-file"
    assert f"The context is {source.cluster.name!r}." in cli(*command, on=source).err
    source.delete("ConfigMap", ns, "settings")

    assert "It is kept as" in cli(*command, on=source).err


def test_an_error_blames_the_setting_and_not_the_flag(settings, source, ns, cli, tmp_path):
    kbackup.keygen(tmp_path / "id")
    kbackup.keygen(tmp_path / "prod.key", writer_for="prod", identity=tmp_path / "id")
    settings.write_text("cluster-name = 'prod'\nwriter-key = 'prod.key'")

    ran = cli("backup", "-n", ns, "--cluster-name", "staging", on=source)

    assert f"That writer-key is set in {settings}" in ran.err


@pytest.mark.parametrize("how", ["another name", "no settings", "from Python"])
def test_a_rescues_command_works_whatever_the_usual_file_says(
    how, source, ns, cli, store, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (folder := tmp_path / "kbackup").mkdir()
    kbackup.keygen(folder / "id")
    kbackup.keygen(folder / "prod.key", writer_for="prod", identity=folder / "id")
    keys = "" if how == "another name" else "writer-key = 'prod.key'"
    (folder / "config.toml").write_text(f"cluster-name = 'prod'\n{keys}")
    source.create(ns, make.config_map("settings"))
    source.delete("ConfigMap", ns, "settings")

    if how == "from Python":
        rescued = kbackup.rescue(store, cluster=source.cluster, before="cm/settings", namespaces=ns)
        command = rescued.restore_command
    else:
        flags = ["-n", ns, "--before", "cm/settings", "-o", "json", "--cluster-name", "staging"]
        with monkeypatch.context() as patch:
            patch.setenv("KBACKUP_CONFIG", os.devnull if how == "no settings" else "")
            command = json.loads(cli("rescue", *flags, on=source).out)["restore_command"]
    done = subprocess.run(shlex.split(command), capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert source.get("ConfigMap", ns, "settings")


def test_a_rescue_goes_into_no_other_current_context(source, target, ns, store, monkeypatch):
    source.create(ns, make.config_map("settings"))
    source.delete("ConfigMap", ns, "settings")
    rescued = kbackup.rescue(store, cluster=source.cluster, before="cm/settings", namespaces=ns)
    monkeypatch.setenv("KUBECONFIG", str(target.kubeconfig))

    with pytest.raises(kbackup.UsageError, match="not from the current context"):
        kbackup.restore(rescued)

    assert not target.get("Namespace", None, ns)
    assert kbackup.restore(rescued, cluster=target.cluster).complete
