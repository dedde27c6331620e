"""The records of drills, and what `show`, `status`, `prune` and `drill --all` make of them."""

import hashlib
import os
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import kbackup
from kbackup._archive.drills import DrillRecord, put_drill
from kbackup._archive.envelope import seal, unseal
from kbackup._archive.keys.writer_keys import WriterKey
from kbackup._base.times import now
from kbackup._drill.trial import Trial
from kbackup.stores import FileStore
from tests.support import make
from tests.support.drills import drilled, reading
from tests.support.offline import GAP, written
from tests.support.stores import Spied
from tests.support.versioned import LockedBucket


def row(store, limit="7d", **arguments):
    (found,) = kbackup.status(store, max_drill_age=limit, **arguments)
    return found


def records(store):
    return sorted(Path(store).glob("drills/*/*"))


def gauges(text):
    families = text_string_to_metric_families(text)
    return {s.name.removeprefix("kbackup_"): s.value for each in families for s in each.samples}


def damage(store, name, file="000001"):
    (path,) = Path(store).glob(f"data/{name}/*/{file}.*")
    path.write_bytes(path.read_bytes()[::-1])


@pytest.fixture
def no_sandbox(monkeypatch):
    monkeypatch.setattr("kbackup._api.drill.SANDBOX", reading())


def test_a_pass_is_shown_grows_old_and_outlives_its_backup(put, store, cli):
    first = put("first", hours=73, objects=2)
    ran = cli("status", "--max-drill-age", "7d")
    assert (ran.status, "prod (everything) is undrilled" in ran.err) == (1, True)
    assert (cli("status").status, cli("status", "--max-drill-age", "0s").status) == (0, 2)
    drill = drilled(first, days_ago=3)
    commit = Path(store, "commits/first.json").read_bytes()
    assert (drill.digest, round(drill.data_age / 60)) == (hashlib.sha256(commit).hexdigest(), 60)
    (shown,) = cli("show", "first", "-o", "json").json["drills"]
    assert (shown["record"], shown["passed"], shown["doubt"]) == (drill.record, True, "")
    for command in (["show", "first"], ["status"]):
        assert "Exercised: 2 objects. Never tried: running Pods." in cli(*command).out

    assert put("second", objects=2).drills() == []
    assert [e.name for e in kbackup.prune(store, keep_last=1) if e.action != "keep"] == ["first"]
    assert (row(store).state, row(store).drill.backup) == ("ok", "first")
    assert row(store, "2d").reason == "its last drill passed 3d ago"
    found = gauges(cli("status", "--max-drill-age", "2d", "-o", "prometheus").out)
    assert [found[n] for n in ("series_ok", "series_drill_ok", "status_ok")] == [1, 0, 0]
    assert found["series_last_drill_timestamp_seconds"] == pytest.approx(drill.date.timestamp())
    assert found["series_drill_recovery_seconds"] == 4.5
    assert (put("first", objects=2).drills(), row(store).state) == ([], "ok")
    assert (kbackup.verify(store).ok, len(kbackup.backups(store))) == (True, 2)


def test_a_part_or_an_old_backup_does_not_stand_for_the_series(put, store):
    old, recent, new = (put(f"b{hours}", hours=hours, objects=2) for hours in (100, 5, 0))
    assert (drilled(old).scope, row(store).state) == ("old", "undrilled")
    assert (drilled(new, names="c0").scope, row(store).state) == ("part", "undrilled")
    assert "it was of a part of a backup" in row(store).warnings[0]
    assert (drilled(recent, namespaces="shop").scope, row(store).state) == ("whole", "ok")


