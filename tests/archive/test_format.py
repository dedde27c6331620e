import hashlib
import json
import subprocess
from pathlib import Path

import pytest
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kbackup
from kbackup._archive import contents
from kbackup._archive.index import decode_index
from kbackup._archive.log.format import decode_changes
from kbackup._archive.records import Blob
from kbackup._kube.yaml.reading import read_documents
from tests.support import make
from tests.support.checks import actions, item
from tests.support.kube import common_tool
from tests.support.offline import imported, written


def reseal(store, name, change):
    """Edit a record as someone would who knows the format."""
    path = Path(store, "commits", f"{name}.json")
    envelope = json.loads(path.read_text())
    change(envelope["record"])
    payload = json.dumps(envelope["record"], separators=(",", ":"))
    envelope["sha256"] = hashlib.sha256(payload.encode()).hexdigest()
    path.write_text(json.dumps(envelope, separators=(",", ":")))


def swap_chunk(store, name, data):
    (chunk,) = Path(store, "data", name).glob("*/000001*")
    chunk.write_bytes(data)
    facts = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    reseal(store, name, lambda record: record["contents"]["chunks"][0].update(facts))


def test_a_reader_written_from_the_document(source, ns, save, store):
    created = source.create(ns, make.config_map("c"))
    save("one")
    record = json.loads(Path(store, "commits/one.json").read_text())["record"]
    folder = Path(store, "data/one", record["attempt"])

    def lines(blob):
        assert hashlib.sha256((folder / blob["name"]).read_bytes()).hexdigest() == blob["sha256"]
        text = subprocess.run(
            [common_tool("zstd"), "-dc", folder / blob["name"]], capture_output=True
        ).stdout
        return [json.loads(line) for line in text.splitlines()]

    _, *runs = lines(record["contents"]["index"])
    (run,) = [each for each in runs if each["type"] == "configmaps"]
    (chunk,) = [each for each in record["contents"]["chunks"] if each["name"] == run["chunk"]]
    assert lines(chunk)[run["line"] + [row[1] for row in run["objects"]].index("c")] == created


def test_newer_formats_are_refused_by_name_and_unknown_fields_ignored(store):
    written(store, "one")

    def extend(record):
        record["future"] = record["contents"]["future"] = record["contents"]["details"]["filters"][
            "future"
        ] = 1

    reseal(store, "one", extend)
    assert kbackup.verify(store, "one").ok
    path = Path(store, "commits/one.json")
    path.write_text(path.read_text().replace('"format":1', '"format":7'))
    for call in (kbackup.open, kbackup.delete):
        with pytest.raises(kbackup.Error, match="format version 7"):
            call(store, "one")


def test_verify_catches_any_changed_byte(store):
    written(store, "one")
    for path in (
        each for each in Path(store).rglob("*") if each.is_file() and each.name != "started"
    ):
        sound = path.read_bytes()
        step = 1 if path.suffix == ".json" else 50
        flipped = (
            sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :]
            for at in range(0, len(sound), step)
        )
        for changed in (*flipped, sound + b"\n", sound[:-1], b""):
            path.write_bytes(changed)
            assert not kbackup.verify(store, "one", allow_damaged=True).ok
        path.write_bytes(sound)
    assert kbackup.verify(store).ok


def test_one_damaged_backup_breaks_nothing_else(store, cli):
    written(store, "sound")
    written(store, "torn")
    Path(store, "commits/torn.json").write_text("{")
    assert {each["name"]: each["complete"] for each in cli("list", "-o", "json").json} == {
        "sound": True,
        "torn": False,
    }
    assert kbackup.open(store).name == "sound"
    ran = cli("verify", "--all")
    assert (ran.status, "torn" in ran.err, cli("verify", "latest").status) == (1, True, 0)
    assert cli("delete", "torn").status == cli("verify", "--all").status == 0


