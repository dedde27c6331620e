"""Every reader of a backup gives the same account of what is wrong with it."""

import shutil
from pathlib import Path

import pytest

import kbackup
from kbackup._base.times import now
from tests.support import make


@pytest.fixture(scope="module")
def recorded(source, tmp_path_factory):
    """A stopped log with two changes, the second in its last record."""
    store, ns = tmp_path_factory.mktemp("one-answer"), source.new_namespace("one-answer")
    selected = {"cluster": source.cluster, "namespaces": ns, "kinds": "cm", "max_delay": "0.4s"}
    with kbackup.watch(store, "live", **selected) as running:
        for name in ("first", "second"):
            source.create(ns, make.config_map(name))
            running.flush()
    return store


@pytest.fixture
def files(recorded, store):
    shutil.copytree(recorded, store)
    return lambda pattern: sorted(Path(store).rglob(pattern))


def without_ages(texts):
    """A gap at the end of a log tells how long it has lasted, which grows between two calls."""
    return {text.split(" until now")[0] for text in texts}


def reasons(result):
    return without_ages(gap["reason"] for gap in result["gaps"])


@pytest.mark.parametrize("is_damaged", [False, True], ids=["stopped", "damaged"])
@pytest.mark.slow_after_first
def test_all_readers_agree(target, ns, files, cli, tmp_path, is_damaged):
    if is_damaged:
        files("log/*.json")[-1].write_bytes(b"{")
    shown = cli("show", "live", "-o", "json").json
    gaps, warnings = reasons(shown), without_ages(shown["warnings"])
    assert (shown["complete"], len(gaps), len(warnings)) == (
        (False, 1, 0) if is_damaged else (True, 0, 1)
    )
    mapped = f"--map-namespace=one-answer:{ns}"
    runs = {
        "export": cli("export", "live", tmp_path / "out", "-o", "json"),
        "diff": cli("diff", "live", "live", "-o", "json"),
        "drill": cli("drill", "live", "-o", "json"),
        "restore": cli("restore", "live", mapped, "-o", "json", on=target),
    }
    for command, ran in runs.items():
        assert (ran.status, ran.json["complete"]) == (3 if gaps else 0, not gaps), command
        assert reasons(ran.json) == gaps, command
        assert all(text in ran.err for text in warnings), command
        field = "backup_warnings" if command == "export" else "warnings"
        assert without_ages(ran.json[field]) == warnings, command
    ran = cli("get", "live", "-o", "json")
    assert (ran.status, bool(ran.json["items"])) == (3 if gaps else 0, True)
    assert all(text in ran.err for text in gaps | warnings)
    record = cli("restores", runs["restore"].json["name"], "-o", "json").json
    assert record["outcome"] == ("partial" if gaps else "complete")
    assert (reasons(record), without_ages(record["warnings"])) == (gaps, warnings)


def test_show_describes_a_log_with_lost_changes_in_every_form(files, cli):
    files("changes/*")[-1].write_bytes(b"torn")
    table, data = cli("show", "live"), cli("show", "live", "-o", "json")
    assert (table.status, "partial" in table.out) == (0, True)
    assert (data.status, data.json["complete"]) == (0, False)
    assert {"namespace": "one-answer", "group": "", "kind": "ConfigMap"}.items() < next(
        each for each in data.json["counts"] if each["namespace"]
    ).items()


def test_the_copy_of_a_damaged_log_prints_its_result(files, cli, tmp_path):
    files("changes/*")[-1].write_bytes(b"torn")
    ran = cli("copy", "live", "--to", tmp_path / "other", "-o", "json")
    assert (ran.status, ran.json["name"]) == (3, "live")


def test_a_record_is_partial_if_its_report_is(source, ns, store, watch):
    source.create(ns, make.config_map("victim"))
    watch(kinds="cm").close()
    since = now()
    source.delete("ConfigMap", ns, "victim")
    backup = watch(kinds="cm").flush()
    report = kbackup.restore(
        backup, cluster=source.cluster, deleted_since=since, allow_partial=True
    )
    assert (report.complete, report.counts["create"]) == (False, 1)
    assert kbackup.restores(store)[0].outcome == "partial"


def test_history_and_log_name_the_same_manager(source, ns, store, watch):
    source.create(ns, make.config_map("shared", {"a": "0"}))
    running = watch(kinds="cm")
    writes = [("one", "a"), ("two", "b"), ("one", "a"), ("two", "b"), ("one", "a")]
    for number, (manager, field) in enumerate(writes, 1):
        source.patch("ConfigMap", ns, "shared", {"data": {field: str(number)}}, manager=manager)
    logged = [each.manager for each in kbackup.log(running.flush(), allow_partial=True).items]
    traced = [each.manager for each in kbackup.history(store, "cm/shared").items[1:]]
    assert logged == traced == [manager for manager, _ in writes]


@pytest.mark.parametrize("lost", ["changes/*", "*/index*", "log/"])
def test_status_finds_that_a_log_lacks_a_file(files, store, lost):
    assert kbackup.status(store).ok
    if lost.startswith("log/"):
        lost = f"log/{files('changes/*')[0].name.partition('-')[0]}.json"
    files(lost)[0].unlink()
    assert [row.state for row in kbackup.status(store).items] == ["damaged"]