def test_a_failure_stands_until_its_kind_passes_with_the_same_objects(put, store, cli):
    backup = put("one", objects=2)
    steps = [
        ({"passes": False, "live": True, "days_ago": 8}, "drill failed"),
        ({}, "ok"),
        ({"passes": False}, "drill failed"),
        ({"names": "c0"}, "drill failed"),
        ({}, "ok"),
        ({"passes": False, "live": True, "names": "c0"}, "drill failed"),
        ({}, "drill failed"),
        ({"live": True, "names": "c1"}, "drill failed"),
        ({"live": True, "names": "c0"}, "ok"),
        ({"passes": False}, "drill failed"),
    ]
    for arguments, state in steps:
        last = drilled(backup, **arguments)
        assert row(store).state == state, arguments
    assert "1 object would not come back" in cli("status", "--max-drill-age", "7d").err
    assert gauges(cli("status", "-o", "prometheus").out)["series_drill_failed"] == 1
    # Neither damage nor another name turns a failure into a pass.
    path = Path(store, last.record)
    shutil.copy(path, str(path).replace("-failed", "-passed"))
    path.write_text("{")
    found = row(store)
    assert (found.state, "cannot be read" in found.reason) == ("drill failed", True)
    assert "is the record of another drill" in found.warnings[0]
    ran = cli("verify", "--all")
    assert (ran.status, "The record 'drills/" in ran.err) == (1, True)
    verified = kbackup.verify(store, cluster_name="prod", allow_damaged=True)
    assert last.record in verified
    assert "1 backup, 0 damaged, 2 damaged records of drills" in repr(verified)
    put("other", "dev")
    assert kbackup.verify(store, "one").ok
    assert kbackup.verify(store, cluster_name="dev").ok


def test_the_pass_of_an_earlier_backup_does_not_clear_a_failure(put, store):
    earlier, latest = put("earlier", hours=1), put("newest")
    drilled(latest, passes=False)
    drilled(earlier)
    assert (row(store).state, row(store).failed_drill.backup) == ("drill failed", "newest")
    drilled(put("next"))
    assert row(store).state == "ok"


def test_a_pass_of_another_time_backup_or_store_does_not_count(put, store, tmp_path):
    backup = put("one", hours=1)
    drilled(backup, days_ago=-30)
    assert (row(store).state, "in the future" in row(store).warnings[0]) == ("undrilled", True)
    drilled(backup)
    assert row(store).state == "ok"

    kbackup.copy_all(store, tmp_path / "copy")
    assert (records(tmp_path / "copy"), row(tmp_path / "copy").state) == ([], "undrilled")
    mirror = row(shutil.copytree(store, tmp_path / "mirror"))
    assert kbackup.verify(tmp_path / "mirror").ok
    assert (mirror.state, "another store" in mirror.warnings[0]) == ("undrilled", True)
    (tmp_path / "link").symlink_to(store)
    assert row(tmp_path / "link").state == "ok"

    kbackup.delete(store, "one")
    put("one", hours=2, objects=3)
    assert (row(store).state, len(records(store))) == ("undrilled", 2)
    assert "one is not the backup that was drilled" in row(store).warnings[0]
    with pytest.raises(kbackup.NotFoundError, match="was replaced"):
        drilled(backup)


def test_a_rebuilt_cluster_needs_a_drill_of_its_own(put, store):
    drilled(put("before", hours=2, id="aaaaaaaa-1"))
    after = put("after", id="bbbbbbbb-2")
    assert row(store).state == "undrilled"
    kbackup.prune(store, cluster_name="prod", retire="aaaaaaaa")
    assert row(store).state == "undrilled"
    drilled(after)
    assert row(store).state == "ok"


def test_two_names_for_one_cluster_share_no_drills(store):
    drilled(written(store, "a", cluster_name="a", named_series="a"))
    written(store, "b", cluster_name="b", named_series="b")
    rows = [(e.cluster, e.state, e.warnings) for e in kbackup.status(store, max_drill_age="1h")]
    assert rows == [("b", "undrilled", ()), ("a", "ok", ())]


def test_a_watcher_has_drills_of_its_own(source, ns, store, save):
    periodic = save()
    with kbackup.watch(store, "live", cluster=source.cluster, namespaces=ns) as watch:
        watch.flush()

    def states():
        return {e.continuous: e.state for e in kbackup.status(store, max_drill_age="1h")}

    drilled(periodic)
    assert states() == {False: "ok", True: "undrilled"}
    assert drilled(kbackup.open(store, "live")).data_age < 60
    assert states() == {False: "ok", True: "ok"}


