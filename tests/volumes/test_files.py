"""Listing and fetching a claim's saved files, with the real script and restic."""

import contextlib
import json
import os
import resource
import shutil
import stat
import threading

import pytest

import kbackup
from kbackup._archive.records import Record
from kbackup._files import fetching
from kbackup.stores import open_store
from tests.support.offline import written
from tests.support.signing import Keys, forge
from tests.support.versioned import LockedBucket
from tests.support.volumes import Folders

pytestmark = pytest.mark.extended

STRAY, TWIN = os.fsdecode(b"odd/caf\xe9"), os.fsdecode(b"odd/caf\xe8")
FILES = {
    "big": os.urandom(3_000_000),
    "odd/a*": b"star",
    "odd/ab": b"no star",
    "odd/[x] \x1b[31m\nline": b"escape",
    TWIN: b"grave",
    STRAY: b"acute",
    "odd/deep/er/nothing": b"",
    "odd/sparse": bytes(3 << 20),
}


@pytest.fixture(scope="module")
def saved(source, minio, tmp_path_factory):
    """A signed and encrypted backup in a bucket, with its keys, and its copy in a folder."""
    root, bucket = tmp_path_factory.mktemp("files"), LockedBucket(minio)
    keys, ns = Keys(root / "keys"), source.new_namespace("one-file-back")
    with pytest.MonkeyPatch.context() as patch, Folders(source, root).running() as folders:
        patch.setenv("KBACKUP_VOLUME_PASSWORD", "correct horse")
        folders.claim(ns, "data")
        data = folders.folder(ns, "data")
        for path, content in (FILES | {"left.tmp": b"out"}).items():
            (data / path).parent.mkdir(parents=True, exist_ok=True)
            (data / path).write_bytes(content)
        (data / "odd/ab").chmod(0o6755)
        os.utime(data / "odd/ab", (1e9, 1e9))
        (data / "odd/empty").mkdir()
        (data / "odd/link").symlink_to("../big")
        os.mkfifo(data / "odd/pipe")
        given = {"volume_data": "files", "exclude_paths": "*.tmp", "writer_key": keys.prod}
        kbackup.backup(bucket.plain, "one", cluster=source.cluster, namespaces=ns, **given)
        kbackup.copy(kbackup.open(bucket.plain, "one", identity=keys.identity), root / "copy")
    return bucket, keys, root / "copy"


@pytest.fixture(autouse=True)
def _identity_alone(saved, _password, monkeypatch):
    monkeypatch.delenv("KBACKUP_VOLUME_PASSWORD")
    monkeypatch.setenv("KBACKUP_IDENTITY", str(saved[1].identity))


@pytest.fixture
def store(saved, tmp_path):
    return str(shutil.copytree(saved[2], tmp_path / "store"))


@pytest.fixture
def backup(store):
    return kbackup.open(store, "one")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def saved_as(monkeypatch, *changes):
    """Make the backup list its one volume once for each of these changes."""
    listed = Record.saved_volumes

    def changed(*arguments):
        return tuple(listed(*arguments)[0].model_copy(update=each) for each in changes)

    monkeypatch.setattr(Record, "saved_volumes", changed)


def test_a_listing_has_one_folder_with_totals_and_exact_names(backup, cli):
    assert "one-file-back  data   files" in cli("files", "one").out
    root = json.loads(cli("files", "one", "data", "-o", "json").out)
    in_odd = sum(map(len, FILES.values())) - 3_000_000
    assert [(e["path"], e["type"], e["files"], e["size"]) for e in root["items"]] == [
        ("big", "file", 1, 3_000_000),
        ("odd", "folder", 7, in_odd),
    ]
    assert root["warnings"] == ["The backup left out *.tmp on request."]

    odd = kbackup.files(backup, "one-file-back/data", "/odd/", recursive=True)
    assert {e.path for e in odd if e.type == "file"} == FILES.keys() - {"big"}
    assert {e.path: e.files for e in odd if e.type == "folder"} == {
        "odd/deep": 1,
        "odd/deep/er": 1,
        "odd/empty": 0,
    }
    for text in (str(odd), odd._repr_html_(), "".join(odd.to_dataframe().path)):
        assert r"odd/caf\xe9" in text
    assert r"odd/caf\\xe9" in odd.model_dump_json()
    assert r"odd/[x] \x1b[31m\nline" in str(odd)


def test_a_whole_claim_arrives_private_and_without_devices_or_setuid(backup, out):
    result = kbackup.files(backup, "data", to=out)
    root = out / "data"
    assert (result.fetched, result.files, os.listdir(out)) == (str(root), len(FILES), ["data"])
    made = {str(p.relative_to(root)): p for p in root.rglob("*") if not p.is_symlink()}
    assert {name: p.read_bytes() for name, p in made.items() if not p.is_dir()} == FILES
    assert {stat.S_IMODE(p.stat().st_mode) for p in (out, root, *made.values())} == {0o600, 0o700}
    assert (made["odd/ab"].stat().st_mtime, os.access(made["odd/ab"], os.X_OK)) == (1e9, True)
    assert made["odd/sparse"].stat().st_blocks < 100
    assert (os.readlink(root / "odd/link"), made["odd/empty"].is_dir()) == ("../big", True)
    assert "Left out 1 device, pipe or socket: odd/pipe." in result.warnings


