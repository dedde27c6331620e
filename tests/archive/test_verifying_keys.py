"""Whoever gives `verify` a key asks whether that key opens the backups."""

import pytest

import kbackup
from tests.support import make
from tests.support.offline import imported

SETTINGS = make.config_map("c", meta={"namespace": "a"})


@pytest.mark.parametrize("way", ["flag", "KBACKUP_IDENTITY"])
def test_a_backup_that_the_key_does_not_open_is_not_ok(store, cli, tmp_path, monkeypatch, way):
    for name in ("mine", "theirs"):
        imported(store, name, SETTINGS, encrypt_to=kbackup.keygen(tmp_path / name))
    imported(store, "plain", SETTINGS)
    assert cli("verify", "--all").status == 0, "without a key, it checks checksums"

    def verify(key):
        if way != "flag":
            monkeypatch.setenv(way, str(key))
        ran = cli("verify", "--all", "-o", "json", *(["--identity", key] if way == "flag" else []))
        assert (ran.status, ran.json["ok"]) == (3, False)
        return ran.err, {each["name"] for each in ran.json["items"] if not each["ok"]}

    error, failed = verify(tmp_path / "mine")
    assert (failed, "identity is not among them" in error) == ({"theirs"}, True)
    ran = cli("verify", "--all", "--identity", tmp_path / "typo")
    assert (ran.status, "Cannot read the identity" in ran.err) == (1, True)


def test_the_given_key_goes_before_the_variable(store, cli, tmp_path, monkeypatch):
    imported(store, "one", SETTINGS, encrypt_to=kbackup.keygen(tmp_path / "right"))
    kbackup.keygen(tmp_path / "wrong")
    monkeypatch.setenv("KBACKUP_IDENTITY", str(tmp_path / "wrong"))
    assert cli("verify", "latest", "--identity", tmp_path / "right").status == 0
    assert cli("verify", "latest").status == 1


@pytest.mark.extended
def test_a_wrong_passphrase_is_not_ok(store, cli, monkeypatch):
    imported(store, "one", SETTINGS, passphrase="right")
    with pytest.raises(kbackup.PartialError, match="does not open the backup 'one'"):
        kbackup.verify(store, passphrase=lambda: "wrong")
    monkeypatch.setenv("KBACKUP_PASSPHRASE", "wrong")
    assert cli("verify", "--all").status == 3
    assert kbackup.verify(store, passphrase="right").items[0].decoded