def test_only_a_key_that_may_sign_for_the_cluster_counts(
    source, ns, store, save, keys, cli, no_sandbox, tmp_path
):
    source.create(ns, make.secret("payroll"), make.config_map("payroll"))
    save("one", writer_key=keys.prod)
    backup = kbackup.open(store, "one", identity=keys.identity)
    drilled(backup, passes=False, namespaces=ns, names="payroll")
    drill = drilled(backup)
    stored = "".join(f"{each.name} {each.read_text()}" for each in records(store))
    assert (ns in stored, "payroll" in stored) == (False, False)
    for checking in ({"trust": keys.trust}, {"writer_key": keys.prod}):
        assert row(store, **checking).drill.trusted
    assert (row(store).state, row(store).drill.trusted) == ("ok", None)

    real = unseal(Path(store, drill.record).read_bytes(), DrillRecord, drill.record)
    dev = WriterKey.read(keys.dev).signer
    for signer, fields, why in (
        (None, {}, "it is not signed"),
        (dev, {}, "its key may not sign as prod"),
        (dev, {"cluster_name": "dev"}, "the record of another drill"),
    ):
        shutil.rmtree(Path(store, "drills"))
        Path(store, drill.record).parent.mkdir(parents=True)
        Path(store, drill.record).write_bytes(
            seal(real.model_copy(update=fields), signer, drill.record)
        )
        found = row(store, trust=keys.trust)
        assert (found.state, why in found.warnings[0]) == ("undrilled", True)
        assert "unproven" in cli("show", "one", "--trust", keys.trust).out
        for checking in ({"trust": keys.trust}, {"identity": keys.identity}):
            verified = kbackup.verify(store, allow_damaged=True, **checking)
            assert [why in e.problems[0] for e in verified if not e.ok] == [True] * bool(signer)
        # A writer key does not know every key that may have signed.
        for lenient in ({"writer_key": keys.prod}, {"trust": keys.trust, "allow_unsigned": True}):
            assert kbackup.verify(store, allow_damaged=True, **lenient).ok == (not fields)

    # An index that cannot be read stops `open`, before any drill has begun.
    drilled(backup)
    damage(store, "one", "index")
    ran = cli("drill", "latest", "--identity", keys.identity)
    assert (ran.status, "checksum" in ran.err) == (1, True)
    failed = row(store, trust=keys.trust).failed_drill
    assert (failed.problems, failed.trusted) == (("the backup is damaged",), True)


def test_a_signed_drill_does_not_make_an_unsigned_store_refuse_its_backups(put, store, tmp_path):
    kbackup.keygen(identity := tmp_path / "key.txt")
    put("one")
    backup = kbackup.open(store, "one", identity=identity)
    assert drilled(backup).signed_by == "(identity)"
    assert (backup.drills()[0].trusted, drilled(backup).scope) == (True, "whole")
    assert row(store, identity=identity).state == "ok"


def test_damage_is_a_failure_and_wrong_usage_or_ctrl_c_is_none(put, store, cli, monkeypatch):
    def interrupted(_rehearsal):
        raise KeyboardInterrupt

    backup = put("one")
    monkeypatch.setattr("kbackup._api.drill.SANDBOX", Trial(interrupted))
    with pytest.raises(KeyboardInterrupt):
        kbackup.drill(backup)
    for wrong in (["one", "-k", "nonsense"], [], ["one", "--all"], ["--all", "--at", "1h"]):
        assert cli("drill", *wrong).status == 2
    assert "Cannot write the report" in cli("drill", "one", "--report", f"{store}/no/r.html").err
    assert records(store) == []

    damage(store, "one")
    with pytest.raises(kbackup.DamagedError) as caught:
        drilled(kbackup.open(store, "one"))
    assert row(store).failed_drill.record == caught.value.result.record
    Path(store, "commits/one.json").write_text("{")
    ran = cli("drill", "one", "-o", "json")
    assert (ran.status, ran.json["record"].startswith("drills/unknown/")) == (1, True)


def test_a_store_that_cannot_be_written_gets_a_warning(put, store, caplog):
    def refuse(call, _key):
        if call == "put":
            raise kbackup.StoreError("Access denied.")

    put("one")
    drill = drilled(kbackup.open(Spied(store, refuse), "one"))
    assert (drill.complete, drill.record, records(store)) == (True, None, [])
    assert ("left no record" in drill.warnings[0], "Access denied" in caplog.text) == (True, True)


