import json
import random
import threading
from pathlib import Path

import pytest

import kbackup
from kbackup._archive import dumps
from tests.dumps.databases import DUMP, commands, contents
from tests.support import make
from tests.support.kube import eventually

ROWS = random.Random(1).randbytes(700_000)


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(dumps, "PART_BYTES", 200_000)


def parts_in(store):
    return sorted(Path(store).glob("data/*/*/dumps/*"))


def test_each_database_is_dumped_once(databases, dump, save, pods, ns, cli, store):
    databases.stateful_set(ROWS, b"second")
    databases.deployment(b"alike", b"alike", name="cache")
    k8up = {
        "k8up.io/backupcommand": """sh -c 'printf "%s" "a\\b" "$0"' "two words" """,
        "k8up.io/backupcommand-container": "tools",
    }
    containers = [{"name": name, "image": "app:1"} for name in ("first", "tools")]
    pod = make.pod("old", containers=containers)
    pod["metadata"]["annotations"] = k8up
    databases.kube.create(ns, pod, make.deployment("web", replicas=1), make.claim("uploads"))
    eventually(lambda: databases.kube.get("Pod", ns, "old")["status"]["phase"] == "Running")

    backup = dump("all")

    assert contents(backup) == {
        "cache": b"alike",
        "db-0": ROWS,
        "db-1": b"second",
        "old": b"a\\btwo words",
    }
    assert len(pods.ran) == 4
    assert ("old", "tools") in pods.ran
    assert not backup.point_in_time
    said = "\n".join(backup.warnings)
    assert f"cannot load the dump of {ns}/old" in said
    assert f"in no dump, and NOT saved: {ns}/uploads." in said
    assert "StatefulSet.apps/db" in cli("show", "all").out
    assert cli("show", "all", "-o", "json").json["dumps"][1]["size"] == len(ROWS)
    assert "4 dumps" in cli("list").out
    # An earlier release must refuse it, and not copy it without its dumps.
    assert json.loads(Path(store, "commits/all.json").read_text())["format"] == 4
    assert list(contents(dump(kinds="statefulsets"))) == ["db-0", "db-1"]
    of_pods = dump(selector="app=cache")
    assert list(contents(of_pods)) == ["cache"]
    assert "Deployment" in databases.clone(of_pods, dry_run=True).warnings[-1]
    assert save().series != backup.series


def test_a_dump_that_is_not_known_to_be_whole_is_a_gap(databases, dump, pods, ns, store):
    databases.kube.create(ns, make.secret("db", "hunter2-secret"))
    volumes = [{"name": "secret", "secret": {"secretName": "db"}}]
    for name, annotations in {
        "fails": commands("cat rows; echo denied to hunter2-secret >&2; exit 3"),
        "empty": commands("true"),
        "garbled": {DUMP: "pg_dump --password hunter2-secret"},
        "silent": commands("sleep 600"),
        "sound": commands("echo fine"),
    }.items():
        databases.deployment(ROWS, name=name, annotations=annotations, volumes=volumes)
    pods.runs = lambda pod: False
    for name, replicas in (("pending", 1), ("parked", 0)):
        manifest = make.deployment(name, replicas=replicas)
        manifest["spec"]["template"]["metadata"]["annotations"] = commands()
        databases.kube.create(ns, manifest)

    with pytest.raises(kbackup.PartialError) as caught:
        dump(timeout="2s")

    backup = caught.value.result
    reasons = {gap.workload.removeprefix("Deployment.apps/"): gap.reason for gap in backup.gaps}
    assert reasons.keys() == {"fails", "empty", "garbled", "silent", "pending"}
    assert "status 3; it printed: denied to" in reasons["fails"]
    assert "printed nothing" in reasons["empty"]
    assert "not a JSON array" in reasons["garbled"]
    assert "nothing for 2 s" in reasons["silent"]
    assert "hunter2" not in backup.model_dump_json()
    assert any("parked has no replicas" in each for each in backup.warnings)
    assert contents(backup) == {"sound": b"fine\n"}
    assert len(parts_in(store)) == 1
    databases.kube.patch("Secret", ns, "db", {"stringData": {"password": "rotated"}})
    (gap,) = dump(names="fails", allow_partial=True).gaps
    assert gap.reason.endswith("may hold an earlier value of the Secret db)")
    pods.fault = lambda request: "/secrets/" in request.path and request.refuse(403)
    (gap,) = dump(names="fails", allow_partial=True).gaps
    assert "it printed: (hidden, because" in gap.reason
    # A command that is given up must not go on holding the database's locks.
    eventually(lambda: all(each.poll() is not None for each in pods.processes))


def test_a_stream_that_is_cut_with_a_status_of_success_is_a_gap(databases, dump, pods):
    databases.deployment(ROWS)
    for size in (1000, len(ROWS), len(ROWS) + 34):
        pods.cut_output_after = size

        (gap,) = dump(allow_partial=True).gaps

        assert "the connection ended before the command did" in gap.reason


