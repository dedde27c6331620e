"""An empty list is what a comprehension gives when nothing is broken. It never means "all"."""

import pytest

import kbackup
from kbackup._base.arguments import checked
from tests.support import make

SELECTING = ("namespaces", "kinds", "names", "or_selectors", "helm_releases")


@pytest.fixture
def saved(source, ns, save):
    source.create(ns, make.config_map("a"), make.config_map("b"))
    return save(kinds="cm")


def test_every_call_refuses_an_empty_selecting_filter(source, saved, store, tmp_path):
    here = {"cluster": source.cluster}
    plan, diff = kbackup.plan(saved, **here), kbackup.diff(saved, source.cluster)
    calls = [
        lambda **f: kbackup.backup(store, **here, **f),
        lambda **f: kbackup.restore(saved, existing="update", prune=True, **here, **f),
        lambda **f: kbackup.plan(saved, **here, **f),
        lambda **f: kbackup.diff(saved, source.cluster, **f),
        lambda **f: kbackup.export(saved, tmp_path / "exported", **f),
        lambda **f: kbackup.rescue(store, **here, **f),
        lambda **f: kbackup.watch(store, "live", **here, **f),
        lambda **f: kbackup.schedule("s3://b/p", "s", image="i", cron="@daily", **f),
        lambda **f: kbackup.prune(store, own_series=True, keep_last=1, **here, **f),
        lambda **f: kbackup.import_backup(tmp_path, store, **f),
        lambda **f: kbackup.log(saved, **f),
        lambda **f: kbackup.drill(saved, **f),
        lambda **f: list(saved.objects(**f)),
        plan.narrow,
        diff.plan,
    ]
    for call in calls:
        for name in SELECTING:
            for empty in ([], (), set(), {}.keys(), (each for each in ())):
                with pytest.raises(kbackup.UsageError, match=f"Invalid {name}: an empty list"):
                    call(**{name: empty})
        for name in ("selector", "namespace_selector", "or_selectors"):
            with pytest.raises(kbackup.UsageError, match="it is empty"):
                call(**{name: " "})
    assert [each.name for each in kbackup.backups(store)] == [saved.name]


@pytest.mark.parametrize(
    "flag",
    ["-n", "-k", "-l", "--name", "--or-selector", "--namespace-selector", "--helm-release"],
)
def test_an_unset_variable_is_wrong_usage(cli, source, flag):
    ran = cli("backup", flag, "", on=source)
    assert ran.status == 2
    assert "empty" in ran.err


def test_a_call_may_read_a_generator_twice():
    @checked
    def call(**filters):
        return list(filters["names"]), list(filters["names"])

    assert call(names=(name for name in "ab")) == (["a", "b"], ["a", "b"])


def test_an_empty_exclusion_excludes_nothing(saved):
    assert list(saved.objects(exclude_kinds=[], exclude_namespaces=[])) == list(saved.objects())


def test_stored_filters_take_the_same_backup_again(source, saved, store):
    stored = kbackup.open(store, saved.name).filters
    assert stored.model_dump(mode="json")["names"] == []
    again = kbackup.backup(store, cluster=source.cluster, **stored.model_dump())
    assert (again.filters, again.series) == (stored, saved.series)
    with pytest.raises(kbackup.UsageError, match="an empty list"):
        kbackup.plan(saved, cluster=source.cluster, **stored.model_dump() | {"names": []})
