"""Manifests in archives and compressed files, and beside files that are something else."""

import bz2
import gzip
import io
import json
import lzma
import random
import tarfile

import pytest
import zstandard

import kbackup
from kbackup._importing import manifest_files
from kbackup._importing.packing import Expansion
from kbackup.stores import MemoryStore, open_store
from tests.support import make
from tests.support.archives import folder_of, tar_of, zip_of
from tests.support.checks import contents

A, B = (make.config_map(name, meta={"namespace": "shop"}) for name in "ab")
COMPRESSIONS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda content: lzma.compress(content, preset=0),
    "zst": zstandard.compress,
}
ARCHIVES = {
    "zip": zip_of,
    "tar": tar_of,
    **{f"tar.{name}": lambda f, c=c: c(tar_of(f)) for name, c in COMPRESSIONS.items()},
}


def load(content, **options):
    return kbackup.import_backup(io.BytesIO(content), MemoryStore(), **options)


@pytest.fixture
def small_allowance(monkeypatch):
    monkeypatch.setattr(manifest_files, "Expansion", lambda: Expansion(allowance=1 << 20))


@pytest.mark.parametrize("way", ARCHIVES)
def test_an_archive_is_read_as_its_folder_is(way, tmp_path):
    files = {
        "./resources/member/a.yaml": A,
        "resources/b.json.gz": gzip.compress(json.dumps(B).encode()),
        "README.md": "kind: words",
        "__MACOSX/._a.yaml": "\0",
        "cache.db": b"SQLite format 3\0",
    }
    (tmp_path / "packed").write_bytes(content := ARCHIVES[way](files))
    sources = io.BytesIO(content), tmp_path / "packed", folder_of(tmp_path / "in", files)
    for source in sources:
        backup = kbackup.import_backup(source, MemoryStore())
        assert list(backup.objects()) == [A, B]
        assert backup.warnings[0].startswith("Ignored 3 files without manifests: ")


@pytest.mark.parametrize("way", COMPRESSIONS)
def test_a_compressed_file_may_be_several_joined_but_not_cut(way):
    first, second = (COMPRESSIONS[way](json.dumps(each).encode()) for each in (A, B))
    assert list(load(first + second).objects()) == [A, B]
    with pytest.raises(kbackup.DamagedError, match="damaged or cut short"):
        load(first + second[:-6])


def test_an_archive_in_a_bucket():
    open_store("memory://archives").put("a.zip", zip_of({"a.json": A}))
    assert kbackup.import_backup("memory://archives/a.zip", MemoryStore()).object_count == 1


@pytest.mark.parametrize("way", ARCHIVES)
def test_no_damage_to_an_archive_is_a_crash(way):
    sound, rng = ARCHIVES[way]({"a.json": A, "b.json": B}), random.Random(way)
    used, refused = len(sound.rstrip(b"\0")), 0
    for _ in range(40):
        at = rng.randrange(used)
        try:
            load(sound[:at] + rng.choice([b"", rng.randbytes(2) + sound[at + 2 :]]))
        except (kbackup.DamagedError, kbackup.UsageError):
            refused += 1
    assert refused > 15


def test_a_tar_that_is_cut_between_two_manifests_is_refused():
    with pytest.raises(kbackup.DamagedError, match="lacks the end"):
        load(tar_of({"a.json": A, "b.json": B})[:1024])


@pytest.mark.usefixtures("small_allowance")
@pytest.mark.parametrize("way", [*COMPRESSIONS, "zip", "tar.zst", "nested", "many", "sparse"])
def test_nothing_expands_without_limit(way, tmp_path):
    blanks = b" " * (8 << 20)
    if way == "nested":
        content = zip_of({"a.yaml.gz": gzip.compress(blanks, 1)})
    elif way == "many":
        content = tar_of({f"{n}.yaml.bz2": bz2.compress(blanks[: 900 << 10]) for n in range(4)})
        content = bz2.compress(content)
    elif way == "sparse":
        member = tarfile.TarInfo("a.yaml")
        member.pax_headers = {"GNU.sparse.map": "0,0", "GNU.sparse.size": str(1 << 29)}
        content = member.tobuf(tarfile.PAX_FORMAT) + bytes(1024)
    else:
        content = (
            COMPRESSIONS[way](blanks) if way in COMPRESSIONS else ARCHIVES[way]({"a.yml": blanks})
        )
    (tmp_path / "bomb").write_bytes(content)
    for source in (io.BytesIO(content), tmp_path / "bomb"):
        with pytest.raises(kbackup.DamagedError, match="expands far beyond"):
            kbackup.import_backup(source, MemoryStore())


