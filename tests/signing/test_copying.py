"""Copies that keep their signatures, get new keys, or hold a part."""

import contextlib
import os
from pathlib import Path

import pytest

import kbackup
from kbackup._archive.commits import read_record
from kbackup._archive.envelope import Moved, seal_copy
from kbackup._base.times import now
from kbackup._volumes.repositories import repository_of
from kbackup.stores import open_store
from tests.support import make
from tests.support.checks import contents
from tests.support.offline import imported
from tests.support.signing import Keys, overwrite
from tests.support.stores import Spied
from tests.support.volumes import Folders

SECRET = make.secret("db", meta={"namespace": "a"})


@pytest.fixture
def other(tmp_path):
    return tmp_path / "other"


@pytest.fixture
def new(tmp_path):
    return Keys(tmp_path / "new")


def actions(result):
    return {each.name: each.action for each in result.items}


def test_a_copy_keeps_its_signature_or_is_refused(store, other, keys):
    imported(store, "one", SECRET, writer_key=keys.prod)
    keyless = kbackup.open(store, "one")
    kbackup.copy(kbackup.copy(keyless, other), store + "-third")
    assert kbackup.verify(store + "-third", identity=keys.identity).items[0].signed
    with pytest.raises(kbackup.SignatureError, match="must be signed again"):
        kbackup.copy(keyless, other, "renamed")
    kbackup.copy(kbackup.open(store, "one", identity=keys.identity), other, "renamed")
    assert kbackup.open(other, "renamed", trust=keys.trust).trusted


def test_what_a_retired_key_signed_in_time_stays_trusted_in_a_copy(store, other, keys):
    imported(store, "one", SECRET, writer_key=keys.prod)
    os.utime(Path(store, "commits/one.json"), (0, now().timestamp() - 7200))
    keys.successor(retire_at="1h")
    with pytest.raises(kbackup.SignatureError, match="retired"):
        kbackup.copy(kbackup.open(store, "one", trust=kbackup.trust_file(keys.identity)), other)
    kbackup.copy_all(store, other, identity=keys.identity)
    assert kbackup.open(other, "one", identity=keys.identity).trusted


def test_a_fleet_gets_a_new_key_and_nothing_planted_is_signed(store, other, keys, new, cli):
    imported(store, "old", SECRET)
    os.utime(Path(store, "commits/old.json"), (0, now().timestamp() - 7200))
    for key in (keys.prod, keys.dev):
        imported(store, key.stem, SECRET, writer_key=key)
    imported(store, "planted", SECRET)
    command = ["copy", "--all", "--to", other, "--encrypt-to", new.public, "-o", "json"]
    command += ["--identity", keys.identity, "--identity", new.identity]
    ran = cli(*command)
    found = {each["name"]: each["action"] for each in ran.json["items"]}
    assert (ran.status, found) == (
        3,
        {"prod": "copy", "dev": "copy", "old": "fail", "planted": "fail"},
    )
    assert cli(*command, "--allow-unsigned").status == 0
    copies = kbackup.backups(other, identity=new.identity)
    assert {each.name for each in copies if each.trusted} == {"old", "prod", "dev"}
    assert {each.opens_with for each in copies} == {(new.public,)}
    for each in copies:
        assert each.get("secret/db")["data"] == SECRET["data"]
    with pytest.raises(kbackup.EncryptionError):
        kbackup.open(other, "prod", identity=keys.identity)


def test_a_writer_key_encrypts_an_old_plain_store_but_signs_only_as_itself(store, other, keys):
    imported(store, "unnamed", SECRET)
    imported(store, "of-dev", SECRET, cluster_name="dev")
    given = {"writer_key": keys.prod, "allow_partial": True}
    assert set(actions(kbackup.copy_all(store, other, **given)).values()) == {"fail"}
    result = kbackup.copy_all(store, other, allow_unsigned=True, **given)
    assert actions(result) == {"unnamed": "copy", "of-dev": "fail"}
    copy = kbackup.open(other, identity=keys.identity)
    assert (copy.signed_by, copy.trusted, copy.encrypted) == ("prod", True, True)


def test_it_can_be_run_again_after_any_interruption(store, other, keys, new):
    for name in ("one", "two"):
        imported(store, name, SECRET, writer_key=keys.prod)
    given = {"identity": keys.identity, "writer_key": new.prod}
    for last in range(1, 12):
        puts = iter(range(last))

        def interrupt(call, key):
            if call == "put" and next(puts, None) is None:
                raise KeyboardInterrupt

        folder = other / str(last)
        with contextlib.suppress(KeyboardInterrupt):
            kbackup.copy_all(store, Spied(folder, before=interrupt), **given)
        assert kbackup.copy_all(store, folder, **given).complete
        assert [each.signed for each in kbackup.verify(folder, identity=new.identity).items] == [
            True
        ] * 2
    assert set(actions(kbackup.copy_all(store, folder, **given)).values()) == {"present"}


def test_another_backup_of_the_name_is_not_taken_for_the_copy(store, other, keys, new):
    for name in ("planted", "old-key", "damaged"):
        imported(store, name, SECRET, writer_key=keys.prod)
    imported(other, "planted", SECRET)
    kbackup.copy(kbackup.open(store, "old-key"), other)
    kbackup.copy(kbackup.open(store, "damaged", identity=keys.identity), other, writer_key=new.prod)
    next(other.glob("data/damaged/*/000001*")).unlink()
    with pytest.raises(kbackup.PartialError) as caught:
        kbackup.copy_all(store, other, identity=keys.identity, writer_key=new.prod)
    assert set(actions(caught.value.result).values()) == {"fail"}
    assert repr(caught.value.result) == "<Copies 3 failed>"
    assert str(caught.value).startswith("Not everything was copied. damaged: Its copy lacks")
    imported(store, "unsigned", SECRET)
    with pytest.raises(kbackup.PartialError, match=r"copied\. 'unsigned' is not trusted"):
        kbackup.copy_all(store, other / "clean", identity=keys.identity, writer_key=new.prod)


