"""Nothing that is not trusted reaches the cluster, through a restore or an undo."""

import json
import shlex
from pathlib import Path

import pytest

import kbackup
from kbackup._archive.envelope import seal, unseal
from kbackup._archive.keys.writer_keys import WriterKey
from kbackup._archive.restores import Started
from tests.support import make
from tests.support.offline import imported
from tests.support.signing import forge, overwrite, read

pytestmark = pytest.mark.extended


@pytest.fixture
def save(save):
    return lambda name, **arguments: save(name, kinds="cm", **arguments)


@pytest.fixture
def plant(store, ns):
    evil = make.config_map("evil", meta={"namespace": ns})
    return lambda name, **arguments: imported(store, name, evil, **arguments)


def value(source, ns):
    return source.get("ConfigMap", ns, "settings")["data"]["key"]


def change_and_restore(source, ns, backup, **arguments):
    source.patch("ConfigMap", ns, "settings", {"data": {"key": "live"}})
    report = kbackup.restore(backup, cluster=source.cluster, existing="update", **arguments)
    assert value(source, ns) == "saved"
    return report


@pytest.fixture(autouse=True)
def _settings(source, ns):
    source.create(ns, make.config_map("settings", {"key": "saved"}))


def test_the_way_of_the_readme(cli, source, ns, keys, plant):
    assert "encrypted, signed" in cli("backup", "-n", ns, "--writer-key", keys.prod, on=source).out
    source.delete("ConfigMap", ns, "settings")
    plant("planted", cluster_name="prod")
    forgetful = cli("restore", "latest", on=source)
    assert forgetful.status == 2
    assert cli("restore", "latest", "--identity", keys.identity, on=source).status == 0
    assert set(source.names("ConfigMap", ns)) - {"kube-root-ca.crt"} == {"settings"}
    assert cli("undo", "--identity", keys.identity, "--yes", on=source).status == 0
    assert "settings" not in source.names("ConfigMap", ns)


def test_each_sign_of_signing_refuses_a_planted_backup(source, ns, store, save, keys, plant):
    plant("plain")
    plant("sealed", encrypt_to=keys.public)

    def refused(name, **given):
        try:
            kbackup.plan(kbackup.open(store, name, **given), cluster=source.cluster)
        except kbackup.SignatureError as error:
            return "allow_unsigned=True" in str(error)
        return False

    assert not refused("sealed", identity=keys.last_year)
    assert refused("sealed", identity=keys.identity)
    assert refused("plain", trust=keys.trust)
    assert refused("plain", writer_key=keys.prod)
    save("real", writer_key=keys.prod)
    assert refused("sealed", identity=keys.last_year)
    planted = kbackup.open(store, "plain", identity=keys.last_year)
    for call in (kbackup.drill, lambda each: kbackup.diff(each, source.cluster).plan()):
        with pytest.raises(kbackup.SignatureError):
            call(planted)
    with pytest.raises(kbackup.UsageError, match="allow_unsigned"):
        kbackup.restore(planted, cluster=source.cluster, allow_unsigned="false")
    assert "evil" not in source.names("ConfigMap", ns)
    kbackup.restore(planted, cluster=source.cluster, allow_unsigned=True)
    assert "evil" in source.names("ConfigMap", ns)
    plant("vouched", identity=keys.identity)
    assert not refused("vouched", trust=keys.trust)


def test_a_passphrase_signs_and_checks_even_if_it_is_asked_for(source, ns, store, save):
    save("plain")
    save("real", passphrase="long enough")
    save("planted", passphrase="long enough")
    forge(store, "planted")
    for passphrase in ("long enough", lambda: "long enough"):
        with pytest.raises(kbackup.SignatureError, match="not signed"):
            kbackup.plan(
                kbackup.open(store, "planted", passphrase=passphrase), cluster=source.cluster
            )
    plain = kbackup.open(store, "plain", passphrase=lambda: "long enough")
    with pytest.raises(kbackup.SignatureError, match="not signed"):
        kbackup.plan(plain, cluster=source.cluster)
    latest = kbackup.open(store, passphrase="long enough")
    report = change_and_restore(source, ns, latest)
    assert latest.name == "real"
    forge(store, report.safety_backup)
    with pytest.raises(kbackup.SignatureError, match="safety-"):
        kbackup.undo(store, cluster=source.cluster, passphrase=lambda: "long enough")


