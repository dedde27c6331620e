"""`RestoreContext.follows`: a write that is made only if another succeeds."""

import pytest

from kbackup._api.plans import as_plan
from kbackup._api.stored_backup import opened_of
from kbackup._model.filters import Filters
from kbackup._model.restore_options import RestoreOptions
from kbackup._restore.planning import plan_restore
from kbackup.rules import rule
from tests.support import make
from tests.support.checks import item


@pytest.mark.parametrize("fails", ["never", "in the plan", "on the server"])
def test_a_follower_is_written_only_after_a_success(source, ns, save, fails):
    @rule("ConfigMap", stage="rewrite")
    def chain(manifest, restore):
        name = restore.source.name
        if name == "first" and fails == "in the plan":
            restore.fail("it is not wanted")
        if before := {"second": "first", "third": "second"}.get(name):
            restore.follows("ConfigMap", before)

    source.create(ns, *map(make.config_map, ("first", "second", "third")))
    backup = save()
    change = {"data": {"key": "new"}, "immutable": fails == "on the server"}
    source.patch("ConfigMap", ns, "first", change)
    source.patch("ConfigMap", ns, "second", {"data": {"key": "new"}})
    source.delete("ConfigMap", ns, "third")
    objects, options = opened_of(backup).at(), RestoreOptions(existing="update")
    ready = plan_restore(objects, source.cluster, Filters(), options, None, extra_rules=[chain])
    plan = as_plan(ready, source.cluster)
    report = plan.apply(allow_partial=True)
    assert (item(plan, "ConfigMap", "third").action == "fail") == (fails == "in the plan")
    second, third = (source.get("ConfigMap", ns, name) for name in ("second", "third"))
    if fails == "never":
        assert second["data"] == third["data"] == {"key": "value"}
    else:
        assert (second["data"], third) == ({"key": "new"}, None)
        assert f"it needs ConfigMap {ns}/first" in item(report, "ConfigMap", "second").reason
