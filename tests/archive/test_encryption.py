import json
import pty
import resource
import subprocess
import sys
from pathlib import Path

import pyrage
import pytest
import zstandard

import kbackup
from kbackup._archive import passphrases
from tests.support import make
from tests.support.checks import contents
from tests.support.killing import start
from tests.support.kube import common_tool
from tests.support.offline import imported


@pytest.fixture
def key(tmp_path):
    return tmp_path / "key.txt", kbackup.keygen(tmp_path / "key.txt")


def stored_text(store):
    files = [path for path in Path(store).rglob("*") if path.is_file()]
    return b"".join(
        zstandard.decompress(p.read_bytes()) if p.suffix == ".zst" else p.read_bytes()
        for p in files
    )


def test_keygen(cli, tmp_path):
    path = tmp_path / "key.txt"
    public = cli("keygen", path).out.strip()
    assert f"# public key: {public}\nAGE-SECRET-KEY-" in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600
    assert (
        subprocess.check_output([common_tool("age-keygen"), "-y", path], text=True).strip()
        == public
    )
    assert (cli("keygen", path).status, public in path.read_text()) == (1, True)


def test_a_keygen_that_cannot_write_leaves_nothing(tmp_path):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    process = start("keygen", tmp_path / "key.txt", preexec_fn=no_room)
    assert "Cannot write" in process.communicate()[1]
    assert kbackup.keygen(tmp_path / "key.txt")


def test_nothing_about_the_contents_is_readable_without_a_key(
    source, ns, save, store, key, cli, tmp_path
):
    source.create(ns, make.secret("classified"))
    second = kbackup.keygen(tmp_path / "second.txt")
    tenant = kbackup.Cluster(source.tenant(tmp_path / "tenant", ns))
    backup = save("one", encrypt_to=[key[1], second], cluster=tenant, skip_forbidden=True)
    assert (backup.warnings, backup.encrypted, bool(backup.gaps)) == ((), True, True)
    assert not [
        word
        for word in (ns, "classified", "secrets", "forbidden")
        if word.encode() in stored_text(store)
    ]

    keyless = [
        ["list"],
        ["show", "one"],
        ["verify", "one"],
        ["copy", "one", "--to", tmp_path / "copy"],
        ["prune", "--keep-last", "1"],
    ]
    assert [cli(*arguments).status for arguments in keyless] == [0] * 5
    assert ns.encode() not in stored_text(tmp_path / "copy")
    refused = cli("get", "one")
    assert (refused.status, "--identity" in refused.err) == (1, True)
    for identity in (key[0], tmp_path / "second.txt", key[0].read_text()):
        assert "Secret/classified" in contents(kbackup.open(tmp_path / "copy", identity=identity))
    assert kbackup.open(store, identity=key[0]).gaps == backup.gaps
    assert kbackup.verify(store, identity=key[0]).items[0].decoded


def test_age_and_zstd_open_a_chunk(store, key):
    imported(store, "one", make.secret("s"), encrypt_to=key[1])
    packed = subprocess.check_output(
        [common_tool("age"), "-d", "-i", key[0], next(Path(store).rglob("000001.jsonl.zst.age"))]
    )
    assert (
        json.loads(subprocess.check_output([common_tool("zstd"), "-dc"], input=packed))["kind"]
        == "Secret"
    )


def age_with_passphrase(passphrase, *arguments):
    """age takes a passphrase only from a terminal."""
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as keyboard, open(theirs, "rb") as terminal:
        keyboard.write(f"{passphrase}\n".encode())
        return subprocess.check_output(
            [common_tool("age"), *arguments], stdin=terminal, start_new_session=True, timeout=120
        )


def test_the_wrapped_key_has_a_fixed_work_factor_and_age_opens_it(store):
    imported(store, "one", make.secret("s"), passphrase="correct hörse")
    path = next(Path(store).rglob("key.age"))
    assert path.read_bytes().split(b"\n")[1].endswith(b" 18")
    identity = age_with_passphrase("correct hörse", "-d", path).decode()
    assert kbackup.open(store, identity=identity).get("secret/s")


