"""`log` tells what changed in a span, and who changed it."""

from pathlib import Path

import pytest

import kbackup
from kbackup._base.times import now
from kbackup._history import log as change_log
from tests.support import make
from tests.support.kube import eventually


def recorded(watch, source, ns, name):
    """Wait until the log has a new ConfigMap, and return a covered moment after it."""
    source.create(ns, make.config_map(name))
    eventually(lambda: list(watch.flush().objects(kinds="cm", names=name)))
    return watch.flush().coverage[-1][1]


def rows(log):
    return [(each.change, each.name, each.manager) for each in log.items]


@pytest.mark.slow
def test_a_bad_change_is_found(source, ns, watch, cli, monkeypatch):
    monkeypatch.setattr(change_log, "_BATCH", 3)
    source.create(ns, make.deployment("web", replicas=1), make.secret("db"), make.config_map("old"))
    source.observed("Deployment", ns, "web")
    watcher = watch()
    since = recorded(watcher, source, ns, "first")
    for replicas in (2, 3):
        source.patch("Deployment", ns, "web", {"spec": {"replicas": replicas}}, "/scale", "scaler")
    image = {"spec": {"template": {"spec": make.pod_spec("app:2")}}}
    source.patch("Deployment", ns, "web", image, manager="ci")
    password = make.b64("another-password")
    source.patch("Secret", ns, "db", {"data": {"password": password}}, manager="vault")
    source.create(ns, make.service("web"), manager="<b>mallory")
    source.delete("ConfigMap", ns, "old")

    def found():
        log = kbackup.log(watcher.flush(), since=since)
        return log if len(log.items) >= 6 and log.left_out else None

    log = eventually(found)
    assert sorted(rows(log), key=str) == [
        ("added", "web", "<b>mallory"),
        ("changed", "db", "vault"),
        ("changed", "web", "ci"),
        ("changed", "web", "scaler"),
        ("changed", "web", "scaler"),
        ("removed", "old", None),
    ]
    assert [each.time for each in log.items] == sorted(each.time for each in log.items)
    assert {each.application for each in log.items if each.name == "web"} == {"web"}
    assert "<b>mallory" not in log._repr_html_()
    frame = log.to_dataframe()
    scaled = frame[frame.path == "spec.replicas"]
    assert (list(scaled.before), list(scaled.after)) == ([1, 2], [2, 3])
    table, data = cli("log", "live", "--since", "1h"), cli("log", "live", "-o", "json")
    assert (table.status, data.json["complete"]) == (0, True)
    assert '+ "app:2"' in table.out
    assert password not in table.out + data.out + log._repr_html_() + frame.to_csv()
    (secret,) = cli("log", "live", "-k", "secret", "--show-secrets", "-o", "json").json["items"]
    assert secret["fields"][0]["after"] == password
    early = kbackup.log(watcher.flush(), until=since)
    assert (rows(early), early.warnings) == ([("added", "first", "tester")], ())
    assert cli("log", "live", "-n", "misspelt").status == 2
    assert cli("log", "live", "--since", "1s", "--until", "1h").status == 2
    assert "begins at" in cli("log", "live", "--until", "1h").err


def test_removals_blame_nobody(source, ns, watch):
    held = make.config_map("held", labels={"app": "a"}, meta={"finalizers": ["example.com/hold"]})
    source.create(ns, held, make.config_map("edited", {"a": "1", "b": "2"}, labels={"app": "a"}))
    watcher = watch(kinds="cm", selector="app!=b")
    source.patch("ConfigMap", ns, "edited", {"data": {"b": None}}, manager="remover")
    source.patch("ConfigMap", ns, "edited", {"metadata": {"labels": {"app": "b"}}})
    source.delete("ConfigMap", ns, "held", wait=False)
    source.patch("ConfigMap", ns, "held", {"metadata": {"finalizers": None}})
    until = recorded(watcher, source, ns, "last")
    log = kbackup.log(watcher.flush(), until=until, selector="app=a")
    assert [(e.change, e.name, e.manager, e.note) for e in log.items] == [
        ("changed", "edited", None, ""),
        ("removed", "edited", None, "it no longer matches the backup's filters"),
        ("removed", "held", None, "its deletion began"),
        ("removed", "held", None, "its deletion finished"),
    ]


def test_a_break_and_a_stopped_watcher_are_gaps(source, ns, store, watch, cli):
    source.create(ns, *map(make.config_map, ("edited", "deleted", "same")))
    watcher = watch(kinds="cm")
    covered = recorded(watcher, source, ns, "before")
    watcher.close()
    source.patch("ConfigMap", ns, "edited", {"data": {"key": "new"}}, manager="night-shift")
    source.delete("ConfigMap", ns, "deleted")
    source.create(ns, make.config_map("added"))
    watcher = watch(kinds="cm")
    recorded(watcher, source, ns, "after")
    watcher.close()
    backup = kbackup.open(store, "live")
    assert kbackup.log(backup, until=covered).complete
    with pytest.raises(kbackup.PartialError, match="watcher was down") as raised:
        kbackup.log(backup, since=covered)
    expected = [
        ("added", "added", "tester"),
        ("added", "after", "tester"),
        ("changed", "edited", "night-shift"),
        ("removed", "deleted", None),
    ]
    assert sorted(rows(raised.value.result)) == expected
    ran = cli("log", "live")
    assert (ran.status, "the watcher has stopped" in ran.out) == (3, True)
    assert not kbackup.log(backup, since=now(), allow_partial=True).complete

    for path in sorted(Path(store).rglob("changes/*"))[1:]:
        path.write_bytes(b"damaged")
    log = kbackup.log(kbackup.open(store, "live"), since=covered, allow_partial=True)
    assert any("because of damage" in gap.reason for gap in log.gaps)
    assert sorted(rows(log)) == [row for row in expected if row[1] != "after"]


def test_a_base_shows_what_was_missed(source, ns, store, proxy, watch):
    source.create(ns, *map(make.config_map, ("edited", "deleted", "same")))
    watch(kinds="cm").close()
    source.patch("ConfigMap", ns, "edited", {"data": {"key": "new"}}, manager="night-shift")
    source.delete("ConfigMap", ns, "deleted")
    revision = int(source.create(ns, make.config_map("added"))["metadata"]["resourceVersion"])
    forgetful = proxy(source)
    forgetful.fault = lambda request: (
        "watch" in request.query
        and 0 < int(request.query.get("resourceVersion") or 0) < revision
        and request.refuse(410, "too old resource version", reason="Expired")
    )
    watcher = watch(kinds="cm", cluster=forgetful.cluster)
    eventually(lambda: list(watcher.flush().objects(names="added")))
    watcher.close()
    log = kbackup.log(kbackup.open(store, "live"), allow_partial=True)
    assert sorted(rows(log)) == [
        ("added", "added", "tester"),
        ("changed", "edited", "night-shift"),
        ("removed", "deleted", None),
    ]
    assert {each.note for each in log.items} == {"at some time in the break before"}


def test_a_plain_backup_has_no_log(save, cli):
    save("nightly", kinds="cm")
    ran = cli("log", "nightly", "--since", "1h")
    assert (ran.status, "need a continuous backup" in ran.err) == (2, True)