def test_a_locked_bucket_keeps_a_failure_that_someone_deletes(put, minio):
    bucket = LockedBucket(minio)
    backup = put("one", store=bucket.url)
    drilled(backup)
    view = bucket.view()
    assert (row(bucket.plain).state, kbackup.verify(bucket.url).ok) == ("ok", True)
    assert [each.action for each in kbackup.prune(bucket.url, keep_last=1)] == ["keep"]
    bucket.hide(drilled(backup, passes=False).record)
    status = kbackup.status(bucket.url, max_drill_age="7d")
    assert (status.items[0].state, status.hidden, status.problems) == ("drill failed", (), ())
    assert (row(view).state, drilled(kbackup.open(view, "one")).record) == ("ok", None)
    last = drilled(backup).record
    assert row(bucket.url).state == "ok"
    bucket.write(last)
    assert [e.name for e in kbackup.verify(bucket.url, allow_damaged=True) if not e] == [last]


def test_years_of_drills_cost_one_read_and_are_thinned_out(put, store, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    newest = drilled(put("one"))
    other = drilled(put("other", "dev"))
    folder, present = FileStore(store), now()

    def plant(drill, days, **fields):
        real = unseal(Path(store, drill.record).read_bytes(), DrillRecord, drill.record)
        date = present - timedelta(days)
        path = Path(store, put_drill(folder, real.model_copy(update={"date": date} | fields), None))
        os.utime(path, (date.timestamp(), date.timestamp()))
        return path

    daily = {days: plant(newest, days) for days in range(1, 800)}
    failure, ancient, foreign = (
        plant(newest, 600.5, passed=False),
        plant(newest, 3000),
        plant(other, 3000),
    )
    spied = Spied(store)
    assert row(spied, cluster_name="prod").drill.record == newest.record
    assert [key for _, key in spied.calls if key.startswith("drills/")] == [newest.record]

    daily[400].write_text("{")  # It must not be the one that is kept for its month.
    before = records(store)
    kbackup.prune(store, cluster_name="prod", dry_run=True)
    assert records(store) == before
    kbackup.prune(store, cluster_name="prod")
    assert [each.exists() for each in (failure, ancient, foreign)] == [True, False, True]
    assert all(daily[days].exists() for days in range(1, 400))
    months = [path.name[:6] for days, path in daily.items() if days > 400 and path.exists()]
    assert sorted(months) == sorted({path.name[:6] for days, path in daily.items() if days > 400})
    assert [each.action for each in kbackup.prune(store, cluster_name="prod")] == ["keep"]


def test_all_drills_each_series_whatever_becomes_of_the_others(
    put, store, cli, receiver, no_sandbox, tmp_path
):
    report = tmp_path / "report.html"

    def run(status):
        receiver.requests.clear()
        flags = ["--ping", f"{receiver.url}/token", "--push-gateway", receiver.url]
        ran = cli("drill", "--all", "--report", report, *flags, "-o", "json")
        push, *pings = receiver.requests
        assert (ran.status, len(pings), "/command/drill/" in push.path) == (
            status,
            not status,
            True,
        )
        return ran.json, gauges(push.body.decode()), report.read_text()

    _, pushed, page = run(1)
    assert (pushed["drill_last_run_success"], "No drill was run" in page) == (0, True)
    put("p1", hours=2)
    put("p2", hours=1)
    put("p3", gaps=(GAP,))
    put("d1", "<script>dev")
    result, pushed, page = run(0)
    assert [each["backup"] for each in result["items"]] == ["d1", "p2"]
    assert (pushed["drill_backups"], pushed["drill_recovery_seconds"]) == (2, 4.5)
    assert ("2 of 2 drills passed" in page, "&lt;script&gt;dev" in page) == (True, True)
    assert not any(each in page for each in ("<script", "src=", "href="))
    assert all(e["digest"] in page and e["record"] in page for e in result["items"])
    assert cli("status", "--max-drill-age", "1h").status == 0

    damage(store, "d1")
    put("q1", "qa", gaps=(GAP,))
    Path(store, "commits/broken.json").write_text("{")
    result, pushed, page = run(3)
    outcomes = {each["backup"]: each["complete"] for each in result["items"]}
    assert (outcomes, len(result["problems"])) == ({"d1": False, "p2": True, "q1": False}, 1)
    assert (pushed["drill_failed_backups"], "the backup is damaged" in page) == (2, True)
    drills = kbackup.drill_all(store, cluster_name="prod", allow_partial=True)
    assert ("p2" in drills, len(drills), "1 of 1 passed, 1 problem" in str(drills)) == (
        True,
        1,
        True,
    )
