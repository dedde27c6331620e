import gc

import pytest

import kbackup
from kbackup._base.schema import fields_of
from kbackup._restore.types import (
    Create,
    Fail,
    Resume,
    Skip,
    Unchanged,
    Unreadable,
    Update,
    as_action,
)
from kbackup._rules.context import Context
from tests.support import make
from tests.support.planning import decided, stored

SAVED = stored(make.config_map("c"))
SAME = stored(SAVED, "live")
OTHER = stored(make.config_map("c", {"key": "other"}), "live")
ENDING = stored(SAVED, "live", deletionTimestamp="2026-01-01T00:00:00Z")
BEGUN = stored(OTHER, "live", annotations={"kbackup.io/pending": SAVED["metadata"]["uid"]})
ANOTHERS = stored(SAVED, "live", annotations={"kbackup.io/pending": "another"})
NAMESPACE = stored(make.any("v1", "Namespace", "shop"))
ROLE = stored(make.role("r", "ClusterRole"))
OTHER_ROLE = stored(make.role("r", "ClusterRole", verbs=["list"]), "live")
ACCOUNT = stored(make.account("default", imagePullSecrets=[{"name": "s"}]))
BLANK = stored(make.account("default"), "live")
CHILD = stored(make.secret("s", owner=SAVED))
SHARED = {"candidate": {"asked_for": False}}
UPDATE, FAIL = {"existing": "update"}, {"existing": "fail"}


@pytest.mark.parametrize(
    ("saved", "live", "options", "expected", "reason"),
    [
        (SAVED, None, {}, Create, "it is missing"),
        (SAVED, None, {"namespace_map": {"shop": "copy"}}, Create, "from ConfigMap shop/c"),
        (SAVED, ENDING, FAIL, Create, "its deletion is awaited"),
        (ENDING, None, {}, Skip, "being deleted when it was saved"),
        (SAVED, SAME, UPDATE, Unchanged, "as it was saved"),
        (SAVED, OTHER, {}, Skip, "differs in data.key"),
        (SAVED, OTHER, UPDATE, Update, "differs in data.key"),
        (SAVED, OTHER, {"existing": "replace"}, Update, "differs in data.key"),
        (SAVED, SAME, FAIL, Fail, "exists already"),
        (SAVED, BEGUN, FAIL, Resume, "interrupted restore"),
        (SAVED, ANOTHERS, {}, Unchanged, "as it was saved"),
        (SAVED, Unreadable("HTTP 403", True), {}, Create, "or it may exist"),
        (NAMESPACE, Unreadable("HTTP 403", True), {}, Skip, "taken to exist"),
        (NAMESPACE, Unreadable("HTTP 500", False), {}, Create, "HTTP 500"),
        (NAMESPACE, stored(NAMESPACE, "live"), FAIL, Unchanged, "as it was saved"),
        (ROLE, None, SHARED, Create, "what is selected needs it"),
        (ROLE, OTHER_ROLE, SHARED | UPDATE, Skip, "others may share it"),
        (ROLE, OTHER_ROLE, UPDATE, Update, "differs in rules"),
        (ACCOUNT, BLANK, FAIL, Update, "filled in"),
        (CHILD, stored(make.secret("s"), "live"), {"saved": [SAVED]}, Unchanged, "as it was"),
        (CHILD, stored(make.secret("s"), "live"), {"saved": [SAVED]} | UPDATE, Update, "owner"),
        (CHILD, stored(make.secret("s"), "live"), UPDATE, Unchanged, "as it was saved"),
        (stored(make.any("v1", "Node", "n")), None, {}, Skip, "the old cluster"),
    ],
)
def test_decisions(saved, live, options, expected, reason):
    decision = decided(saved, live, **options)
    assert type(decision) is expected
    assert reason in decision.reason


def test_an_update_knows_what_it_saw_and_hides_secret_values():
    live = stored(make.secret("s", "newer"), "live")
    decision = decided(stored(make.secret("s")), live, **UPDATE)
    assert (decision.live_uid, len(decision.fingerprints)) == ("live", 1)
    assert [(f.path, f.before, f.after) for f in decision.fields] == [
        ("data.password", "(hidden)", "(hidden)")
    ]


def test_a_decision_is_frozen():
    with pytest.raises(AttributeError):
        decided(SAVED).reason = "changed"


@pytest.mark.parametrize("live", [None, SAME, OTHER])
def test_an_action_is_what_validation_would_make(live):
    action = as_action(decided(SAVED, live, **UPDATE), 2, warnings=("late",))
    validated = kbackup.Action(**fields_of(action))
    assert action == validated
    assert action.model_dump_json() == validated.model_dump_json()
    assert (action.name, action.wave, action.warnings) == ("c", 2, ("late",))


def test_comparing_a_service_leaves_nothing_for_the_garbage_collector():
    def service(address):
        return make.any(
            "v1", "Service", "web", spec={"clusterIP": address, "ports": [{"port": 80}]}
        )

    saved, live = stored(service("127.96.0.5")), stored(service("127.96.0.6"), "live")
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        decision = decided(saved, live, **UPDATE)
        gc.collect()
        left = [each for each in gc.garbage if isinstance(each, Context)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert (type(decision), left) == (Unchanged, [])
