"""An incident is taken back, and what came after it stays."""

import gzip
import json
from datetime import datetime, timedelta

import pytest

import kbackup
from tests.laws.reverting import Histories
from tests.support import make
from tests.support.checks import actions, item
from tests.support.killing import kill_at
from tests.support.kube import eventually

pytestmark = pytest.mark.extended

SCRIPT = "system:serviceaccount:default:script"


def data(kube, ns, name, kind="ConfigMap"):
    return (kube.get(kind, ns, name) or {}).get("data")


def container(kube, ns):
    return kube.get("Deployment", ns, "web")["spec"]["template"]["spec"]["containers"][0]


def set_container(kube, ns, manager, **fields):
    template = {"spec": {"containers": [container(kube, ns) | fields]}}
    kube.patch("Deployment", ns, "web", {"spec": {"template": template}}, manager=manager)


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


@pytest.fixture
def shop(audited, ns):
    audited.create(
        ns,
        make.deployment("web", env=env(A="1", B="2")),
        make.secret("db"),
        make.config_map("settings", {"mode": "fast", "size": "1"}),
        make.config_map("needed"),
    )
    audited.observed("Deployment", ns, "web")


def do_harm(script, ns):
    set_container(script, ns, "cleanup", env=env(B="bad", C="3"))
    script.patch(
        "ConfigMap", ns, "settings", {"data": {"mode": "off", "size": "0"}}, manager="cleanup"
    )
    script.patch(
        "Secret", ns, "db", {"data": {"password": make.b64("wiped-out")}}, manager="cleanup"
    )
    script.create(ns, make.config_map("junk"), manager="cleanup")
    script.delete("ConfigMap", ns, "needed")


def do_good(kube, ns):
    set_container(kube, ns, "ci", image="app:2")
    kube.patch("Secret", ns, "db", {"data": {"password": make.b64("rotated-now")}}, manager="vault")
    kube.patch("ConfigMap", ns, "settings", {"data": {"size": "9"}}, manager="ci")
    kube.create(ns, make.config_map("release-notes"), manager="ci")


def assert_reverted(kube, ns):
    assert (container(kube, ns)["image"], container(kube, ns)["env"]) == (
        "app:2",
        env(A="1", B="2"),
    )
    assert data(kube, ns, "settings") == {"mode": "fast", "size": "9"}
    assert data(kube, ns, "db", "Secret") == {"password": make.b64("rotated-now")}
    assert kube.names("ConfigMap", ns) == [
        "kube-root-ca.crt",
        "needed",
        "release-notes",
        "settings",
    ]


def test_a_span_is_reverted_and_undone(audited, script, ns, shop, record, cli, store):
    live = record()
    since = live.moment()
    do_harm(script, ns)
    until = live.moment()
    do_good(audited, ns)
    span = ["--since", since.isoformat(), "--until", until.isoformat()]
    assert "needs --yes" in cli("revert", "live", *span, on=audited).err
    ran = cli("revert", "live", *span, "--yes", "-o", "json", on=audited)
    assert ran.status == 3, ran.err
    assert_reverted(audited, ns)
    size, password = ran.json["conflicts"]
    assert [size[name] for name in ("path", "before", "after", "now")] == [
        "data.size",
        "1",
        "0",
        "9",
    ]
    assert password["path"] == "data.password"
    for secret in ("hunter2-secret", "wiped-out", "rotated-now"):
        assert make.b64(secret) not in ran.out + ran.err

    live.has(lambda change: (change.name, change.change) == ("junk", "removed"))
    own = kbackup.log(live.backup, since=until).only(lambda change: change.restore)
    assert {(each.name, each.restore) for each in own.items} == {
        (name, ran.json["name"]) for name in ("web", "settings", "needed", "junk")
    }
    last = kbackup.history(store, "cm/settings", ns).items[-1]
    assert (last.manager, last.note) == ("kbackup", f"written by {ran.json['name']}")
    again = kbackup.plan_revert(live.backup, cluster=audited.cluster, since=since, until=until)
    assert (again.waves, len(again.conflicts)) == ([], 2)
    assert cli("undo", "--yes", on=audited).status == 0
    assert data(audited, ns, "settings") == {"mode": "off", "size": "9"}
    assert (data(audited, ns, "needed"), data(audited, ns, "junk")) == (None, {"key": "value"})


def test_two_ordinary_backups_are_reverted(audited, script, ns, shop, store):
    def save():
        return kbackup.backup(store, cluster=audited.cluster, namespaces=ns)

    before = save()
    do_harm(script, ns)
    after = save()
    do_good(audited, ns)
    with pytest.raises(kbackup.UsageError, match="earlier backup first"):
        kbackup.revert(after, before, cluster=audited.cluster)
    plan = kbackup.plan_revert(before, after, cluster=audited.cluster)
    assert plan.manifest("cm/settings")["data"] == {"mode": "fast", "size": "9"}
    assert plan.without("secret/db", "cm/settings", "cm/junk").complete
    assert actions(plan.only("cm/junk"), "delete") == {"ConfigMap/junk"}
    audited.patch("ConfigMap", ns, "junk", {"data": {"key": "wanted after all"}})
    assert "has changed since" in item(plan.apply(allow_partial=True), "ConfigMap", "junk").reason
    assert "junk" in {
        c.name for c in kbackup.plan_revert(before, after, cluster=audited.cluster).conflicts
    }
    audited.delete("ConfigMap", ns, "junk")
    assert_reverted(audited, ns)