def test_an_identity_alone_begins_no_signing(source, ns, store, save, keys, monkeypatch):
    monkeypatch.setenv("KBACKUP_IDENTITY", str(keys.last_year))
    for name in ("one", "two"):
        save(name, encrypt_to=keys.public)
        change_and_restore(source, ns, kbackup.open(store))
    assert {each.signed_by for each in kbackup.backups(store)} == {None}


def test_a_planted_backup_does_not_choose_who_reads_the_safety_backup(
    source, ns, store, save, keys, tmp_path
):
    save("planted", encrypt_to=[keys.public, kbackup.keygen(tmp_path / "theirs")])
    backup = kbackup.open(store, "planted", identity=keys.identity)
    report = change_and_restore(source, ns, backup, allow_unsigned=True)
    safety = kbackup.open(store, report.safety_backup, trust=keys.trust)
    assert (safety.opens_with, safety.trusted) == ((keys.public,), True)
    report.undo()
    assert value(source, ns) == "live"


@pytest.mark.parametrize("key", [None, "dev"])
@pytest.mark.parametrize("part", ["record", "safety backup"])
def test_an_undo_acts_on_no_forged_part(source, ns, store, save, keys, part, key):
    save("real", writer_key=keys.prod)
    report = change_and_restore(source, ns, kbackup.open(store, identity=keys.identity))
    key = key and keys.dev
    if part == "record":
        at = f"restores/{report.name}/started.json"
        started = unseal(read(store, at), Started, at)
        overwrite(store, at, seal(started, key and WriterKey.read(key).signer, at))
    else:
        forge(store, report.safety_backup, key, cluster_name="dev")
    for name in (None, report.name):
        with pytest.raises(kbackup.DamagedError, match=r"not trusted|signed as"):
            kbackup.undo(store, name, cluster=source.cluster, identity=keys.identity)
    assert value(source, ns) == "saved"


def test_another_clusters_key_cannot_pose_as_this_cluster(source, store, save, keys):
    save("real", writer_key=keys.prod)
    save("posing", writer_key=keys.dev)
    with pytest.raises(kbackup.SignatureError, match="known as prod"):
        kbackup.plan(kbackup.open(store, "posing", identity=keys.identity), cluster=source.cluster)
    named = kbackup.open(store, "real", identity=keys.identity, cluster_name="prod")
    assert kbackup.plan(named, cluster=source.cluster).complete


def test_who_can_only_check_gets_an_undo_command_that_works(source, ns, store, save, keys, cli):
    save("plain", identity=keys.identity)
    report = change_and_restore(source, ns, kbackup.open(store, trust=keys.trust))
    words = shlex.split(report.undo_command)
    words = words[words.index("undo") :]
    assert cli(*(word for word in words if word != "--allow-unsigned")).status == 1
    assert cli(*words).status == 0
    assert value(source, ns) == "live"


def test_a_rescue_is_signed(source, ns, store, keys):
    source.delete("ConfigMap", ns, "settings")
    given = {"cluster": source.cluster, "namespaces": ns, "before": "cm/settings"}
    kbackup.rescue(store, "oops", writer_key=keys.prod, **given)
    kbackup.restore(kbackup.open(store, "oops", identity=keys.identity), cluster=source.cluster)
    assert value(source, ns) == "saved"


