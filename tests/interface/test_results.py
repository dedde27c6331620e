"""`in`, `for`, `len` and `if` give the right answer or a TypeError, and results can be pickled."""

import copy
import importlib
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import pytest
from pydantic import BaseModel

import kbackup
from kbackup._base.schema import Frozen
from kbackup._base.times import now
from kbackup._cluster.errors import ApiError, UnreadableAnswerError
from kbackup._display.displayed import Displayed
from kbackup._volumes.objects import VolumeError
from tests.support import make
from tests.support.offline import written

PUBLIC = [getattr(kbackup, name) for name in kbackup.__all__]
CLASSES = [each for each in PUBLIC if isinstance(each, type)]


@pytest.fixture(scope="module")
def made(source, tmp_path_factory):
    """One result of each sort, from an encrypted backup, and the secrets that they act with."""
    folder, ns = tmp_path_factory.mktemp("results"), source.new_namespace("all-results")
    store, cluster = folder / "store", source.cluster
    public = kbackup.keygen(folder / "key")
    keys = {"identity": (folder / "key").read_text()}
    selected = {"cluster": cluster, "namespaces": ns, "kinds": "secrets", "encrypt_to": public}
    source.create(ns, make.secret("db"), make.secret("kept"))
    kbackup.backup(store, "one", **selected, **keys)
    backup = kbackup.open(store, "one", **keys)
    with kbackup.watch(folder / "live", "live", **selected, **keys) as watch:
        source.patch("Secret", ns, "db", {"data": {"password": make.b64("rotated")}})
        log = kbackup.log(watch.flush())
    diff, plan = (
        kbackup.diff(backup, cluster),
        kbackup.plan(backup, cluster=cluster, existing="update"),
    )
    report = plan.apply()
    times = dict.fromkeys(("restored", "duration", "restore_duration"), 0)
    lists = dict.fromkeys(("differences", "not_exercised", "gaps"), ())
    failed = kbackup.Problem(group="", kind="Secret", namespace=ns, name="db", reason="no")
    names = dict.fromkeys(("backup", "source_version", "sandbox_version"), "x")
    results = [
        *(backup, log, diff, plan, report),
        kbackup.backups(store),
        kbackup.restores(store),
        kbackup.restores(store, report.name, **keys)[0],
        kbackup.history(store, "secret/db", **keys),
        kbackup.status(store, max_age="1ms"),
        kbackup.verify(store, **keys),
        kbackup.prune(store, dry_run=True),
        kbackup.copy_all(store, folder / "copy", **keys),
        kbackup.export(backup, folder / "export"),
        drill := kbackup.Drill(**times, **lists, **names, failures=[failed]),
        kbackup.Drills(store="x", date=now(), items=[drill]),
        kbackup.ClaimFiles(backup="x", items=[kbackup.SavedFile("a", "file", 1, 1, 0o600, now())]),
    ]
    user = source.config["users"][0]["user"]
    secrets = ["AGE-SECRET-KEY", "PRIVATE KEY", make.b64("hunter2-secret"), source.token]
    return {type(each).__name__: each for each in results} | {"secrets": [*secrets, *user.values()]}


RESULTS = [c.__name__ for c in CLASSES if issubclass(c, Displayed) and c is not kbackup.Rescue]


@pytest.mark.parametrize("name", ["Backup", "Diff", "Log", "Plan", "Report", "Restore"])
def test_in_finds_an_object(made, name):
    result, item = made[name], made["Diff"].items[0]
    manifest = make.secret("db")
    there = ["secret/db", "all-results/secrets/db", "db", "secret/d*", item, item.key, manifest]
    absent = ["secret/x", "cm/db", "other/secret/db", "widget/x", item.key._replace(name="x")]
    assert [each for each in there if each not in result] == []
    assert [each for each in absent if each in result] == []
    assert len(result) == len(list(result)) > 0
    with pytest.raises(kbackup.UsageError, match="Unknown kind 'secert'"):
        _ = "secert/db" in result
    with pytest.raises(TypeError, match="not this int"):
        _ = 7 in result


@pytest.mark.parametrize("name", ["Backups", "Verification", "Pruning", "Copies"])
def test_in_finds_a_backup(made, name):
    result = made[name]
    assert ("one" in result, made["Backup"] in result, "two" in result) == (True, True, False)
    with pytest.raises(TypeError):
        _ = made["Diff"].items[0] in result


def test_iteration_gives_the_items(made):
    for name in set(RESULTS) - {"Backup", "Backups", "Restores", "Drill", "Export"}:
        assert tuple(made[name]) == made[name].items, name
        assert all(item in made[name] for item in made[name]), name
    assert list(made["Backup"]) == list(made["Backup"].objects())
    assert made["Report"].name in made["Restores"]
    with pytest.raises(TypeError, match="A listed Restore has no items"):
        list(made["Restores"][0])