def test_a_path_is_literal_and_nothing_local_is_replaced(backup, out, cli, tmp_path):
    for path in ("odd/a*", STRAY):
        assert cli("files", "one", "data", path, "--to", out).status == 0
    fetched = {"a*": b"star", os.path.basename(STRAY): b"acute"}
    assert {p.name: p.read_bytes() for p in out.iterdir()} == fetched
    ran = cli("files", "one", "data", "odd/a?", "--to", out)
    assert (ran.status, "no saved file or folder 'odd/a?'" in ran.err) == (1, True)
    assert "left out *.tmp" in ran.err

    (out / "big").symlink_to(tmp_path / "elsewhere")
    for path in ("odd/a*", "big"):
        with pytest.raises(kbackup.ExistsError, match="never overwritten"):
            kbackup.files(backup, "data", path, to=out)
    assert not (tmp_path / "elsewhere").exists()

    def take_the_name(event):
        if event.stage == "fetch":
            (out / "ab").write_bytes(b"mine")

    with pytest.raises(kbackup.ExistsError):
        kbackup.files(backup, "data", "odd/ab", to=out, progress=take_the_name)
    assert ((out / "ab").read_bytes(), len(os.listdir(out))) == (b"mine", 4)
    for path, to in (("../x", out), ("big", ""), ("big", out / "ab"), ("odd/link", out)):
        with pytest.raises(kbackup.UsageError):
            kbackup.files(backup, "data", path, to=to)


@contextlib.contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_fetch_that_fails_leaves_nothing(backup, out, store, monkeypatch):
    cancel = threading.Event()

    def stop(event):
        if event.stage == "fetch" and event.done:
            cancel.set()

    with pytest.raises(kbackup.CancelledError):
        kbackup.files(backup, "data", to=out, progress=stop, cancel=cancel)

    def run_out_of_room(event):
        if event.detail:
            stack.enter_context(files_of_at_most(2_000_000))

    with pytest.raises(kbackup.Error, match="File too large"), contextlib.ExitStack() as stack:
        kbackup.files(backup, "data", "big", to=out, progress=run_out_of_room)

    members = fetching._members
    with monkeypatch.context() as patch:
        patch.setattr(fetching, "_members", lambda tar: (m for m in members(tar) if m[0].size != 4))
        with pytest.raises(kbackup.DamagedError, match="not what the backup lists"):
            kbackup.files(backup, "data", "odd", to=out)

    pack = max(open_store(store).list("volumes/"), key=lambda each: each.size)
    os.chmod(f"{store}/{pack.key}", 0o600)
    with open(f"{store}/{pack.key}", "r+b") as file:
        file.seek(pack.size // 2)
        file.write(b"damage")
    with pytest.raises(kbackup.StoreError, match="restic dump failed"):
        kbackup.files(backup, "data", to=out)
    assert os.listdir(out) == []


@pytest.mark.slow
def test_reading_rights_are_enough_and_an_earlier_bucket_can_be_read(saved, out, monkeypatch):
    bucket, view = saved[0], saved[0].view()
    with monkeypatch.context() as patch:
        bucket.deny(patch, "s3:PutObject", "s3:DeleteObject")
        kbackup.files(kbackup.open(bucket.plain, "one"), "data", "big", to=out / "now")
    bucket.hide(*bucket.listed("volumes/"))
    with pytest.raises(kbackup.DamagedError, match="are gone"):
        kbackup.files(kbackup.open(bucket.plain, "one"), "data")
    kbackup.files(kbackup.open(view, "one"), "data", "big", to=out / "then")
    assert {(out / when / "big").read_bytes() for when in ("now", "then")} == {FILES["big"]}


def test_what_is_not_signed_is_refused(store, out, cli, monkeypatch):
    with monkeypatch.context() as patch:
        saved_as(patch, {"tree": "0" * 64})
        with pytest.raises(kbackup.SignatureError, match="not those that were signed"):
            kbackup.files(kbackup.open(store, "one"), "data", to=out)
    forge(store, "one")
    ran = cli("files", "one", "data", "--to", out)
    assert (ran.status, "is not trusted" in ran.err, out.exists()) == (1, True, False)
    assert cli("files", "one", "--allow-unsigned").status == 0


def test_a_claim_without_all_its_files_says_so(store, cli, monkeypatch):
    others = {"namespace": "other"}, {"claim": "disk", "method": "snapshots"}
    saved_as(monkeypatch, {"complete": False}, *others)
    for claim, status, text in (
        ("data", 2, "one of one-file-back/data, other/data"),
        ("dat", 1, "are one-file-back/data, one-file-back/disk, other/data"),
        ("disk", 1, "saved as a snapshot"),
        ("one-file-back/data", 3, "could not be read"),
    ):
        ran = cli("files", "one", claim)
        assert (ran.status, text in ran.err) == (status, True), ran.err
    assert kbackup.files(kbackup.open(store, "one"), "one-file-back/data", "big").complete


def test_a_gap_and_a_backup_without_data_are_named(tmp_path, monkeypatch):
    monkeypatch.delenv("KBACKUP_IDENTITY")
    reason = "the data of db: its mover failed"
    gap = kbackup.Gap(group="", resource="persistentvolumeclaims", namespace="a", reason=reason)
    lacking = written(tmp_path, "lacking", gaps=[gap])
    with pytest.raises(kbackup.NotFoundError, match="its mover failed"):
        kbackup.files(lacking, "db")
    assert kbackup.files(lacking, allow_partial=True).gaps == (gap,)
    with pytest.raises(kbackup.NotFoundError, match="has no volume data"):
        kbackup.files(written(tmp_path, "objects"))
