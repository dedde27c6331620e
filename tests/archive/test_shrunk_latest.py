"""`latest` is not restored once it has lost over half of what is selected."""

from datetime import timedelta
from pathlib import Path

import pytest

import kbackup
from kbackup._api.stored_backup import opened_of
from kbackup._base.times import now
from kbackup._model.filters import Filters
from tests.support import make
from tests.support.offline import written


def names(store):
    return sorted(each.name for each in kbackup.backups(store))


def maps(count, namespace="shop"):
    return [make.config_map(f"c{n}", meta={"namespace": namespace}) for n in range(count)]


def refusal(store, *more, **filters):
    try:
        opened_of(kbackup.open(store)).refuse_if_doubtful(Filters(**filters), *more)
    except kbackup.UsageError as error:
        return str(error)
    return ""


def test_the_emptied_backup_deletes_nothing(source, ns, save, store, cli):
    ten = [make.config_map(f"c{n}", labels={"a": "b"}) for n in range(10)]
    source.create_many(ns, ten)
    save("good", kinds="cm")
    source.request("DELETE", source.path("ConfigMap", ns), labelSelector="a=b")
    save("emptied", kinds="cm")
    source.create_many(ns, ten)
    for flags in ([], ["--dry-run"], ["--prune", "--yes"]):
        ran = cli("restore", "latest", *flags, on=source)
        assert ran.status == 2
        assert "'emptied' has lost most of the objects that 'good' has (12 down to 2)" in ran.err
    assert len(source.names("ConfigMap", ns)) == 11
    assert cli("restore", "emptied", on=source).status == 0


@pytest.mark.parametrize(
    "kind", ["plain", "key", pytest.param("passphrase", marks=pytest.mark.extended)]
)
def test_the_filters_select_what_was_lost(source, ns, save, store, tmp_path, kind):
    large = source.new_namespace(f"{ns}-large")
    source.create_many(large, [make.config_map(f"c{n}") for n in range(30)])
    source.create_many(ns, [make.config_map(f"c{n}", labels={"a": "b"}) for n in range(9)])
    writing, reading = {
        "plain": ({}, {}),
        "key": ({"encrypt_to": kbackup.keygen(tmp_path / "key")}, {"identity": tmp_path / "key"}),
        "passphrase": ({"passphrase": "open"},) * 2,
    }[kind]
    save("good", namespaces=[ns, large], **writing)
    source.request("DELETE", source.path("ConfigMap", ns), labelSelector="a=b")
    for name in ("shrunk", "last"):
        save(name, namespaces=[ns, large], **writing)
    latest = kbackup.open(store, **reading)
    with pytest.raises(kbackup.UsageError, match=r"'last' has .* selected objects that 'good'"):
        kbackup.plan(latest, cluster=source.cluster, namespaces=ns)
    assert "11 down to 2 in" in kbackup.plan(latest, cluster=source.cluster).warnings[0]


def test_a_loss_that_no_count_shows_is_found_long_after(store):
    secrets = [make.secret(f"s{n}", meta={"namespace": "shop"}) for n in range(2)]
    for number in range(14):
        written(store, f"b{number}", *maps(20), *(secrets if number <= 2 else ()), compared=True)
    assert refusal(store) == refusal(store, namespaces="shop") == refusal(store, kinds="cm") == ""
    for filters in ({"kinds": "secrets"}, {"names": "s1"}):
        assert "'b13' has lost most of the selected objects that 'b2'" in refusal(store, **filters)
    assert "(2 down to 0)" in refusal(store, Filters(names="s*"), namespaces="shop")


def test_a_namespace_that_is_gone_and_a_backup_that_cannot_be_read(store):
    written(store, "good", *maps(9), *maps(30, "other"), compared=True)
    written(store, "last", *maps(30, "other"), compared=True)
    assert "that 'good' has (9 down to 0)" in refusal(store, namespaces="shop")
    assert refusal(store, namespaces="other") == refusal(store, namespaces="typo") == ""
    next(Path(store, "data/good").rglob("index*")).write_bytes(b"rot")
    assert "cannot be read to tell" in refusal(store, namespaces="shop")
    kbackup.delete(store, "good")
    assert refusal(store, namespaces="shop") == ""


