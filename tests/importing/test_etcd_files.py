"""Reading the keys out of what a real etcd wrote. No API server is needed for that."""

import contextlib
import gzip
import io
import json
import os
import random
import re
import shutil
import sqlite3
import struct
import tarfile
import tracemalloc
import zipfile
from types import SimpleNamespace

import pytest

import kbackup
from kbackup._base.threads import in_background
from kbackup._importing.etcd import origin
from kbackup._importing.etcd.database import unpacking
from kbackup._importing.etcd.database.recognising import first_bytes
from kbackup._importing.etcd.definitions import SnapshotCrds
from kbackup._importing.etcd.encryption import EncryptionKeys
from kbackup._importing.etcd.fidelity import lacks_fields
from kbackup._importing.etcd.ledger import Ledger
from kbackup._importing.etcd.revisions import with_revision
from kbackup._importing.etcd.snapshot import Snapshot
from kbackup._importing.recognising import recognised
from kbackup._model.filters import Filters
from kbackup._model.progress import Meter
from kbackup.sandbox._binaries import version_from
from kbackup.sandbox._processes import free_ports
from tests.support import make
from tests.support.databases import LoneEtcd, add_row, contents_of, field, kine, opened, stored
from tests.support.kube import eventually

SYSTEM = b"/registry/namespaces/kube-system", stored("v1", "Namespace", "", "kube-system")
CRDS = b"/registry/apiextensions.k8s.io/customresourcedefinitions/"


def config_map(number, size=300):
    data = field(2, field(1, "key") + field(2, "x" * size))
    return b"/registry/configmaps/a/c%d" % number, stored(
        "v1", "ConfigMap", "a", f"c{number}", data
    )