@pytest.mark.slow
def test_authors_are_chosen_by_manager_and_by_user(audited, script, ns, shop, record, audit_log):
    other = audited.new_namespace(f"{ns}-other")
    audited.create(other, make.deployment("api"), make.secret("key"))
    audited.observed("Deployment", other, "api")
    live = record()
    asked = {"cluster": audited.cluster, "since": live.moment()}
    do_harm(script, ns)
    do_good(audited, ns)
    script.delete("Namespace", None, other)
    live.has(lambda change: change.note == "its deletion finished" and change.name == other)

    by_manager = kbackup.plan_revert(live.backup, manager="cleanup", **asked)
    assert not actions(by_manager, "create")
    assert {"needed", other} <= {each.name for each in by_manager.not_reverted}
    assert "no known author" in str(kbackup.log(live.backup, manager="cleanup").warnings)

    log = kbackup.log(live.backup, audit_log=audit_log)
    assert {each.user for each in log.items} == {"admin", SCRIPT}
    assert {each.user for each in log.only(f"ns/{other}").items} == {SCRIPT}
    one = kbackup.plan_revert(log.only("secret/key"), cluster=audited.cluster)
    assert actions(one, "create") == {f"Namespace/{other}", "Secret/key"}
    kbackup.revert(live.backup, audit_log=audit_log, user="*:script", allow_partial=True, **asked)
    assert_reverted(audited, ns)
    assert (audited.names("Deployment", other), audited.names("Secret", other)) == (
        ["api"],
        ["key"],
    )


def test_a_write_that_changed_nothing_takes_no_blame(audited, script, record, audit_log, tmp_path):
    audited.create(audited.new_namespace("exact"), make.config_map("a"))
    live = record(namespaces="exact")
    script.patch("ConfigMap", "exact", "a", {"data": {"key": "value"}})
    audited.patch("ConfigMap", "exact", "a", {"data": {"key": "new"}})
    script.patch("ConfigMap", "exact", "a", {"data": {"key": "new"}})
    live.has(lambda change: change.name == "a")
    eventually(lambda: audit_log.read_text().count("/exact/configmaps/a?") >= 6)
    lines = audit_log.read_text().splitlines()
    events = [json.loads(line) for line in lines]
    brief = "\n".join(json.dumps(each | {"responseObject": None}) for each in events)
    saved_as = {
        "rotated.log.gz": (gzip.compress("\n".join(lines).encode()), "admin"),
        "windows.log": ("\r\n".join(lines).encode("utf-16"), "admin"),
        "cut.log": (("\n".join(lines) + "\n" + lines[0][:50]).encode(), "admin"),
        "batch.json": (json.dumps({"kind": "EventList", "items": events}).encode(), "admin"),
        "metadata.log": (brief.encode(), None),
    }
    for name, (contents, user) in saved_as.items():
        (tmp_path / name).write_bytes(contents)
        assert [c.user for c in kbackup.log(live.backup, audit_log=tmp_path / name).items] == [user]
    first = json.loads(lines[0]) | {"stageTimestamp": "2020-01-01T00:00:00Z"}
    (tmp_path / "old.log").write_text(json.dumps(first))
    asked = {"since": live.backup.coverage[0][0], "audit_log": tmp_path / "old.log", "user": SCRIPT}
    with pytest.raises(kbackup.PartialError, match="the author of 1 change"):
        kbackup.revert(live.backup, cluster=audited.cluster, **asked)
    (tmp_path / "wrong.log").write_text("I1231 secret-value\n")
    with pytest.raises(kbackup.UsageError, match="line 1: this is not an audit event"):
        kbackup.log(live.backup, audit_log=tmp_path / "wrong.log")