def test_a_log_tells_two_changes_of_one_object_apart(made):
    change = made["Log"].items[0]
    assert change.model_copy(update={"time": now()}) not in made["Log"]
    assert change in made["Plan"]


def test_truth_is_right_or_refused(made):
    def truth(result):
        try:
            return bool(result)
        except TypeError:
            return None

    refused = {"Plan", "Report", "Restore", "Pruning", "Copies", "Export", "ClaimFiles"}
    assert {name for name in RESULTS if truth(made[name]) is None} == refused
    assert {name for name in RESULTS if truth(made[name]) is False} == {
        "Status",
        "Drill",
        "Drills",
    }
    assert not any([made["Diff"].only(), made["Log"].only(), made["Status"].items[0]])
    damaged = made["Verification"].items[0].model_copy(update={"ok": False})
    assert not any([damaged, kbackup.Verification(items=[damaged])])


def test_what_is_no_collection_says_so(made):
    models = [c for c in CLASSES if issubclass(c, BaseModel) and not issubclass(c, Displayed)]
    for each in [*(model.model_construct() for model in models), made["Drill"], made["Export"]]:
        for question in (iter, len, lambda each: "name" in each):
            with pytest.raises(TypeError):
                question(each)


@pytest.mark.parametrize("name", RESULTS)
def test_a_pickle_has_the_fields_and_no_secret(made, name):
    data = pickle.dumps(made[name])
    assert [each for each in made["secrets"] if str(each).encode() in data] == []
    again = pickle.loads(pickle.dumps(pickle.loads(data)))
    assert again == made[name] == copy.deepcopy(made[name])
    assert (repr(again), bool(str(again))) == (repr(made[name]), True)


def test_what_an_unpickled_result_cannot_do_fails_clearly(made):
    backup, plan, report, diff, log = (
        pickle.loads(pickle.dumps(made[name]))
        for name in ("Backup", "Plan", "Report", "Diff", "Log")
    )
    acts = [backup.objects, lambda: kbackup.restore(backup), lambda: "db" in backup, plan.apply]
    for act in [*acts, plan.narrow, report.undo, diff.plan, diff.only("secret/db").plan]:
        with pytest.raises(kbackup.UsageError, match="was unpickled"):
            act()
    assert all("secret/db" in each for each in (plan, report, diff, log.only("secret/db")))
    assert copy.deepcopy(made["Plan"]).apply(dry_run=True).complete


class Holder(Frozen):
    _key: str | None = None


def test_any_private_attribute_stays_out_of_a_pickle(source):
    holder = Holder()
    assert pickle.loads(pickle.dumps(holder.model_copy()))._key is None
    holder._key = "hunter2"
    assert b"hunter2" not in pickle.dumps(holder)
    with pytest.raises(kbackup.UsageError, match="This Holder was unpickled"):
        _ = pickle.loads(pickle.dumps(holder))._key
    with pytest.raises(TypeError, match="holds credentials"):
        pickle.dumps(source.cluster)


def test_every_error_can_be_pickled(made):
    report, rescue = made["Report"], importlib.import_module("kbackup._api.rescue")
    errors = [each("why", report) for each in CLASSES if issubclass(each, kbackup.Error)]
    errors += [kbackup.Interrupted(report), rescue._RescueInterrupted(report, "why")]
    errors += [ApiError(409, b"taken"), UnreadableAnswerError("cut"), VolumeError("x", began=False)]
    for error in errors:
        again = pickle.loads(pickle.dumps(error))
        assert (type(again), str(again), vars(again)) == (type(error), str(error), vars(error))


def test_a_process_pool_returns_results_and_raises_errors(store):
    written(store, "one", gaps=[kbackup.Gap(group="", resource="secrets", reason="forbidden")])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(kbackup.open, store, "one").result() == kbackup.open(store, "one")
        with pytest.raises(kbackup.NotFoundError, match="No complete backup"):
            pool.submit(kbackup.open, store).result()


def test_a_history_frame_has_the_values(store):
    for days, value in ((2, "old"), (1, "new")):
        manifest = make.config_map("c", {"key": value}, meta={"namespace": "a"})
        written(store, value, manifest, created=now() - timedelta(days))
    frame = kbackup.history(store, "cm/c").to_dataframe()
    assert list(frame.change) == ["added", "changed"]
    assert list(frame.iloc[1][["path", "before", "after"]]) == ["data.key", "old", "new"]