@pytest.mark.parametrize("compared", [True, False], ids=["taken", "copied"])
def test_half_is_not_most_and_a_loss_is_accepted_after_30_days(store, compared):
    def put(name, count, days):
        written(store, name, *maps(count), created=now() - timedelta(days), compared=compared)
        return refusal(store)

    assert put("good", 20, 40) == put("half", 10, 39) == ""
    assert "that 'good' has (20 down to 9)" in put("less", 9, 38)
    assert "that 'good' has" in put("later", 9, 20)
    assert put("now", 9, 0) == ""


def test_pods_that_came_and_went_are_no_loss(store):
    pods = [make.pod(f"p{n}", meta={"namespace": "shop"}) for n in range(9)]
    for count in (9, 5, 3, 1):
        written(store, f"b{count}", *maps(2), *maps(30, "other"), *pods[:count], compared=True)
    assert refusal(store, namespaces="shop") == ""


@pytest.mark.parametrize("other", [0, 900], ids=["overall", "in a namespace"])
def test_prune_keeps_the_backup_before_a_decline_in_steps(store, other):
    for count in (40, 28, 20, 14):
        written(store, f"b{count}", *maps(count), *maps(other, "other"), compared=True)
        kbackup.prune(store, keep_last=1)
    assert names(store) == ["b14", "b40"]
    assert "that 'b40' has (40 down to 14)" in refusal(store, namespaces="shop")
    written(store, "fixed", *maps(39), *maps(other, "other"), compared=True)
    kbackup.prune(store, keep_last=1)
    assert names(store) == ["fixed"]


def test_the_step_that_takes_a_decline_over_half_warns(source, ns, save, store):
    source.create_many(ns, [make.config_map(f"c{n}", labels={"n": str(n // 5)}) for n in range(20)])
    warnings = []
    for step in range(5):
        warnings.append(save(f"b{step}", kinds="cm").warnings)
        source.request("DELETE", source.path("ConfigMap", ns), labelSelector=f"n={step}")
    assert warnings[:3] == [(), (), ()]
    assert "that 'b0' has: 22 down to 7 overall" in warnings[3][0]
    assert not any("'b0'" in each for each in warnings[4])
    assert kbackup.status(store).items[0].shrunk


@pytest.mark.parametrize("base_every", ["1h", "0.5s"])
def test_a_log_is_judged_by_what_is_selected(source, ns, store, base_every):
    source.create_many(ns, [make.config_map(f"c{n}") for n in range(9)])
    given = {"cluster": source.cluster, "namespaces": ns, "base_every": base_every}
    with kbackup.watch(store, "live", max_delay="0.4s", kinds="cm,secrets", **given) as watch:
        source.create(ns, make.secret("password"))
        watch.flush()
        source.delete("Secret", ns, "password")
        watch.flush()
    assert refusal(store) == refusal(store, kinds="cm") == ""
    said = refusal(store, kinds="secrets")
    assert "(1 down to 0)" in said
    before = said.partition("--deleted-since ")[2].partition(",")[0]
    assert kbackup.open(store, at=before).get("secret/password")
    opened_of(kbackup.open(store, at=before)).refuse_if_doubtful(Filters(kinds="secrets"))
    opened_of(kbackup.open(store)).refuse_if_doubtful(Filters(kinds="secrets"), moment=before)


def test_no_other_way_to_a_plan_takes_a_shrunk_latest(source, ns, save, store):
    source.create(ns, make.secret("password"), *(make.config_map(f"c{n}") for n in range(5)))
    save("good")
    source.delete("Secret", ns, "password")
    save("last")
    latest, cluster = kbackup.open(store), source.cluster
    whole = kbackup.diff(latest, cluster)
    for way in (
        lambda: kbackup.plan(latest, cluster=cluster).narrow(namespaces=ns).narrow(kinds="secrets"),
        lambda: kbackup.diff(latest, cluster, kinds="secrets").plan(),
        lambda: whole.plan(kinds="secrets"),
        lambda: whole.plan().narrow(kinds="secrets"),
        lambda: kbackup.drill(latest, kinds="secrets"),
    ):
        with pytest.raises(kbackup.UsageError, match="that 'good' has"):
            way()