def test_deletions_obey_the_rules_of_prune(audited, script, ns, record):
    audited.create(ns, make.deployment("web"))
    unseen = audited.create(ns, make.config_map("unseen", labels={"hidden": "yes"}))
    created = datetime.fromisoformat(unseen["metadata"]["creationTimestamp"])
    live = record(selector="!hidden")
    eventually(lambda: live.moment() > created + timedelta(seconds=1))
    since = live.moment()
    script.create(ns, make.claim("data"), make.secret("used"), make.config_map("junk"))
    script.patch("ConfigMap", ns, "unseen", {"metadata": {"labels": {"hidden": None}}})
    script.patch("Deployment", ns, "web", {"spec": {"minReadySeconds": 5}})
    until = live.moment()
    set_container(audited, ns, "ci", envFrom=[{"secretRef": {"name": "used"}}])
    plan = kbackup.plan_revert(live.backup, cluster=audited.cluster, since=since, until=until)
    assert (actions(plan, "delete"), actions(plan, "fail")) == ({"ConfigMap/junk"}, {"Secret/used"})
    assert {each.name for each in plan.not_reverted} == {"data", "unseen"}
    early = kbackup.plan_revert(live.backup, cluster=audited.cluster, since="1h", names="junk")
    asked = {"since": since, "names": "junk,absent"}
    for result in (
        kbackup.log(live.backup, **asked),
        kbackup.plan_revert(live.backup, cluster=audited.cluster, **asked),
    ):
        unmatched = [each for each in result.warnings if each.startswith("--name")]
        assert unmatched == ["--name absent matches no object in the backup."]
    assert "before it began" in early.gaps[0].reason
    assert not early.complete
    with pytest.raises(kbackup.PartialError, match=r"\)\. The backup lacks the time"):
        early.apply(dry_run=True)


def test_another_cluster_is_refused(audited, source, ns, record):
    live = record()
    with pytest.raises(kbackup.UsageError, match="These changes were made in"):
        kbackup.revert(live.backup, cluster=source.cluster, since=live.moment())


def test_a_helm_upgrade_is_reverted(audited, ns, store, tmp_path):
    chart = tmp_path / "chart"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
    template = make.config_map("{{ .Values.name }}")
    (chart / "templates/map.yaml").write_text(json.dumps(template))
    backups = []

    def upgrade(name):
        audited.run(
            "helm", "upgrade", "--install", "shop", chart, "-n", ns, "--set", f"name={name}"
        )
        backups.append(kbackup.backup(store, cluster=audited.cluster, namespaces=ns))

    upgrade("first")
    upgrade("second")
    kbackup.revert(*backups, cluster=audited.cluster)
    (revision,) = json.loads(audited.run("helm", "history", "shop", "-n", ns, "-o", "json"))
    assert (revision["revision"], revision["status"]) == (1, "deployed")
    assert audited.names("ConfigMap", ns) == ["first", "kube-root-ca.crt"]
    upgrade("second")
    upgrade("third")
    plan = kbackup.plan_revert(backups[0], backups[2], cluster=audited.cluster)
    assert not [each for each in plan.items if each.kind == "Secret" and each.wave]
    assert "has gone on to revision 3" in str(plan.warnings)


@pytest.mark.parametrize("seed", Histories.seeds())
@pytest.mark.slow_after_first
def test_a_revert_gives_the_history_without_the_incident(
    audited, script, ns, record, audit_log, seed
):
    histories = Histories(seed, audited, script, ns, audited.new_namespace(f"twin-{ns}"))
    live = record()
    histories.change(10, bad_share=0)
    since = live.moment()
    histories.change(25, bad_share=0.7)
    until = live.moment()
    histories.change(10, bad_share=0)
    report = kbackup.revert(
        live.backup,
        cluster=audited.cluster,
        since=since,
        until=until,
        audit_log=audit_log,
        user=SCRIPT,
        allow_partial=True,
    )
    assert not [*report.failures, *report.not_reverted, *report.gaps], str(report)
    assert report.complete == (not report.conflicts)
    histories.check(report.conflicts)


@pytest.fixture
def pair(audited, script, ns, shop, store):
    """The backups from before and after the incident."""
    before = kbackup.backup(store, "before", cluster=audited.cluster, namespaces=ns)
    do_harm(script, ns)
    return before, kbackup.backup(store, "after", cluster=audited.cluster, namespaces=ns)


def test_what_happens_after_the_plan_is_left_alone_and_fails(audited, ns, pair):
    plan = kbackup.plan_revert(*pair, cluster=audited.cluster)
    audited.create(ns, make.config_map("needed", {"key": "another"}))
    audited.patch("Secret", ns, "db", {"data": {"password": make.b64("rotated-now")}})
    audited.create(
        ns, make.deployment("new", volumes=[{"name": "v", "configMap": {"name": "junk"}}])
    )
    report = plan.apply(allow_partial=True)
    assert actions(report, "fail") == {"ConfigMap/needed", "Secret/db", "ConfigMap/junk"}
    assert data(audited, ns, "db", "Secret") == {"password": make.b64("rotated-now")}


def test_a_killed_revert_is_undone(audited, ns, pair, store, proxy, cli):
    do_good(audited, ns)
    assert cli("revert", "before", "after", "--dry-run", on=audited).status == 3
    command = ["revert", "before", "after", "--yes", "--store", store]
    assert kill_at(proxy(audited), command, lambda r: r.method == "PATCH" and "/web" in r.path)
    assert container(audited, ns)["env"] == env(A="1", B="2")
    ran = cli("undo", "--yes", on=audited)
    assert ran.status == 0, ran.out
    assert container(audited, ns)["env"] == env(B="bad", C="3")
