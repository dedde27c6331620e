"""The picker, driven by the messages that its widget sends, and results under tracebacks."""

import json
import random
import sys
from datetime import UTC, datetime, timedelta

import pytest

import kbackup
from kbackup._display import errors
from tests.support import make
from tests.support.kube import eventually

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
RBAC = "rbac.authorization.k8s.io"
HOSTILE = ['a"); import os; ("', "<img src=x onerror=a()>", "*", "a[bc]", "ab", "\\\n\u202e😀"]


def change(kind, namespace, name, group="", change="removed", model=kbackup.Change, **more):
    return model(group=group, kind=kind, namespace=namespace, name=name, change=change, **more)


ITEMS = (
    change("Namespace", None, "gone"),
    *(change("ConfigMap", "gone", f"c{n}", application="pay") for n in range(2)),
    *(change("ConfigMap", "shop", f"c{n}", application=f"app{n % 2}") for n in range(4)),
    change("Service", "mesh", "web"),
    change("Service", "mesh", "web", "serving.knative.dev"),
    *(change("ClusterRole", None, name, RBAC) for name in HOSTILE),
)


def diff_of(*items):
    return kbackup.Diff(first="a", second="b", items=items)


def rows(picker):
    picker._repr_mimebundle_()
    return picker._widget.state["rows"]


def send(picker, message):
    rows(picker)
    picker._widget._handle_custom_msg(message, [])


def click(picker, what, label, on=True):
    row = next(row for row in rows(picker) if row.get("label") == label)
    send(picker, {what: row["id"], "on": on})


def boxes(picker):
    return {row["label"]: row["ticked"] for row in rows(picker)}


def test_ticks_become_a_call():
    picker = diff_of(*ITEMS, change("Secret", "extra", "new", change="added")).pick()
    assert list(boxes(picker)) == ["Everything", "(cluster)", "shop", "gone", "mesh"]
    with pytest.raises(kbackup.UsageError, match="Nothing is ticked"):
        picker.plan()
    click(picker, "tick", "gone")
    click(picker, "tick", "shop")
    assert picker.code == picker._widget.state["code"] == 'diff.only("ns/gone", "shop/*/*")'
    click(picker, "open", "shop")
    click(picker, "tick", "app1", on=False)
    assert picker.code == 'diff.only("ns/gone", "shop/configmap/c0", "shop/configmap/c2")'
    assert boxes(picker).items() >= {"shop": "some", "app0": "all", "app1": "none"}.items()
    assert repr(picker) == "<Picker 5 of 15 ticked>"


def test_the_call_repeats_any_choice_whatever_the_names():
    log_items = [
        kbackup.LoggedChange(
            **item.model_dump() | {"time": NOON + timedelta(seconds=n), "manager": HOSTILE[n % 6]}
        )
        for n, item in enumerate(ITEMS + ITEMS[:5])
    ]
    log = kbackup.Log(backup="b", since=NOON, until=NOON, items=log_items)
    chance = random.Random(0)
    for name, result in (("diff", diff_of(*ITEMS)), ("log", log)):
        choices = [[item] for item in result.items]
        choices += [chance.sample(result.items, chance.randint(2, 15)) for _ in range(25)]
        for chosen in choices:
            picker = result.pick(chosen)
            expected = tuple(item for item in result.items if item in chosen)
            assert picker.picked.items == expected
            assert eval(picker.code, {name: result, "__builtins__": {}}).items == expected
            assert picker.code.isascii()


def test_a_search_limits_what_a_branch_ticks():
    picker = diff_of(*ITEMS).pick()
    everything = rows(picker)[0]["id"]
    send(picker, {"search": "CONFIGMAP c1"})
    click(picker, "tick", "Everything that matches")
    assert picker.code == 'diff.only("gone/configmap/c1", "shop/configmap/c1")'
    send(picker, {"search": "nothing has this"})
    send(picker, {"tick": everything, "on": True})  # A click on the tree as it was still shown.
    assert len(picker.picked.items) == len(ITEMS)


def test_a_long_branch_comes_in_pages_and_nonsense_is_ignored():
    picker = diff_of(*(change("ConfigMap", "shop", f"c{n}") for n in range(250))).pick()
    click(picker, "open", "shop")
    assert (len(rows(picker)), rows(picker)[-1]["more"]) == (103, "Show more (150 left)")
    for message in (None, {"tick": 999, "on": True}, {"open": "x"}, {"search": 1}):
        send(picker, message)
    for _ in range(2):
        send(picker, {"more": rows(picker)[-1]["id"]})
    assert (rows(picker)[-1]["label"], picker.code) == ("ConfigMap c249", "")


