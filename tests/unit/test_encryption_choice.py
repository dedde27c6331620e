"""Which of a key, a passphrase, no_encryption and their variables counts."""

import pyrage
import pytest

import kbackup
from kbackup._archive.encryption import EncryptionChoiceError, Recipients, require_encryption_choice
from kbackup.stores import FileStore, MemoryStore

KEY = str(pyrage.x25519.Identity.generate().to_public())


class Elsewhere(MemoryStore):
    url = "sftp://host/backups"


@pytest.mark.parametrize("value", ["", " ", "0", "false", "No", "off"])
def test_a_variable_that_says_no_is_no_choice(monkeypatch, value):
    monkeypatch.setenv("KBACKUP_NO_ENCRYPTION", value)
    with pytest.raises(EncryptionChoiceError, match=r"nothing was.*--encrypt-to.*--no-encryption"):
        require_encryption_choice(Elsewhere(), Recipients(), False)


def test_each_way_out_is_accepted(monkeypatch, tmp_path):
    with pytest.raises(kbackup.UsageError, match="The rescue would put Secrets into sftp://host"):
        require_encryption_choice(Elsewhere(), Recipients(), None, "rescue")
    require_encryption_choice(Elsewhere(), Recipients((KEY,)), False)
    require_encryption_choice(Elsewhere(), Recipients(), True)
    for local in (MemoryStore(), FileStore(tmp_path), FileStore("relative")):
        require_encryption_choice(local, Recipients(), False)
    for value in ("1", "true", "YES"):
        monkeypatch.setenv("KBACKUP_NO_ENCRYPTION", value)
        require_encryption_choice(Elsewhere(), Recipients(), False)


def test_nonsense_is_not_taken_for_yes(monkeypatch):
    with pytest.raises(kbackup.UsageError, match="expected bool"):
        Recipients.make([], None, "false")
    monkeypatch.setenv("KBACKUP_NO_ENCRYPTION", "never")
    with pytest.raises(EncryptionChoiceError, match="neither yes nor no"):
        require_encryption_choice(Elsewhere(), Recipients(), False)


def test_arguments_go_before_variables_and_encrypting_before_not(monkeypatch):
    monkeypatch.setenv("KBACKUP_NO_ENCRYPTION", "1")
    assert Recipients.make([KEY], None).public_keys == (KEY,)
    monkeypatch.setenv("KBACKUP_PASSPHRASE", "horse")
    assert Recipients.make([], None).wrapped_key
    assert Recipients.make([], None, no_encryption=True) == Recipients()


@pytest.mark.parametrize(("keys", "passphrase"), [([KEY], None), ([], "horse")])
def test_a_key_contradicts_no_encryption(keys, passphrase):
    with pytest.raises(kbackup.UsageError, match="not both"):
        Recipients.make(keys, passphrase, no_encryption=True)
