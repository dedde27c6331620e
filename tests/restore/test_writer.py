import json

import pytest

import kbackup
from kbackup._restore import run
from kbackup._restore.apply import step
from kbackup._restore.apply.writer import Writer
from tests.support import make
from tests.support.checks import actions, item, uid

VERBS = {"POST": "create", "PATCH": "patch", "DELETE": "delete"}


@pytest.fixture
def damaged(source, ns, save):
    """A backup whose restore creates, updates, replaces and relinks."""
    frozen = source.create(ns, make.config_map("frozen", immutable=True))
    source.create(ns, make.secret("kept", owner=frozen), make.config_map("edited"))
    source.create(ns, make.secret("gone", owner=source.apply(ns, make.account("gone"))))
    backup = save()
    source.delete("ConfigMap", ns, "frozen", propagationPolicy="Orphan")
    frozen = source.create(ns, make.config_map("frozen", {"key": "other"}, immutable=True))
    source.patch("Secret", ns, "kept", {"metadata": {"ownerReferences": [make.reference(frozen)]}})
    source.patch("ConfigMap", ns, "edited", {"data": {"key": "other"}})
    source.delete("Secret", ns, "gone")
    source.delete("ServiceAccount", ns, "gone")
    return backup


def name_in(request):
    if request.method == "POST":
        return json.loads(request.body)["metadata"]["name"]
    return request.path.rpartition("/")[2]


def test_every_write_is_recorded(source, ns, damaged, proxy, monkeypatch):
    writers, accepted, through = [], [], proxy(source)

    def watch(request):
        answer = request.forward()
        if answer.status < 300:
            accepted.append(request)
        return request.answer(answer.status, answer.data, answer.headers)

    through.inject(lambda r: r.method != "GET" and "dryRun" not in r.query, watch, times=999)
    monkeypatch.setattr(run, "Writer", lambda *a: writers.append(Writer(*a)) or writers[-1])
    kbackup.restore(damaged, cluster=through.cluster, existing="replace")
    mutations = writers[0].mutations
    sent = sorted((VERBS[request.method], name_in(request)) for request in accepted)
    assert sorted((each.verb, each.key.name) for each in mutations) == sent
    assert {verb for verb, _ in sent} == {"create", "patch", "delete"}
    assert {each.on_behalf_of.name for each in mutations if each.key.name == "kept"} == {"frozen"}
    for each in mutations:
        if each.verb == "create":
            assert each.uid == uid(source.get(each.key.kind, ns, each.key.name))


def test_a_dry_run_tries_what_the_real_run_does_and_changes_nothing(source, ns, damaged, proxy):
    def state():
        return [source.list(kind, ns) for kind in ("ConfigMap", "Secret", "ServiceAccount")]

    def restore(**arguments):
        through = proxy(source)
        report = kbackup.restore(damaged, cluster=through.cluster, existing="replace", **arguments)
        tried = {(r.method, name_in(r)) for r in through.requests if r.method != "GET"}
        return [(each.name, each.action, each.reason) for each in report.items], tried

    before = state()
    said, asked = restore(dry_run="server")
    assert state() == before
    done, sent = restore()
    assert said == done
    assert sent - asked == {("PATCH", "gone")}, "nobody can be asked about what does not exist"


def test_a_bug_is_called_one_and_has_a_traceback(source, target, ns, save, cli, monkeypatch):
    source.create(ns, make.config_map("c"))
    backup = save()
    target.new_namespace(ns)
    monkeypatch.setattr(step.Step, "_create", lambda self: self.absent)
    report = kbackup.restore(backup, cluster=target.cluster, allow_partial=True)
    assert actions(report, "fail") == {"ConfigMap/c"}
    assert "kbackup itself failed (AttributeError" in item(report, "ConfigMap", "c").reason
    assert "in _run_step" not in cli("restore", backup.name, on=target).err
    assert "in _run_step" in cli("restore", backup.name, "-v", on=target).err
