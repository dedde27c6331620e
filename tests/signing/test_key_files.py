"""Issuing keys, and reading their files as people save them."""

import base64
import json
import os
import re
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import kbackup
from kbackup._archive.keys.allowed_signers import parse_allowed_signers
from tests.support import make
from tests.support.kube import common_tool
from tests.support.offline import imported

THING = make.config_map("c", meta={"namespace": "a"})
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no last newline": lambda text: text.strip().encode(),
}


def ssh_verifies(store, name, trust, cluster, tmp_path):
    record = Path(store, "commits", f"{name}.json").read_bytes()
    (tmp_path / "signature").write_text(json.loads(record)["signature"])
    command = [common_tool("ssh-keygen"), "-Y", "verify", "-n", "kbackup", "-f", trust]
    command += ["-I", cluster, "-s", tmp_path / "signature"]
    message = record.splitlines(keepends=True)[1]
    return subprocess.run(command, input=message, capture_output=True).returncode == 0


def test_ssh_keygen_checks_a_backup_and_its_copy(store, keys, tmp_path):
    backup = imported(store, "one", THING, writer_key=keys.prod)
    kbackup.copy(backup, tmp_path / "other")
    assert ssh_verifies(store, "one", keys.trust, "prod", tmp_path)
    assert ssh_verifies(tmp_path / "other", "one", keys.trust, "prod", tmp_path)
    assert not ssh_verifies(store, "one", keys.trust, "dev", tmp_path)
    keys.successor(retire_at="1h")
    keys.trust.write_text(kbackup.trust_file(keys.identity))
    assert not ssh_verifies(store, "one", keys.trust, "prod", tmp_path)


def test_a_writer_key_is_private_and_cannot_read(store, keys):
    assert keys.prod.stat().st_mode & 0o777 == 0o600
    assert "AGE-SECRET" not in keys.prod.read_text() + keys.trust.read_text()
    backup = imported(store, "one", THING, writer_key=keys.prod)
    assert (backup.cluster_name, backup.signed_by) == ("prod", "prod")
    assert backup.opens_with == (keys.public,)
    with pytest.raises(kbackup.EncryptionError, match="no identity was given"):
        list(kbackup.open(store, "one", writer_key=keys.prod).objects())
    with pytest.raises(kbackup.EncryptionError, match="This is a writer key"):
        kbackup.open(store, "one", identity=keys.prod)


def test_age_still_reads_an_identity_that_has_issued_keys(keys):
    command = [common_tool("age-keygen"), "-y", keys.identity]
    assert subprocess.run(command, capture_output=True, text=True).stdout.strip() == keys.public