def test_compression_does_not_raise_the_limit_on_aliases():
    spec = f"[&a {'x' * 5000}, &b [{'*a,' * 100}], [{'*b,' * 100}]]"
    text = f"{json.dumps(A)[:-1]}, spec: {spec}}}\n#{' ' * (3 << 20)}"
    with pytest.raises(kbackup.UsageError, match="aliases expand beyond"):
        load(gzip.compress(text.encode()))


STRAYS = {
    "package.json": {"name": "shop", "version": "1.0.0"},
    "tsconfig.json": "{ // a comment\n, }}",
    "numbers.json": [1, {"kind": "odd"}],
    "lines.json": '{"level": "info"}\n{"level": "warn"}',
    "empty.yaml": "",
    "values-prod.yaml": "kind: Deployment\nreplicas: 3",
    "kubeconfig.yaml": {"apiVersion": "v1", "kind": "Config", "clusters": []},
    "kind.yaml": {"apiVersion": "kind.x-k8s.io/v1alpha4", "kind": "Cluster"},
    "chart/Chart.yaml": {"apiVersion": "v1", "name": "shop"},
}


def test_other_files_are_counted_and_named(tmp_path):
    folder = folder_of(tmp_path, {"chart/values.yaml": A} | STRAYS)
    backup = kbackup.import_backup(folder, MemoryStore())
    (warning,) = backup.warnings
    assert (contents(backup), backup.complete) == ({"ConfigMap/a"}, True)
    assert f"Ignored {len(STRAYS)} files" in warning
    assert all(name in warning for name in STRAYS)
    with pytest.raises(kbackup.UsageError, match="apiVersion is missing"):
        kbackup.import_backup(folder / "package.json", MemoryStore())


@pytest.mark.parametrize(
    "damaged",
    [
        json.dumps(B)[:30],
        json.dumps(B)[:-1].encode("utf-16"),
        {"apiVersion": "v1", "data": {}},
        {"apiVersion": "v1", "kind": "ConfigMap"},
        {"apiVersion": "a.io/v1", "kind": "Thing", "metadata": {"namespace": "a"}},
        {"metadata": {"name": "a"}, "spec": {}},
        [B, {"other": 1}],
    ],
    ids=range(7),
)
def test_a_damaged_manifest_among_others_is_refused(damaged):
    with pytest.raises(kbackup.UsageError, match=r"^b\.json in the stream, line \d"):
        load(zip_of({"a.json": A, "b.json": damaged}))


@pytest.mark.parametrize("way", ARCHIVES)
def test_joined_archives_are_refused(way):
    with pytest.raises(kbackup.DamagedError, match="several archives were joined"):
        load(ARCHIVES[way]({"a.json": A}) + ARCHIVES[way]({"b.json": B}))


def test_a_zeroed_header_is_not_the_end_of_a_tar():
    sound = tar_of({"a.json": A, "b.json": B})
    with pytest.raises(kbackup.DamagedError, match="data follows the end"):
        load(sound[:1024] + bytes(512) + sound[1536:])
    assert load(sound + bytes(5000)).object_count == 2


@pytest.mark.parametrize("way", COMPRESSIONS)
def test_a_later_stream_is_never_dropped(way):
    first, second = (COMPRESSIONS[way](json.dumps(each).encode()) for each in (A, B))
    for start in (b"?", b"\0"):
        with pytest.raises(kbackup.DamagedError, match="damaged or cut short"):
            load(first + start + second[1:])
    if way != "zst":  # It has no padding.
        assert list(load(first + bytes(8) + second + bytes(8)).objects()) == [A, B]


def test_an_error_in_json_is_called_so():
    for content in (json.dumps(A)[:40].encode(), zip_of({"a.json": "kind: ["})):
        with pytest.raises(kbackup.UsageError, match="not valid JSON"):
            load(content)