def test_the_still_picture_keeps_text_as_text():
    page = diff_of(*ITEMS).pick(ITEMS)._repr_mimebundle_()["text/html"]
    assert "<img" not in page
    assert "&lt;img" in page


def test_without_the_extra_only_pick_fails(monkeypatch):
    from kbackup._display.picker import widget_class

    widget_class.cache_clear()
    monkeypatch.setitem(sys.modules, "anywidget", None)
    assert "gone, with 2 objects" in diff_of(*ITEMS)._repr_html_()
    with pytest.raises(kbackup.Error, match=r"pip install '\.\[notebook\]'"):
        diff_of(*ITEMS).pick()


def test_what_is_ticked_comes_back_and_nothing_else(source, ns, save):
    source.create(ns, *(make.config_map(name) for name in "abc"), make.secret("db"))
    backup = save()
    for name in "abc":
        source.delete("ConfigMap", ns, name)
    source.patch("Secret", ns, "db", {"data": {"password": make.b64("another-password")}})
    diff = kbackup.diff(backup, source.cluster)
    picker = diff.pick("cm/a")
    click(picker, "open", ns)
    click(picker, "tick", "ConfigMap b")
    click(picker, "open", "Secret db")
    sent = json.dumps([picker._widget.state, picker._repr_mimebundle_()])
    assert "(hidden)" in sent
    assert make.b64("another-password") not in sent
    plan = picker.plan()
    assert plan.items == eval(picker.code, {"diff": diff}).plan().items

    second = plan.pick("cm/b")
    assert second.plan().items == eval(second.code, {"plan": plan}).items
    second.plan().apply()
    assert {item.name for item in kbackup.diff(backup, source.cluster).items} == {"a", "c", "db"}


def test_the_picker_of_a_log_plans_a_revert(source, ns, store):
    source.create(ns, make.config_map("a"), make.config_map("b"))
    with kbackup.watch(store, "live", cluster=source.cluster, namespaces=ns, kinds="cm") as watch:
        for name, manager in (("a", "script"), ("b", "person")):
            source.patch("ConfigMap", ns, name, {"data": {"key": "new"}}, manager=manager)
        log = eventually(lambda: len((found := kbackup.log(watch.flush())).items) == 2 and found)
        picker = log.pick()
        click(picker, "tick", "script")
        assert picker.code == 'log.only(lambda item: item.author == "script")'
        plan = picker.plan(cluster=source.cluster)
    assert [item.name for wave in plan.waves for item in wave] == ["a"]


@pytest.fixture
def shell(monkeypatch, tmp_path):
    """An IPython shell that passes for a notebook's, and leaves no trace in this process."""
    import IPython
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    config = Config(HistoryManager={"enabled": False})
    shell = InteractiveShell(config=config, ipython_dir=str(tmp_path))
    shell.kernel, shell.drawn = object(), []
    monkeypatch.setattr(IPython, "get_ipython", lambda: shell)
    monkeypatch.setattr("IPython.display.display", lambda bundle, raw: shell.drawn.append(bundle))
    errors.draw_results_of_errors()
    shell.user_ns.update(kbackup=kbackup, found=diff_of(*ITEMS))
    return shell


def test_only_an_uncaught_error_with_a_result_draws_it(shell):
    for cell in (
        "1 / 0",
        "raise kbackup.Error('no result')",
        "try: raise kbackup.PartialError('caught', found)\nexcept kbackup.Error: pass",
    ):
        shell.run_cell(cell)
    assert shell.drawn == []
    for error in ("PartialError('partial', found)", "Interrupted(found)"):
        shell.run_cell(f"raise kbackup.{error}")
        assert "gone, with 2 objects" in shell.drawn.pop()["text/html"]
        assert sys.last_value.result is shell.user_ns["found"]


def test_the_call_uses_the_name_that_the_notebook_has(shell):
    assert shell.user_ns["found"].pick("ns/gone").code == 'found.only("ns/gone")'
    whole = shell.user_ns["diff"] = shell.user_ns.pop("found")
    assert whole.without("cm/c0").pick("ns/gone").code.startswith("unnamed_diff.only(")