def test_keys_that_earlier_versions_wrapped_still_open():
    assert passphrases.decrypt(pyrage.passphrase.encrypt(b"key", "hörse"), "hörse") == b"key"


def test_a_weak_wrapped_key_opens_and_any_change_to_it_is_refused(monkeypatch):
    monkeypatch.setattr(passphrases, "WORK_FACTOR", 2)
    wrapped = passphrases.encrypt(b"key", "horse")
    monkeypatch.undo()
    assert pyrage.passphrase.decrypt(wrapped, "horse") == b"key"
    assert passphrases.decrypt(wrapped, "horse") == b"key"
    for at in range(len(wrapped)):
        flipped = wrapped[:at] + bytes([wrapped[at] ^ 1]) + wrapped[at + 1 :]
        for changed in (flipped, wrapped[:at]):
            with pytest.raises((ValueError, passphrases.WrongPassphraseError)):
                passphrases.decrypt(changed, "horse")
    with pytest.raises(ValueError, match="work factor of 40 is over the limit"):
        passphrases.decrypt(wrapped.replace(b" 2\n", b" 40\n", 1), "horse")


def test_a_safety_backup_is_encrypted_too(source, ns, store, cli, monkeypatch, tmp_path):
    source.create(ns, make.secret("db"))
    monkeypatch.setenv("KBACKUP_PASSPHRASE", "correct horse")
    assert cli("backup", "one", "-n", ns, on=source).err == ""
    source.patch("Secret", ns, "db", {"data": {"password": make.b64("newer-password")}})
    report = cli(
        "restore",
        "one",
        "--existing",
        "update",
        "--safety-store",
        tmp_path / "safe",
        "-o",
        "json",
        on=source,
    ).json
    assert ns.encode() not in stored_text(tmp_path / "safe")
    assert kbackup.open(tmp_path / "safe", report["safety_backup"]).get("secret/db")["data"][
        "password"
    ] == make.b64("newer-password")
    monkeypatch.setenv("KBACKUP_PASSPHRASE", "wrong")
    assert "does not open" in cli("get", "one").err
    monkeypatch.delenv("KBACKUP_PASSPHRASE")
    assert "Set KBACKUP_PASSPHRASE" in cli("get", "one").err
    assert cli("backup", "--passphrase", on=source).status == 2
    assert kbackup.open(store, passphrase=lambda: "correct horse").get("secret/db")


def test_unencrypted_secrets_earn_one_warning(source, ns, cli):
    source.create(ns, make.secret("a"), make.secret("b"))
    assert cli("backup", "-n", ns, on=source).err.count("unencrypted") == 1
    assert cli("backup", "-n", ns, "--exclude-kind", "secrets", on=source).err == ""


def test_wrong_keys_are_explained_and_never_echoed(store, key, tmp_path):
    private = key[0].read_text().split()[-1]
    for recipient, message in (
        (private, "That is a private key"),
        ("age1typo", "not an age public key"),
        ("", "not an age"),
    ):
        with pytest.raises(kbackup.UsageError, match=message) as caught:
            imported(store, "one", make.secret("s"), encrypt_to=recipient)
        assert private not in str(caught.value)
    imported(store, "one", make.secret("s"), encrypt_to=kbackup.keygen(tmp_path / "other"))
    (tmp_path / "public").write_text(key[1])
    for identity, message in (
        (key[0], "not among them"),
        (tmp_path / "absent", "Cannot read"),
        (tmp_path / "public", "private key"),
        ("/dev/zero", "larger than the limit of 1 MiB"),
    ):
        with pytest.raises(kbackup.EncryptionError, match=message):
            kbackup.open(store, "one", identity=identity)


@pytest.mark.parametrize(
    ("module", "extra", "call"),
    [
        ("obstore.exceptions", "cloud", lambda _: kbackup.backups("gs://bucket")),
        ("pandas", "pandas", lambda store: kbackup.backups(store).to_dataframe()),
    ],
)
def test_a_missing_extra_names_the_install_command(store, monkeypatch, module, extra, call):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(kbackup.Error, match=rf"pip install 'kbackup-k8s\[{extra}\]'"):
        call(store)