def test_a_schedule_mounts_the_writer_key_and_never_prints_it(source, ns, keys, cli):
    given = ["--cron=@daily", "--image=kbackup:1", "--store=s3://acme/fleet", f"--run-in={ns}"]
    given += ["-n", ns, "--keep-last=3", "--verify-cron=@weekly", "--writer-key", keys.prod]
    ran = cli("schedule", "daily", *given, "-o", "json")
    assert keys.prod.read_text().partition("signing_key = '")[2][:40] not in ran.out + ran.err
    source.run("kubectl", *shlex.split(ran.err.partition("kubectl ")[2].splitlines()[0]))
    jobs = [each for each in ran.json["items"] if each["kind"] == "CronJob"]
    source.create(ns, *jobs)
    for pod in (each["spec"]["jobTemplate"]["spec"]["template"]["spec"] for each in jobs):
        (volume,) = (each for each in pod["volumes"] if "secret" in each)
        (file,) = source.get("Secret", ns, volume["secret"]["secretName"])["data"]
        for container in (*pod.get("initContainers", ()), *pod["containers"]):
            mounts = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
            assert f"--writer-key={Path(mounts[volume['name']], file)}" in container["args"]
            assert "--cluster-name=prod" in container["args"]


def test_posing_fails_after_new_keys_and_without_the_targets_backups(
    source, ns, store, save, keys, tmp_path
):
    save("posing", writer_key=keys.dev)
    as_dev = kbackup.open(store, "posing", identity=keys.identity)
    source.delete("ConfigMap", ns, "settings")
    kbackup.restore(
        kbackup.open(store, writer_key=keys.dev, identity=keys.identity), cluster=source.cluster
    )
    at = f"restores/{kbackup.restores(store)[0].name}/started.json"
    overwrite(
        store, at, seal(unseal(read(store, at), Started, at), WriterKey.read(keys.dev).signer, at)
    )
    Path(store, at).with_name("ended.json").unlink()
    new = type(keys)(tmp_path / "new")
    both = [keys.identity, new.identity]
    kbackup.copy_all(store, tmp_path / "renewed", identity=both, encrypt_to=new.public)
    for where in (store, tmp_path / "renewed"):
        with pytest.raises(kbackup.SignatureError, match="known as prod"):
            kbackup.undo(where, cluster=source.cluster, identity=both, cluster_name="prod")
    assert kbackup.open(tmp_path / "renewed", identity=both).signed_by == "(identity) for dev"
    config = json.loads(source.kubeconfig.read_text())
    config["current-context"] = config["contexts"][0]["name"] = "prod"
    config["clusters"][0]["cluster"] |= {"certificate-authority": str(source.folder / "ca.crt")}
    (tmp_path / "prod").write_text(json.dumps(config))
    with pytest.raises(kbackup.SignatureError, match="known as prod"):
        kbackup.plan(as_dev, cluster=kbackup.Cluster(tmp_path / "prod"))


def test_a_writer_key_does_not_choose_who_reads_the_safety_backup(
    source, ns, store, save, keys, tmp_path
):
    save("real", writer_key=keys.prod, encrypt_to=kbackup.keygen(tmp_path / "theirs"))
    backup = kbackup.open(store, identity=keys.identity)
    report = change_and_restore(source, ns, backup, no_encryption=True)
    assert kbackup.open(store, report.safety_backup).opens_with == (keys.public,)


def test_pruning_does_not_make_a_planted_backup_look_old(store, save, keys, tmp_path):
    save("first", writer_key=keys.prod)
    save("planted", encrypt_to=keys.public, cluster_name="prod")
    for name in ("second", "third"):
        save(name, writer_key=keys.prod)
        kbackup.prune(store, keep_last=1, trust=keys.trust)
    assert "planted" in kbackup.status(store, trust=keys.trust).problems[0]
    kbackup.copy_all(store, tmp_path / "copy", identity=keys.identity, allow_unsigned=True)
    assert not kbackup.open(tmp_path / "copy", "planted", trust=keys.trust).trusted
