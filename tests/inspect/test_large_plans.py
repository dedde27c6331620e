import re

import pytest

import kbackup
from kbackup import Report
from kbackup._display.html import to_html
from kbackup._display.terminal import lines_of


def action(verb, name, reason="why", kind="ConfigMap", namespace="shop", **more):
    return kbackup.Action(
        group="", kind=kind, namespace=namespace, name=name, action=verb, reason=reason, **more
    )


def view_of(items, limit=15, **more):
    return Report(backup="b", cluster="c", items=items, dry_run="client", **more)._view(limit)


def text_of(view):
    return "\n".join(re.sub(" +", " ", line.plain) for line in lines_of(view))


MANY = [action("create", f"c{n}", namespace=f"n{n % 100}") for n in range(5000)]


def test_a_large_plan_opens_with_counts_that_add_up():
    text = text_of(view_of([*MANY, action("replace", "db", kind="Service", namespace="zoo")]))
    assert "NAMESPACE REPLACE CREATE\nzoo 1 -\nn0 - 50\n" in text
    assert "(87 others) - 4,350" in text
    assert "KIND REPLACE CREATE\nService 1 -\nConfigMap - 5,000" in text
    assert text.index("By namespace") < text.index("To be written")


def test_a_small_plan_has_its_warnings_under_their_objects():
    text = text_of(view_of([action("create", "a", warnings=("look",))]))
    assert "create ConfigMap shop a why\n ! look" in text
    assert "By namespace" not in text


@pytest.mark.parametrize("render", [text_of, to_html])
def test_no_warning_failure_or_deletion_is_behind_the_limit(render):
    items, expected = list(MANY), []
    for n in range(70):
        items += [
            action("replace", f"replaced-{n}-"),
            action("delete", f"deleted-{n}-"),
            action("fail", f"failed-{n}-"),
            action("create", f"w{n}", warnings=(f"warned-{n}-",)),
            action("unchanged", f"u{n}", warnings=(f"unchanged-{n}-",)),
        ]
        words = ("replaced", "deleted", "failed", "warned", "unchanged", "notice", "gap")
        expected += [f"{word}-{n}-" for word in words]
    gaps = [kbackup.Gap(group="", resource="pods", reason=f"gap-{n}-") for n in range(70)]
    shown = render(view_of(items, gaps=gaps, warnings=[f"notice-{n}-" for n in range(70)]))
    assert [each for each in expected if each not in shown] == []


def test_thousands_of_like_warnings_and_failures_take_a_row_each():
    items = [action("create", f"c{n}", warnings=("it is odd",)) for n in range(5000)]
    items += [action("fail", f"f{n}", f'"f{n}" is forbidden') for n in range(5000)]
    items += [action("fail", "last", "another cause")]
    text = text_of(view_of(items))
    assert "ConfigMap shop 5,000 objects it is odd\n c0, c1," in text
    assert 'fail ConfigMap shop 5,000 objects "NAME" is forbidden' in text
    assert "fail ConfigMap shop last another cause" in text
    assert text.count("\n") < 50
    assert text_of(view_of(items, limit=None)).count("it is odd") == 5000


def test_a_plan_names_its_source_and_what_was_added_since():
    policy = {"group": "networking.k8s.io", "kind": "NetworkPolicy", "namespace": "shop"}
    added = kbackup.Problem(**policy, name="deny-all", reason="why")
    text = text_of(view_of(MANY, added=[added], source="staging"))
    assert "saved from another cluster, staging" in text
    assert "and left\nKIND NAMESPACE NAME REASON\nNetworkPolicy shop deny-all why" in text