@pytest.mark.parametrize("encode", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_people_save_them(store, keys, encode):
    successor = keys.successor(retire_at="1h")
    keys.trust.write_text(kbackup.trust_file(keys.identity))
    for file in (keys.identity, keys.trust, keys.prod, successor):
        file.write_bytes(encode(file.read_text()))
    imported(store, "old", THING, writer_key=keys.prod)
    imported(store, "new", THING, writer_key=successor)
    for given in ({"identity": keys.identity}, {"trust": keys.trust}, {"writer_key": successor}):
        found = {each.name: each.trusted for each in kbackup.backups(store, **given)}
        assert found == {"new": True, "old": False}


def test_issuing_again_gives_the_present_key_and_one_note(keys, tmp_path):
    keys.identity.write_text(keys.identity.read_text().strip())
    successor = keys.successor()
    kbackup.keygen(tmp_path / "again", writer_for="prod", identity=keys.identity)
    assert (tmp_path / "again").read_text() == successor.read_text() != keys.prod.read_text()
    assert keys.identity.read_text().count("\n# writer key ") == 3


def test_nothing_is_issued_unless_the_identity_can_note_it(keys, tmp_path):
    text, new = keys.identity.read_text(), tmp_path / "new.key"
    keys.identity.write_bytes(text.encode("utf-16"))
    for identity, cause in ((text, "as a file"), (keys.identity, "as UTF-8")):
        with pytest.raises(kbackup.UsageError, match=cause):
            kbackup.keygen(new, writer_for="edge", identity=identity)
        assert not new.exists()


@pytest.mark.parametrize("name", ["", "*", "a,b", "a b", "!prod", 'a"b', "a\nb", "(identity)"])
def test_a_name_that_a_trust_file_would_misread_is_refused(keys, tmp_path, name):
    with pytest.raises(kbackup.UsageError, match="cannot be for"):
        kbackup.keygen(tmp_path / "new.key", writer_for=name, identity=keys.identity)


def test_a_successor_for_a_misspelt_cluster_is_refused(keys, tmp_path):
    with pytest.raises(kbackup.UsageError, match="only for dev, prod"):
        kbackup.keygen(tmp_path / "k", writer_for="prd", identity=keys.identity, successor=True)


def test_a_changed_writer_key_is_refused_and_never_quoted(store, keys):
    text = keys.prod.read_text()
    secret = text.partition("signing_key = '")[2][:40]
    edits = (text.replace("cluster = 'prod", "cluster = 'dev"), text[: text.index(secret) + 41])
    for changed in (*edits, keys.identity.read_text()):
        with pytest.raises(kbackup.EncryptionError) as caught:
            imported(store, "one", THING, writer_key=changed)
        assert secret not in str(caught.value)
        assert "AGE-SECRET-KEY-1" not in str(caught.value)
    assert not os.path.exists(store)


def test_a_writer_key_takes_no_other_name_and_no_empty_value(store, keys, monkeypatch):
    with pytest.raises(kbackup.UsageError, match="cannot sign as 'dev'"):
        imported(store, "one", THING, writer_key=keys.prod, cluster_name="dev")
    with pytest.raises(kbackup.UsageError, match="writer key is empty"):
        imported(store, "one", THING, writer_key="")
    monkeypatch.setenv("KBACKUP_WRITER_KEY", keys.prod.read_text())
    assert imported(store, "one", THING).signed_by == "prod"
    with pytest.raises(kbackup.UsageError, match="trust file is empty"):
        kbackup.open(store, "one", trust="")


def test_a_trust_file_is_read_as_openssh_reads_it(keys):
    key = keys.trust.read_text().split()[-1]
    lines = [
        "# a comment",
        "ada@example.com ssh-rsa AAAAB3NzaC1yc2E= laptop",
        f'other namespaces="git" ssh-ed25519 {key}',
        f"ca cert-authority ssh-ed25519 {key}",
        f'"edge-*,!edge-9" NAMESPACES="git,kb*",valid-after="20260101Z" ssh-ed25519 {key} a b',
    ]
    (entry,) = parse_allowed_signers("\n".join(lines), "it")
    assert [entry.may_sign_as(name) for name in ("edge-1", "edge-9", "")] == [True, False, False]
    start = datetime(2026, 1, 1, tzinfo=UTC)
    assert (entry.is_valid_at(start), entry.is_valid_at(start - timedelta(1))) == (True, False)
    for options in ('valid-befor="20260101"', 'valid-before="2026-01-01"', "valid-before=20260101"):
        with pytest.raises(kbackup.EncryptionError, match="it, line 1"):
            parse_allowed_signers(f"prod {options} ssh-ed25519 {key}", "it")


def test_the_command_issues_keys_and_prints_trust(cli, tmp_path):
    key, writer = tmp_path / "key.txt", tmp_path / "prod.key"
    assert cli("keygen", key).out.startswith("age1")
    line = cli("keygen", writer, "--writer-for", "prod", "--identity", key).out
    assert cli("keygen", "--print-trust", "--identity", key).out.endswith(line)
    assert cli("keygen", writer, "--writer-for", "dev", "--identity", key).status == 1
    renewing = "--writer-for", "prod", "--identity", key, "--successor", "--retire-at", "3d"
    assert re.search(r"as of \d{4}-\S+Z,", cli("keygen", f"{writer}-2", *renewing).err)
    assert "for dev" not in key.read_text()
    assert cli("keygen", tmp_path / "other", "--identity", key).status == 2


def test_a_key_in_the_wrong_place_is_never_printed(cli, keys, store, monkeypatch):
    identity, writer = keys.identity.read_text(), keys.prod.read_text()
    encoded = base64.b64encode(identity.encode()).decode()
    secrets = [identity.split()[7][16:], writer.partition("signing_key = '")[2][:44], encoded]
    assert secrets[0] in identity.partition("AGE-SECRET-KEY-")[2]
    runs = [
        cli("list", "--identity", *identity.split()),
        cli("list", "--writer-key", *writer.split()),
        cli("status", "--identity", encoded),
        cli("list", "--writer-key", secrets[1]),
        cli("backup", "--passphrase=hunter2xyz"),
    ]
    monkeypatch.setenv("KBACKUP_PASSPHRASE", "hunter2xyz")
    runs.append(cli("import", "-", "--passphrase", "hunter2xyz"))
    assert all(each.status for each in runs)
    printed = "".join(each.out + each.err for each in runs)
    assert [each for each in (*secrets, "hunter2xyz") if each in printed] == []
    assert not os.path.exists(store)


def test_an_old_trust_file_does_not_undo_a_retirement(store, keys):
    imported(store, "late", THING, writer_key=keys.prod)
    keys.successor(retire_at="1h")
    both = keys.trust.read_text() + kbackup.trust_file(keys.identity)
    assert not kbackup.open(store, "late", trust=both).trusted