def test_a_restore_checks_everything_first_and_can_salvage(target, store, proxy, monkeypatch, ns):
    monkeypatch.setattr(contents, "CHUNK_BYTES", 1)
    backup = imported(
        store, "one", make.config_map("a"), make.deployment("z"), default_namespace=ns
    )
    assert len(list(backup.objects())) == 2
    next(Path(store).rglob("000002*")).write_bytes(b"rot")
    through = proxy(target)
    with pytest.raises(kbackup.DamagedError, match="salvage=True"):
        kbackup.restore(backup, cluster=through.cluster)
    assert through.writes == []
    report = kbackup.restore(backup, cluster=target.cluster, salvage=True, allow_partial=True)
    assert "ConfigMap/a" in actions(report, "create")
    assert "it is lost" in item(report, "Deployment", "z").reason


def bomb():
    packer = zstandard.ZstdCompressor().compressobj(size=1 << 28)
    return b"".join(packer.compress(bytes(1 << 24)) for _ in range(16)) + packer.flush()


def unsized():
    packer = zstandard.ZstdCompressor().compressobj()
    return packer.compress(b"{}\n") + packer.flush()


def nested(levels):
    return zstandard.compress(b'{"a":' * levels + b"1" + b"}" * levels + b"\n")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (bomb, "beyond the limit of 64 MiB"),
        (unsized, "beyond the limit"),
        (lambda: nested(300), "nested deeper"),
        (lambda: nested(100_000), "nested deeper"),
        (
            lambda: zstandard.compress(json.dumps(make.secret("other")).encode() + b"\n"),
            "is another one",
        ),
        (lambda: zstandard.compress(b""), "outside"),
    ],
)
def test_hostile_chunks_are_refused(store, data, message):
    written(store, "one")
    swap_chunk(store, "one", data())
    with pytest.raises(kbackup.DamagedError, match=message):
        list(kbackup.open(store, "one").objects())
    assert not kbackup.verify(store, allow_damaged=True).ok


@pytest.mark.parametrize(
    "change",
    [
        lambda record: record["contents"]["index"].update(name="../../../victim"),
        lambda record: record.update(attempt="../.."),
        lambda record: record.update(name="other"),
    ],
)
def test_a_record_cannot_lead_out_of_its_folder(store, change):
    written(store, "one")
    written(store, "other")
    reseal(store, "one", change)
    with pytest.raises(kbackup.DamagedError):
        kbackup.open(store, "one")
    kbackup.delete(store, "one")
    assert kbackup.verify(store, "other").ok


json_values = st.recursive(
    st.none()
    | st.integers(-1, 2)
    | st.sampled_from(["", "configmaps", "000001.jsonl.zst", "../x"]),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["name", "types", "details", "changes"]), inner)
    ),
    max_leaves=8,
)


@given(st.data(), json_values)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@pytest.mark.slow
def test_any_edit_of_a_record_is_read_or_refused(tmp_path_factory, data, value):
    store = tmp_path_factory.mktemp("edited")
    written(store, "one")

    def edit(holder):
        key = data.draw(
            st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder)))
        )
        if holder[key] and isinstance(holder[key], dict | list) and data.draw(st.booleans()):
            edit(holder[key])
        else:
            holder[key] = value

    reseal(store, "one", edit)
    assert len(kbackup.backups(store)) == 1
    try:
        assert len(list(kbackup.open(store, "one").objects())) == 1
    except kbackup.Error:
        assert not kbackup.verify(store, allow_damaged=True).ok


@given(
    st.binary()
    | st.lists(json_values, max_size=3).map(
        lambda lines: "".join(json.dumps(each) + "\n" for each in lines).encode()
    )
)
def test_any_index_or_segment_is_refused_cleanly(data):
    blob = Blob(name="started", size=0, sha256="")
    for read in (decode_index, lambda data: decode_changes(data, blob)):
        try:
            assert isinstance(read(data), tuple | list)
        except kbackup.DamagedError as error:
            assert "malformed" in str(error)  # noqa: PT017


@given(st.binary(max_size=30) | st.text("ab1:-[]{}&*!<|>'\"#%\n ,?", max_size=30).map(str.encode))
def test_any_file_is_read_or_refused_by_name(content):
    try:
        json.dumps(read_documents(content, "some.yaml"), allow_nan=False)
    except kbackup.UsageError as error:
        assert str(error).startswith("some.yaml")  # noqa: PT017
