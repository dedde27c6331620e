from decimal import Decimal

import pytest

from kbackup._kube.quotas import PodCost, pod_count
from tests.support import make
from tests.support.planning import stored


def container(cpu, **rest):
    return {"resources": {"requests": {"cpu": cpu}}, **rest}


@pytest.mark.parametrize(
    ("spec", "cpu"),
    [
        ({"containers": [container("250m"), container(0.5)]}, "0.75"),
        ({"containers": [container(1)], "initContainers": [container(3), container(2)]}, "3"),
        (
            {
                "containers": [container(1)],
                "initContainers": [container(1, restartPolicy="Always"), container(2)],
            },
            "3",
        ),
        ({"containers": [container(1)], **container(4)}, "4"),
    ],
    ids=["containers add up", "the largest init container", "a sidecar", "the Pod's own"],
)
def test_what_a_pod_requests(spec, cpu):
    assert PodCost(make.any("v1", "Pod", "p", spec=spec)).amounts["requests.cpu"] == Decimal(cpu)


@pytest.mark.parametrize(
    ("workload", "count"),
    [
        (make.job("j", parallelism=5, completions=2), 2),
        (make.job("j", suspend=True), 0),
        (make.workload("ReplicaSet", "bare", 3), 3),
        (make.any("apps/v1", "ReplicaSet", "r", owner=stored(make.deployment("web"))), 0),
    ],
)
def test_how_many_pods_a_workload_runs(workload, count):
    assert pod_count(workload) == count


@pytest.mark.parametrize(("operator", "matches"), [("In", True), ("NotIn", False)])
def test_a_quota_for_one_priority(operator, matches):
    scope = {"scopeName": "PriorityClass", "operator": operator, "values": ["high"]}
    quota = {"spec": {"scopeSelector": {"matchExpressions": [scope]}}}
    assert PodCost(make.pod("p", priorityClassName="high")).is_in_scope_of(quota) == matches