def test_readable_secrets_stop_it_before_the_first_write(store, keys, minio):
    imported(store, "plain", SECRET)
    imported(store, "sealed", SECRET, encrypt_to=keys.public)
    url = minio.url()
    with pytest.raises(kbackup.UsageError, match="unencrypted"):
        kbackup.copy_all(store, url)
    assert not list(open_store(url).list(""))


@pytest.mark.extended
def test_a_passphrase_is_changed(store, other, cli, monkeypatch):
    imported(store, "one", SECRET, passphrase="the old one")
    monkeypatch.setenv("KBACKUP_PASSPHRASE", "the old one")
    monkeypatch.setenv("KBACKUP_NEW_PASSPHRASE", "the new one")
    for action in ("copy", "present"):
        ran = cli("copy", "--all", "--to", other, "--passphrase", "-o", "json")
        assert ran.json["items"][0]["action"] == action
    assert kbackup.open(other, passphrase="the new one").trusted


@pytest.mark.extended
def test_a_team_gets_its_namespace_and_nothing_else(source, ns, store, other, save, keys, new):
    neighbour = source.new_namespace(f"{ns}-secret-project")
    for each in (ns, neighbour):
        source.create(each, make.secret("db"), make.account("app"))
        binding = make.binding(
            each, "ClusterRole", "view", make.subject(each, "app"), kind="ClusterRoleBinding"
        )
        source.create(None, binding)
    save("both", namespaces=[ns, neighbour], writer_key=keys.prod)
    whole = kbackup.open(store, "both", identity=keys.identity)
    kbackup.copy(whole, other, namespaces=ns, encrypt_to=new.public)
    part = kbackup.open(other, identity=new.last_year, trust=keys.trust)
    assert contents(part) == contents(save("own"))
    assert neighbour not in part.model_dump_json() + str(list(part.objects()))
    assert part.series != whole.series
    source.create(ns, make.config_map("added"))
    plan = kbackup.plan(part, cluster=source.cluster, prune=True)
    assert [each.name for each in plan.items if each.action == "delete"] == ["added"]


@pytest.mark.extended
def test_a_part_never_claims_what_the_original_left_out(source, ns, store, other, save):
    source.create(ns, make.config_map("kept"), make.secret("left-out"))
    part = kbackup.copy(save("maps", kinds="cm"), other, kinds="cm,secrets")
    with pytest.raises(kbackup.UsageError, match="prune=True needs"):
        kbackup.plan(part, cluster=source.cluster, prune=True)


@pytest.mark.extended
@pytest.mark.parametrize("has_new_keys", [False, True])
def test_a_restore_can_be_undone_from_the_copy(
    source, ns, store, other, save, keys, new, has_new_keys
):
    source.create(ns, make.config_map("settings", {"key": "saved"}))
    save("one", writer_key=keys.prod, kinds="cm")
    source.patch("ConfigMap", ns, "settings", {"data": {"key": "live"}})
    backup = kbackup.open(store, identity=keys.identity)
    kbackup.restore(backup, cluster=source.cluster, existing="update")
    given = {"identity": keys.identity, "writer_key": new.prod} if has_new_keys else {}
    kbackup.copy_all(store, other, **given)
    kbackup.undo(other, cluster=source.cluster, identity=(new if has_new_keys else keys).identity)
    assert source.get("ConfigMap", ns, "settings")["data"] == {"key": "live"}


@pytest.mark.extended
@pytest.mark.slow
def test_volumes_keep_their_signature_and_get_new_passwords(
    source, ns, save, minio, keys, new, tmp_path, monkeypatch
):
    monkeypatch.setenv("KBACKUP_VOLUME_PASSWORD", "correct horse")
    first, copied, renewed = minio.url(), minio.url(), minio.url()
    (tmp_path / "volumes").mkdir()
    with Folders(source, tmp_path / "volumes").running() as folders:
        for name in ("a", "b"):
            folders.claim(ns, name, {"file": name.encode()})
        original = save("one", first, volume_data="files", writer_key=keys.prod)
        kbackup.copy_all(first, copied)
        kbackup.copy_all(copied, renewed, identity=keys.identity, writer_key=new.prod)
        later = save("two", renewed, volume_data="files", writer_key=new.prod)
        copy = kbackup.open(renewed, "one", identity=new.identity)
        repositories = [each.volumes[0].repository for each in (original, copy, later)]
        assert repositories[0] != repositories[1] == repositories[2]
        assert repository_of(copy.source.id, ns, [new.public]) == repositories[2]
        monkeypatch.delenv("KBACKUP_VOLUME_PASSWORD")
        kbackup.restore(copy, cluster=source.cluster, namespace_map={ns: f"{ns}-copy"})
        assert folders.files(f"{ns}-copy", "b") == {"file": b"b"}

    assert kbackup.verify(copied, identity=keys.identity).items[0].signed
    record = read_record(open_store(copied), "one")
    swapped = Moved(record.attempt, [each.snapshot for each in reversed(record.volumes)])
    overwrite(copied, "commits/one.json", seal_copy(record.signature, swapped))
    with pytest.raises(kbackup.DamagedError, match="other files than those that were signed"):
        kbackup.verify(copied, identity=keys.identity)
