import json
import random

import pytest

from kbackup._display.field_lines import field_lines
from kbackup._kube.identity import Key
from kbackup._model.redaction import field_changes
from kbackup._model.results import FieldChange


def lines(before, after, bounded=True):
    fields = field_changes(Key("", "Thing", "a", "b"), {"x": before}, {"x": after})
    return [text.strip() for _, text in field_lines(fields, bounded)]


def alerts(count):
    return [
        {"alert": f"A{n}", "expr": f"up{n} == 0", "for": "5m", "labels": {"severity": "page"}}
        for n in range(count)
    ]


def dashboard(edited=(), **style):
    panels = [
        {"type": "graph", "title": f"P{n}", "unit": "bits" if n in edited else "bytes", "w": 8}
        for n in range(3000)
    ]
    return json.dumps({"panels": panels}, **style)


def test_a_removed_item_is_shown_alone():
    rules = alerts(30)
    assert lines(rules, rules[:17] + rules[18:]) == ["x[17]", f"- {json.dumps(rules[17])}"]


def test_an_edited_item_is_told_from_a_removed_neighbour():
    rules = alerts(30)
    after = [*rules[:17], rules[18] | {"for": "1h"}, *rules[19:]]
    removed = ["x[17]", f"- {json.dumps(rules[17])}"]
    assert lines(rules, after) == [*removed, "x[18].for", '- "5m"', '+ "1h"']


def test_a_long_item_is_written_out():
    rule = {"alert": "Down", "annotations": {"text": "word " * 30}, "expr": "up == 0"}
    assert "- expr: up == 0" in lines([*alerts(1), rule], alerts(1))


def test_a_long_list_of_words_shows_the_one_that_differs():
    flags = [f"--flag-{n}" for n in range(90)]
    shown = lines(flags, flags[:70] + flags[71:])
    assert shown[:3] == ["x", "@@ item 68", '"--flag-67"']
    assert [line for line in shown if line[0] in "-+"] == ['- "--flag-70"']


@pytest.mark.parametrize("indent", [None, 2])
def test_each_edit_of_a_large_dashboard_is_shown(indent):
    shown = lines(dashboard(indent=indent), dashboard({5, 2900}, indent=indent))
    assert [line[0] for line in shown if '"unit": "b' in line] == ["-", "+", "-", "+"]
    assert sum('"bits"' in line for line in shown) == 2
    assert all(title in "".join(shown) for title in ('"P5"', '"P2900"'))
    assert max(map(len, shown)) < 120


def test_a_rewritten_text_shows_both_sides():
    shown = lines("old\n" * 100, "new\n" * 100)
    assert {"- old", "+ new", "… 92 more lines"} <= set(shown)


def test_trailing_space_can_be_seen():
    assert lines("a\nb", "a\nb ")[-2:] == ['- "b"', '+ "b "']


@pytest.mark.parametrize("bounded", [True, False])
def test_the_two_sides_of_an_edit_never_look_the_same(bounded):
    chance = random.Random(1)
    for _ in range(300):
        letters = chance.choice(["a", "ab ", "a" * 150 + "\n", "ab,\n"])
        before = "".join(chance.choices(letters, k=chance.randrange(1, 900)))
        at = chance.randrange(len(before))
        after = before[:at] + "Z" + before[at + chance.randrange(3) :]
        for wrap in (str, lambda text: [text, "b"], lambda text: [{"k": text, "l": 1}]):
            assert any("Z" in line for line in lines(wrap(before), wrap(after), bounded))


def test_no_change_of_a_list_goes_unshown():
    chance, rules = random.Random(2), alerts(5)
    for _ in range(300):
        before, after = (chance.choices(rules, k=chance.randrange(6)) for _ in range(2))
        assert bool(lines(before, after)) == (before != after)


def test_a_text_that_grows_long_differs_only_where_it_grew():
    before = "word " * 23
    _, removed, added = lines(before, before + "and more")
    assert added == f"+{removed[1:]} and more"


def test_hidden_values_are_quoted_once():
    shown = field_lines([FieldChange(path="x", before="(hidden)", after="(hidden)")], True)
    assert [text.strip() for _, text in shown] == ["x", '- "(hidden)"', '+ "(hidden)"']
