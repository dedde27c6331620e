"""A restore hook that must succeed is owed until it has. tests/node runs such hooks."""

import pytest

import kbackup
from tests.node.application import hook
from tests.support import make
from tests.support.checks import assert_unmarked, item


@pytest.mark.parametrize("on_error", ["Fail", "Continue"])
def test_a_rerun_is_not_complete_while_the_hook_is_owed(source, ns, save, on_error):
    web = make.deployment("web", replicas=1)
    annotations = hook("restore", "true", on_error=on_error, wait_timeout="0.1s")
    web["spec"]["template"]["metadata"]["annotations"] = annotations
    source.create(ns, web)
    backup, copy = save(kinds="deploy"), f"{ns}-copy"
    given = {"cluster": source.cluster, "namespace_map": {ns: copy}, "allow_partial": True}
    for _ in range(2):
        report = kbackup.restore(backup, hooks=True, **given)
        assert report.complete == (on_error == "Continue")
    if on_error == "Fail":
        assert "restore hook ran in 0 Pods" in item(report, "Deployment", "web").reason
        assert kbackup.restore(backup, hooks=False, **given).complete
    assert_unmarked(source, copy, "Deployment")
