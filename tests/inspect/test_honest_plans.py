"""A plan writes what it shows, and names what it leaves."""

import pytest

import kbackup
from tests.restore.test_prune import DENY_ALL, remaining
from tests.support import make
from tests.support.checks import actions


@pytest.fixture
def backup(source, ns, save):
    source.create(ns, make.config_map("a"), make.config_map("b"), make.config_map("same"))
    backup = save()
    for name in "ab":
        source.delete("ConfigMap", ns, name)
    return backup


def test_an_edited_plan_or_diff_is_refused(source, ns, backup):
    plan, diff = kbackup.plan(backup, cluster=source.cluster), kbackup.diff(backup, source.cluster)
    cut = plan.model_copy(update={"items": plan.items[:1]})
    for call in (cut.apply, cut.narrow, diff.model_copy(update={"items": diff.items[:1]}).plan):
        with pytest.raises(kbackup.UsageError, match="was edited"):
            call()
    assert source.get("ConfigMap", ns, "a") is None
    assert actions(plan.model_copy().apply(), "create") == {"ConfigMap/a", "ConfigMap/b"}


def test_a_diffs_plan_names_what_was_added_and_remains(source, ns, backup):
    source.create(ns, DENY_ALL, make.secret("gone-again"))
    diff = kbackup.diff(backup, source.cluster)
    source.delete("Secret", ns, "gone-again")
    assert remaining(diff.plan(existing="skip")).keys() == {"NetworkPolicy/deny-all"}
    assert not diff.plan().narrow(kinds="cm").added
    report = diff.plan().apply()
    assert remaining(report).keys() == {"NetworkPolicy/deny-all"}
    assert "deny-all" in report.warnings[0]


def test_a_generator_selects_what_it_yields(source, backup):
    report = kbackup.restore(backup, cluster=source.cluster, names=(name for name in "a"))
    assert actions(report, "create") == {"ConfigMap/a"}