def test_an_interrupt_ends_the_command_and_stores_nothing(databases, dump, pods, store):
    databases.deployment(ROWS, annotations=commands("cat rows; sleep 600"))
    cancel = threading.Event()
    threading.Thread(target=lambda: (eventually(lambda: parts_in(store)), cancel.set())).start()

    with pytest.raises(kbackup.CancelledError):
        dump(cancel=cancel)

    assert eventually(lambda: pods.processes[0].poll()) == -9
    assert not parts_in(store)


def test_dumps_are_protected_and_kept_like_the_backup(databases, dump, store, tmp_path):
    databases.stateful_set(b"row " * 100_000)
    databases.deployment(b"cached", name="cache")
    identity = tmp_path / "key"
    kbackup.keygen(identity)
    dump("first", identity=identity, encrypt_to=kbackup.keygen(tmp_path / "other"))
    opened = {"identity": [identity, tmp_path / "other"]}
    wanted = contents(kbackup.open(store, "first", **opened))

    assert all(each.name.endswith(".zst.age") for each in parts_in(store))
    assert b"db-0" not in Path(store, "commits/first.json").read_bytes()
    assert kbackup.verify(store, "first", **opened).items[0].dumps == 2

    for number, more in enumerate(({}, {"passphrase": "new"}, {"selector": "app=cache"})):
        to = tmp_path / f"copy{number}"
        copy = kbackup.copy(kbackup.open(store, "first", **opened), to, **more)
        assert contents(copy) == ({"cache": b"cached"} if "selector" in more else wanted)

    part = parts_in(store)[-1]
    part.write_bytes(part.read_bytes()[:-1] + b"?")
    with pytest.raises(kbackup.DamagedError, match=f"{part.name} does not match its checksum"):
        kbackup.verify(store, "first", **opened)


@pytest.mark.extended
def test_a_sandbox_drill_fails_on_a_damaged_dump(databases, dump, store):
    databases.deployment(ROWS)
    backup = dump()
    file = parts_in(store)[-1]
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(kbackup.DamagedError):
        kbackup.drill(backup)
    assert [each.passed for each in backup.drills()] == [False]


def test_readable_dumps_go_to_a_remote_store_only_on_request(databases, dump, minio, pods):
    databases.deployment(b"rows")
    url = minio.url()

    with pytest.raises(kbackup.UsageError, match="would put dumps into"):
        dump(store=url, exclude_kinds="secrets")
    assert not pods.ran
    with pytest.raises(kbackup.UsageError, match="would put dumps into"):
        kbackup.copy(dump(exclude_kinds="secrets"), url)


@pytest.mark.parametrize("more", [{}, {"passphrase": "secret"}], ids=["plain", "encrypted"])
def test_a_dump_that_has_shrunk_is_not_trusted_blindly(databases, dump, pods, ns, store, more):
    databases.deployment(ROWS)
    dump("full", **more)
    databases.write(b"just the schema")

    emptied = dump("emptied", **more)

    assert any(f"700.0 kB down to 15 B in {ns}/dump/db" in each for each in emptied.warnings)
    with pytest.raises(kbackup.UsageError, match=r"'latest' is refused.*dump/db"):
        kbackup.plan(kbackup.open(store, **more), cluster=pods.cluster)
    own = {"own_series": True, "cluster": pods.cluster, "namespaces": ns, "dumps": True}
    pruning = kbackup.prune(store, keep_last=1, **own, **more)
    assert {each.name: each.action for each in pruning.items} == {"full": "keep", "emptied": "keep"}
    kbackup.delete(store, "full", **more)
    assert len(parts_in(store)) == 1


def test_a_dump_is_fetched_with_no_cluster(databases, dump, cli, ns, store, tmp_path):
    databases.stateful_set(ROWS)
    databases.deployment(
        b"sql", name="old", annotations=commands() | {"k8up.io/file-extension": ".sql"}
    )
    dump("monday")
    to = ["--to", tmp_path / "out"]

    assert "2 dumps" in cli("files", "monday").out
    assert cli("files", "monday", "dump/db-0", *to).status == 0
    assert cli("files", "monday", f"{ns}/old", *to).status == 0

    fetched = {each.name: each.read_bytes() for each in (tmp_path / "out").iterdir()}
    assert fetched == {"db-0.dump": ROWS, "old.sql": b"sql"}
    assert "never overwritten" in cli("files", "monday", "db-0", *to).err
    assert f"Its dumps are {ns}/dump/db-0" in cli("files", "monday", "dump/db", *to).err
    max(parts_in(store), key=lambda each: each.stat().st_size).unlink()
    assert "is missing" in cli("files", "monday", "db-0", "--to", tmp_path / "again").err
    assert not list((tmp_path / "again").iterdir())


def test_a_name_with_its_kind_is_refused_since_it_would_match_nothing(cli, source):
    assert "Write --kind sts --name db." in cli("backup", "--name", "sts/db", on=source).err