def update(etcd, key, value, revision):
    """Write as the API server does: only if the key is still at that revision."""
    compare = [{"key": key, "target": "MOD", "mod_revision": revision}]
    step = {"request_put": {"key": key, "value": value}} if value else None
    step = step or {"request_delete_range": {"key": key}}
    etcd.call("kv/txn", compare=compare, success=[step], failure=[{"request_range": {"key": key}}])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A snapshot, and a data folder whose log has writes that its database lacks."""
    folder = tmp_path_factory.mktemp("etcd")
    with contextlib.closing(LoneEtcd()) as etcd:
        etcd.put(*SYSTEM)
        etcd.put(CRDS + b"things.a.io", json.dumps(make.definition("Thing", "a.io")).encode())
        thing = make.any("a.io/v1", "Thing", "t", meta={"namespace": "a"})
        etcd.put(b"/registry/a.io/things/a/t", json.dumps(thing).encode())
        revisions = [etcd.put(*config_map(number)) for number in range(40)]
        etcd.put(*config_map(0, 20_000))
        etcd.call("kv/deleterange", key=config_map(1)[0])
        etcd.call("kv/compaction", revision=etcd.put(b"empty", b""), physical=True)
        etcd.put(*config_map(2, 10))
        etcd.call("kv/deleterange", key=config_map(3)[0])
        etcd.call("lease/grant", ID=7, TTL=600)
        etcd.put(b"/registry/masterleases/a", b"leased", lease=7)
        snapshot, before = etcd.save(folder / "snapshot.db"), etcd.contents()
        etcd.copy_database(folder / "data")

        update(etcd, *config_map(4, 10), revisions[4])
        update(etcd, *config_map(5, 10), revisions[4])  # A conflict.
        update(etcd, config_map(6)[0], None, revisions[6])
        update(etcd, *config_map(99), 0)
        update(etcd, *config_map(99, 10), 0)  # It exists by now.
        etcd.call("lease/revoke", ID=7)
        etcd.call("kv/deleterange", key=config_map(30)[0], range_end=config_map(35)[0])
        etcd.put(b"last", b"write")
        after = etcd.contents()
        etcd.copy_log(folder / "data")
    return SimpleNamespace(snapshot=snapshot, data=folder / "data", before=before, after=after)


@pytest.fixture
def k3s(saved, tmp_path):
    """The folder of a k3s that is running, so that its last writes are in the -wal file."""
    (tmp_path / "server/db").mkdir(parents=True)
    with contextlib.closing(kine(tmp_path / "server/db/state.db")) as database:
        for key, (revision, value) in saved.before[1].items():
            add_row(database, key, value, revision)
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        add_row(database, *config_map(4, 10), 100)
        add_row(database, *config_map(5), 101, deleted=1)
        add_row(database, b"gap-102", None, 102, deleted=1)
        yield tmp_path / "server"


def packed(source, way, tmp_path):
    target = tmp_path / "packed"  # With no ending that could tell what it is.
    if way == "gzip":
        target.write_bytes(gzip.compress(source.read_bytes()))
        return target
    made = shutil.make_archive(tmp_path / "archive", way, source.parent, source.name)
    return target.with_name(os.path.basename(made)).rename(target)


def read(source):
    with recognised(source) as found:
        assert found.is_database
        return contents_of(found.source)


def warnings_of(source):
    with opened(source) as (database, _):
        return " ".join(database.warnings)


def state_of(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_snapshot_has_the_keys_that_etcd_had(saved):
    assert read(saved.snapshot) == saved.before
    assert not warnings_of(saved.snapshot)


@pytest.mark.parametrize("way", ["gzip", "zip", "tar", "gztar", "xztar"])
def test_a_packed_snapshot_is_recognised_as_a_file_and_as_a_stream(saved, way, tmp_path):
    path = packed(saved.snapshot, way, tmp_path)
    assert read(path) == read(io.BytesIO(path.read_bytes())) == saved.before


def test_a_data_folder_has_the_writes_that_are_only_in_its_log(saved):
    assert saved.after != saved.before
    untouched = state_of(saved.data)
    for source in (saved.data, saved.data / "member", saved.data / "member/snap/db"):
        assert read(source) == saved.after
    assert "Taken from etcd's log, as its database lacked them: 6 writes" in warnings_of(saved.data)
    assert state_of(saved.data) == untouched


@pytest.mark.parametrize("way", ["zip", "tar", "gztar"])
def test_a_packed_data_folder_has_them_too(saved, way, tmp_path):
    assert read(packed(saved.data, way, tmp_path)) == saved.after


def test_a_database_without_its_log_says_what_it_may_lack(saved, tmp_path):
    alone = shutil.copy(saved.data / "member/snap/db", tmp_path / "db")
    assert read(alone) == saved.before
    assert "last writes may be only in its log" in warnings_of(alone)


def test_a_write_that_a_crash_tore_is_left_out_and_a_damaged_one_is_refused(saved, tmp_path):
    data = shutil.copytree(saved.data, tmp_path / "data")
    (log,) = data.glob("member/wal/*")
    content = log.read_bytes()
    log.write_bytes(content[: content.rindex(b"write")])
    assert read(data)[1].keys() == saved.after[1].keys() - {b"last"}
    log.write_bytes(content.replace(b"a/c99", b"a/c98"))
    with pytest.raises(kbackup.DamagedError, match=r"does not match its checksum.*member/snap/db"):
        read(data)


def test_a_log_that_ends_before_its_database_is_reported(saved, tmp_path):
    data = shutil.copytree(saved.data, tmp_path / "data")
    os.truncate(next(data.glob("member/wal/*")), 4000)
    assert read(data) == saved.before
    assert "log ends before its database" in warnings_of(data)


def test_a_write_that_no_quorum_took_is_left_out(tmp_path):
    with contextlib.closing(LoneEtcd("--election-timeout=2000")) as etcd:
        etcd.put(b"a", b"committed")
        before = etcd.contents()
        etcd.call("cluster/member/add", peerURLs=[f"http://127.0.0.1:{free_ports(1)[0]}"])
        in_background(lambda: etcd.put(b"a", b"never answered"))
        (log,) = etcd.data.glob("member/wal/*.wal")
        eventually(lambda: b"never answered" in first_bytes(log))
        etcd.copy_database(tmp_path)
        etcd.copy_log(tmp_path)
    assert read(tmp_path) == before
    assert "the last 1 entry of etcd's log" in warnings_of(tmp_path)


def test_k3s_has_the_writes_of_its_wal_file_and_is_not_changed(saved, k3s, tmp_path):
    expected = saved.before[1] | {config_map(4)[0]: (100, config_map(4, 10)[1])}
    del expected[config_map(5)[0]]
    untouched = state_of(k3s)
    for source in (k3s, k3s / "db", k3s / "db/state.db", packed(k3s, "gztar", tmp_path)):
        assert read(source) == (102, expected)
        assert not warnings_of(source)
    assert state_of(k3s) == untouched
    alone = shutil.copy(k3s / "db/state.db", tmp_path / "alone")
    assert read(alone)[1] == saved.before[1]
    assert "without its -wal file" in warnings_of(alone)


def test_a_file_that_changes_meanwhile_is_refused(saved, tmp_path):
    path = shutil.copy(saved.snapshot, tmp_path / "db")
    with pytest.raises(kbackup.UsageError, match="changed while it was read"), opened(path):
        os.utime(path, (0, 0))


def database_with(tmp_path, *rows):
    with contextlib.closing(kine(tmp_path / "state.db")) as database:
        for row in rows:
            add_row(database, *row)
    return tmp_path / "state.db"


def zipped(**files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def other_sqlite(statement):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute(statement)
        return database.serialize()


ENDLESS = "WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n) SELECT id"
BAD_FILES = {
    "cut short, with": lambda sound: sound[: len(sound) // 2],
    "cut short, or has something appended": lambda sound: sound[:-5],
    "does not match its own checksum": lambda sound: sound.replace(b"xxx", b"xyx", 1),
    "neither of its two meta pages": lambda sound: sound[:24] + bytes(70_000) + sound[70_024:],
    "damaged or cut short: Compressed file ended": lambda sound: gzip.compress(sound)[:-200],
    "damaged or cut short: File is not a zip": lambda sound: zipped(a=sound)[:-200],
    "holds several databases: a, b": lambda sound: zipped(a=sound, b=sound),
    "holds no database of etcd or k3s": lambda _: zipped(**{"member/snap/db": "text"}),
    "bbolt database, but not etcd's": lambda sound: sound[:-32].replace(b"meta", b"mete"),
    "holds no Kubernetes cluster": lambda sound: re.sub(b"kube|k8s.|Vers", b"else", sound[:-32]),
    "not k3s's: it has no kine table": lambda _: other_sqlite("CREATE TABLE notes (text)"),
    "no kine table": lambda _: other_sqlite(
        f"CREATE VIEW kine AS {ENDLESS}, 'a' name, 0 deleted, '' value FROM n"
    ),
    "SQLite cannot read it": lambda _: other_sqlite("CREATE TABLE kine (id)")[:200],
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_and_stores_nothing(saved, cause, tmp_path):
    (tmp_path / "bad").write_bytes(BAD_FILES[cause](saved.snapshot.read_bytes()))
    with pytest.raises(kbackup.Error, match=cause):
        kbackup.import_backup(tmp_path / "bad", tmp_path / "store")
    assert not any(state_of(tmp_path / "store").values())


def test_a_tar_that_is_cut_between_its_files_is_refused(saved, tmp_path):
    path = packed(saved.data, "tar", tmp_path)
    with tarfile.open(path) as archive:
        log = next(member for member in archive if member.name.endswith(".wal"))
    os.truncate(path, log.offset)
    with pytest.raises(kbackup.DamagedError, match="lacks the end of a tar archive"):
        read(path)


def test_an_archive_may_not_expand_without_limit(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "_EXPANSION_ALLOWANCE", 0)
    bomb = gzip.compress(saved.snapshot.read_bytes()[:8192] + bytes(20 << 20))
    with pytest.raises(kbackup.DamagedError, match="expands far beyond"):
        read(io.BytesIO(bomb))


@contextlib.contextmanager
def sorted_snapshot(source, prefix=None):
    with opened(source) as (database, folder), contextlib.closing(Ledger(folder)) as ledger:
        snapshot = Snapshot(database, ledger, EncryptionKeys(), prefix)
        snapshot.sort_keys(Filters(), Meter(None, "import"))
        yield snapshot


def mutated(content, rng):
    data = bytearray(content)
    used = [at for at in range(0, len(data), 16) if any(data[at : at + 16])]
    for _ in range(rng.choice((1, 1, 2, 8))):
        at = rng.choice(used) + rng.randrange(16)
        way = rng.randrange(10)
        if way < 4:  # The start of a page has its structure.
            at = at // 4096 * 4096 + rng.randrange(0, 96, 2)
        if way == 9:
            del data[at:]
        elif way % 2:
            data[at : at + 1] = bytes([rng.randrange(256)])
        else:
            number = rng.choice((0, 1, 2, rng.randrange(40), 0xFFFF, 1 << 31, 0xFFFFFFFF))
            data[at : at + 4] = struct.pack("<I", number)
    return data


@pytest.mark.parametrize("kind", ["db", "log", "sqlite", "zip", "tar", "gztar"])
@pytest.mark.slow_after_first
def test_no_damage_makes_the_reader_crash_hang_or_grow(saved, k3s, kind, tmp_path):
    """Set FUZZ_ROUNDS for a longer run."""
    data = shutil.copytree(saved.data, tmp_path / "data")
    source = target = {
        "db": lambda: data / "member/snap/db",
        "log": lambda: next(data.glob("member/wal/*")),
        "sqlite": lambda: shutil.copy(k3s / "db/state.db", tmp_path / "alone"),
    }.get(kind, lambda: packed(data, kind, tmp_path))()
    source = data if kind == "log" else source
    sound, rng, outcomes = target.read_bytes(), random.Random(kind), set()
    for round in range(int(os.environ.get("FUZZ_ROUNDS", 120 if kind == "db" else 50))):
        target.write_bytes(mutated(sound, rng))
        if round % 4 == 0:  # Tracing is slow.
            tracemalloc.start()
        try:
            with recognised(source), sorted_snapshot(source) as snapshot:
                list(SnapshotCrds(snapshot).without_webhooks())
                origin.release_of(snapshot), origin.identity_of(snapshot), origin.time_of(snapshot)
                assert sum(snapshot.ledger.totals().values()) == len(snapshot.keys)
            outcomes.add("read")
        except (kbackup.DamagedError, kbackup.UsageError) as error:
            outcomes.add(str(error))
        finally:
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        assert peak < 40 << 20
    assert len(outcomes) > 2


def test_the_prefix_is_found_and_one_of_several_is_chosen(tmp_path):
    decoy = b"/registry/configmaps/namespaces/kube-system"
    path = database_with(
        tmp_path,
        SYSTEM,
        (decoy, stored("v1", "ConfigMap", "namespaces", "kube-system")),
        (b"/tenants/a/namespaces/kube-system", SYSTEM[1]),
    )
    with pytest.raises(kbackup.UsageError, match=r"key_prefix=: /registry, /tenants/a\.$"):
        kbackup.import_backup(path, tmp_path / "store")
    with pytest.raises(kbackup.UsageError, match="no cluster under '/b'"):
        kbackup.import_backup(path, tmp_path / "store", key_prefix="/b")
    with sorted_snapshot(path, "tenants/a/") as snapshot:
        assert snapshot.ledger.totals() == {
            ("waiting", ""): 1,
            ("left out", "another cluster's"): 2,
        }


def test_a_cluster_without_kube_system_is_found_by_its_other_objects(tmp_path):
    service = b"/b/services/specs/a/web", stored("v1", "Service", "a", "web")
    definition = json.dumps(make.definition("Thing", "a.io")).encode()
    crd = CRDS.replace(b"registry", b"c") + b"things.a.io", definition
    secret = b"/d/secrets/a/db", b"k8s:enc:aescbc:v1:one:..."
    path = database_with(tmp_path, config_map(1), service, crd, secret)
    with pytest.raises(kbackup.UsageError, match=r"key_prefix=: /b, /c, /registry\.$"):
        kbackup.import_backup(path, tmp_path / "store")
    for prefix, fate in (("/b", "waiting"), ("/c", "waiting"), ("/d", "gap")):
        with sorted_snapshot(path, prefix) as snapshot:
            assert snapshot.ledger.totals()[fate, ""] == 1
            assert "no kube-system" in snapshot.warnings[-1]


@pytest.mark.extended
def test_a_snapshot_without_any_namespace_is_imported(tmp_path):
    other = b"/registry/configmaps/b/c", stored("v1", "ConfigMap", "b", "c")
    path = database_with(tmp_path, config_map(1), other)
    backup = kbackup.import_backup(path, tmp_path / "store", namespaces="a")
    assert ([each["metadata"]["name"] for each in backup.objects()], backup.complete) == (
        ["c1"],
        True,
    )


@pytest.mark.parametrize(
    ("kubelet", "image", "release", "server"),
    [
        ("", "", "v1.28", "1.29.4"),
        ("v1.25.1", "", "v1.28", "1.29.4"),
        ("v1.26.9+k3s1", "", "v1.26.9+k3s1", "1.29.4"),
        ("v1.30.1", "example.com/kube-apiserver:v1.31.2", "v1.31.2", "1.31.4"),
        ("v1.40.0", "", "v1.40.0", "1.34.3"),
    ],
)
def test_the_release_is_told_and_no_older_server_is_chosen(
    tmp_path, kubelet, image, release, server
):
    sign = b"/registry/apiregistration.k8s.io/apiservices/v1beta3.flowcontrol.apiserver.k8s.io"
    node = stored("v1", "Node", "", "n", field(3, field(7, field(7, kubelet))))
    pod = stored("v1", "Pod", "kube-system", "p", field(2, field(2, field(2, image))))
    rows = (b"/registry/minions/n", node), (b"/registry/pods/kube-system/kube-apiserver-n", pod)
    with sorted_snapshot(database_with(tmp_path, SYSTEM, (sign, b"{}"), *rows)) as snapshot:
        assert origin.release_of(snapshot) == release
    assert version_from(release) == server


def test_only_a_field_that_was_set_counts_as_lost():
    item = field(1, "name") + field(2, 5)
    assert lacks_fields(field(2, item + field(9, "new")), field(2, item))
    assert lacks_fields(field(2, item) + field(2, field(1, "b")), field(2, item))
    assert not lacks_fields(field(2, item + field(9, "") + field(8, field(1, 0))), field(2, item))
    assert not lacks_fields(field(2, item), field(2, item + field(9, "a default")))
    assert not lacks_fields(field(2, item), field(2, field(1, "added")) + field(2, item))


def test_only_the_objects_own_revision_is_replaced():
    body = b'{"a":{"resourceVersion":"2"},"metadata":{"resourceVersion":"%s"},"z":{"resourceVersion":"2"}}'  # noqa: E501
    assert with_revision(body % b"2", 77) == body % b"77"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("kind: Secret", "is not an EncryptionConfiguration"),
        (
            "{kind: EncryptionConfiguration, resources: [{providers: [{aescbc: "
            "{keys: [{name: a, secret: hunter22}]}}]}]}",
            r"^The aescbc key 'a' in \S+ is not the base64 of 16 or 24 or 32 bytes.$",
        ),
    ],
)
def test_a_bad_encryption_config_is_refused(saved, tmp_path, content, cause):
    (tmp_path / "config").write_text(content)
    with pytest.raises(kbackup.Error, match=cause):
        kbackup.import_backup(saved.snapshot, tmp_path / "s", encryption_config=tmp_path / "config")


def test_options_that_do_not_fit_the_source_are_refused(saved, tmp_path, cli):
    (tmp_path / "a.json").write_text(json.dumps(make.config_map("a")))
    for flag in ("--key-prefix", "--encryption-config"):
        ran = cli("import", tmp_path / "a.json", flag, "x")
        assert (ran.status, "is for etcd snapshots" in ran.err) == (2, True)
    assert "No such file" in cli("import", tmp_path / "absent.db", "-k", "cm").err
    ran = cli("import", saved.snapshot, "--default-namespace", "a")
    assert (ran.status, "is for manifests" in ran.err) == (2, True)
    assert cli("import", tmp_path / "a.json", "placed", "-n", "shop").status == 0
    assert cli("get", "placed", "-o", "json").json["items"][0]["metadata"]["namespace"] == "shop"
