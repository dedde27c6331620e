import pytest
from msgspec.structs import replace

from kbackup._kube.identity import Key
from kbackup._restore.plan.order import order, owners_outside
from kbackup._restore.types import Fail, Relations
from tests.support import make
from tests.support.planning import decided, stored


def new(manifest, **arguments):
    return decided(stored(manifest), **arguments)


def live(manifest):
    return decided(stored(manifest), stored(manifest, "live"))


def failing(manifest, cause="rule"):
    return Fail(candidate=new(manifest).candidate, reason="no", cause=cause)


def needing(name, other):
    needs = (Key.of("ConfigMap", other, "shop"),)
    return replace(new(make.config_map(name)), relations=Relations(needs=needs, requires=needs))


def planned(*decisions, live_uid=""):
    by_source = {decision.candidate.entry.key: decision for decision in decisions}
    return order(by_source, {key: (key, live_uid) for key in owners_outside(by_source)})


NAMESPACE = make.any("v1", "Namespace", "shop")
WEB = make.deployment("web")
HISTORY = make.any("apps/v1", "ControllerRevision", "web-1", owner=stored(WEB))
CHILD = make.secret("child", owner=stored(make.config_map("parent")))
HOOK = make.webhook("shop", {"url": "https://127.0.0.1"})
HOOK["metadata"]["name"] = "hook"
QUOTA = make.any("v1", "ResourceQuota", "quota", spec={})


@pytest.mark.parametrize(
    ("decisions", "waves"),
    [
        (
            [new(HOOK), new(WEB), new(QUOTA), new(make.pod("pod")), new(NAMESPACE)],
            "shop | pod | quota | web | hook",
        ),
        ([new(make.config_map("a")), new(make.secret("b")), live(NAMESPACE)], "a b"),
        ([new(make.binding("b", "Role", "r")), new(make.role("r"))], "r | b"),
        ([new(make.config_map("parent")), new(CHILD)], "child | parent"),
        ([needing("a", "b"), needing("b", "c"), new(make.config_map("c"))], "c | b | a"),
    ],
)
def test_waves(decisions, waves):
    names = [" ".join(d.key.name for d in wave.decisions) for wave in planned(*decisions).waves]
    assert " | ".join(names) == waves


@pytest.mark.parametrize(
    ("decisions", "action", "reason"),
    [
        ([new(HISTORY), new(WEB)], "create", "it is missing"),
        ([new(HISTORY), live(WEB)], "skip", "its Deployment is live"),
        ([new(WEB), failing(NAMESPACE)], "fail", "it needs Namespace shop"),
        ([new(WEB), failing(NAMESPACE, "damaged")], "create", "it is missing"),
        ([new(make.stateful_set("db")), failing(make.claim("data-db-1"))], "fail", "data-db-1"),
        ([needing("a", "b"), needing("b", "c"), failing(make.config_map("c"))], "fail", "shop/b"),
        ([new(WEB, candidate={"unserved": "not served"})], "fail", "not served"),
    ],
)
def test_what_others_mean_for_the_first(decisions, action, reason):
    decision = planned(*decisions).by_key[decisions[0].key]
    assert decision.action == action
    assert reason in decision.reason


def test_an_owner_outside_the_plan_is_linked_if_live_and_else_dropped():
    (linked,) = planned(new(CHILD), live_uid="there").writes
    assert ([o.live_uid for o in linked.relations.owners], linked.warnings) == (["there"], ())
    (dropped,) = planned(new(CHILD)).writes
    assert dropped.relations.owners == ()
    assert "left unowned" in dropped.warnings[0]


def test_a_cycle_is_broken_and_its_need_no_longer_required():
    plan = planned(needing("a", "b"), needing("b", "a"))
    ((first, second),) = plan.broken
    assert [decision.key for decision in plan.writes] == [first, second]
    assert second not in plan.requires(plan.by_key[first])
    assert first in plan.requires(plan.by_key[second])


def test_decisions_that_do_not_change_are_not_copied():
    decisions = [new(NAMESPACE), new(WEB), live(make.config_map("c"))]
    plan = planned(*decisions)
    assert all(plan.by_key[decision.key] is decision for decision in decisions)
