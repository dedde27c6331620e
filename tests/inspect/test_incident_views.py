"""Grouped rows, the tree and the timeline, on results that are built by hand."""

import re
from datetime import UTC, datetime, timedelta
from html import unescape

import pytest

import kbackup
from kbackup import Change, FieldChange
from kbackup._display import html_tree
from kbackup._display.terminal import lines_of

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
SCALED = FieldChange(path="spec.replicas", before=3, after=0)
LAST_APPLIED = 'metadata.annotations["kubectl.kubernetes.io/last-applied-configuration"]'


def change(word, name, *fields, kind="ConfigMap", namespace="shop", model=Change, **more):
    return model(
        group="", kind=kind, namespace=namespace, name=name, change=word, fields=fields, **more
    )


def whole_namespace(word, name, size, **more):
    contents = [change(word, f"lost-{n}-", namespace=name, **more) for n in range(size)]
    return [change(word, name, kind="Namespace", namespace=None, **more), *contents]


def edit(name, before, after, path="data.x", **more):
    return change("changed", name, FieldChange(path=path, before=before, after=after), **more)


def diff_of(*items):
    return kbackup.Diff(first="a", second="b", items=items)


def logged(seconds, word, name, *fields, **more):
    time = NOON + timedelta(seconds=seconds)
    return change(word, name, *fields, model=kbackup.LoggedChange, time=time, **more)


def log_of(*items, minutes=45):
    items = sorted(items, key=lambda item: item.time)
    return kbackup.Log(backup="b", since=NOON, until=NOON + timedelta(minutes=minutes), items=items)


def text_of(result, limit=50):
    return "\n".join(re.sub(" +", " ", line.plain) for line in lines_of(result._view(limit)))


def words_of(page):
    return unescape(re.sub("(<[^>]*>| )+", " ", page.partition("</style>")[2]))


@pytest.fixture
def incident():
    scaled = [change("changed", f"web-{n}-", SCALED, manager="cleanup") for n in range(12)]
    edits = [edit(f"own-{n}-", "old", f"new-{n}-", application="till") for n in range(8)]
    return diff_of(*whole_namespace("removed", "payments", 46), *scaled, *edits)


def test_a_deleted_namespace_and_equal_edits_take_a_row_each(incident):
    for shown in (text_of(incident), words_of(incident._repr_html_())):
        assert "removed Namespace - payments, with 46 objects" in shown
        assert "changed ConfigMap shop 12 objects cleanup" in shown
        assert all(f"new-{n}-" in shown for n in range(8))
    assert text_of(incident).count("spec.replicas") == 1
    assert "payments 47 removed (the whole namespace)\nshop 20 changed" in text_of(incident)
    assert "\n till 8 changed\n (others) 12 changed" in text_of(incident)


def test_the_tree_verbose_output_and_data_have_every_finding(incident):
    tree = incident._repr_html_().partition("By namespace and application")[2]
    whole = text_of(incident, None), incident.model_dump_json(), incident.to_dataframe().to_csv()
    for shown in (tree, *whole):
        assert [item.name for item in incident.items if item.name not in shown] == []
    assert tree.count("set by cleanup") == 12 + 1


def test_an_added_namespace_is_one_row_but_a_surviving_one_is_not():
    survivors = [change("removed", name, namespace="kept") for name in "abc"]
    shown = text_of(diff_of(*whole_namespace("added", "new", 5), *survivors))
    assert "added Namespace - new, with 5 objects\n 5 ConfigMap" in shown
    assert "removed ConfigMap kept c" in shown


def test_edits_are_equal_only_in_value_type_and_author():
    edits = [edit("a", 0, 1), edit("b", 0, 1), edit("c", 0, True), edit("d", 0, 1, manager="x")]
    assert "objects" not in text_of(diff_of(*edits))


@pytest.mark.parametrize("after", ["(hidden)", "postgres://u:(hidden, changed)@db"])
def test_hidden_values_are_not_called_the_same(after):
    shown = text_of(diff_of(*(edit(name, "(hidden)", after, kind="Secret") for name in "abc")))
    assert "whose hidden values may differ, in: a, b, c" in shown
    assert "same edit" not in shown


def test_last_applied_is_folded_away_unless_it_is_all():
    def copy(name):
        return FieldChange(path=LAST_APPLIED, before="{}", after=f"copy-of-{name}")

    diff = diff_of(*(change("changed", name, copy(name), SCALED) for name in "abc"))
    assert "The same edit in: a, b, c" in text_of(diff)
    assert "copy-of" not in text_of(diff) + diff._repr_html_()
    assert "last-applied-configuration" in diff._repr_html_()
    assert "copy-of-b" in text_of(diff, None)
    assert "copy-of-a" in text_of(diff_of(change("changed", "a", copy("a"))))


def test_scattered_removals_do_not_crowd_out_the_edits():
    removed = [change("removed", "c", namespace=f"n{n}") for n in range(300)]
    shown = text_of(diff_of(*removed, *(edit(f"e{n}", 0, f"new-{n}-") for n in range(20))))
    assert all(f"new-{n}-" in shown for n in range(20))
    assert "… and 270 more" in shown


def test_looser_groups_are_made_only_to_save_rows():
    removed = [change("removed", f"c{n}", application=f"app{n % 2}") for n in range(60)]
    edits = [edit(f"e{n}", n, -1) for n in range(60)]
    shown = text_of(diff_of(*removed, *edits))
    assert "removed ConfigMap shop 30 objects of app1" in shown
    assert "Different edits of data.x in: e0, e1" in shown
    assert "objects" not in text_of(diff_of(*removed[:20], *edits[:20]))


def test_a_group_has_a_time_only_if_every_member_has_one():
    items = [edit(name, 0, 1, manager="m", time=NOON) for name in "abc"]
    assert "3 objects m 2030-01-01T12:00:00Z" in text_of(diff_of(*items))
    assert "4 objects m -" in text_of(diff_of(*items, edit("d", 0, 1, manager="m")))


def test_a_tree_that_is_cut_keeps_small_branches_and_counts_the_rest(monkeypatch):
    monkeypatch.setattr(html_tree, "_MOST_LEAVES", 100)
    monkeypatch.setattr(html_tree, "_SAMPLE", 30)
    diff = diff_of(*whole_namespace("removed", "big", 499), *(edit(n, 0, n) for n in "abc"))
    tree = words_of(diff._repr_html_()).partition("By namespace and application")[2]
    assert all(f"ConfigMap {name} " in tree for name in "abc")
    assert tree.count("lost-") == 26
    assert "… and 473 more" in tree


@pytest.mark.slow
@pytest.mark.parametrize("namespaces", [1, 400, 200_000])
def test_pages_of_200_000_findings_are_bounded(namespaces):
    def about(n):
        return {"namespace": f"n{n % namespaces}", "application": f"a{n % 7}", "manager": f"m{n}"}

    fields = [FieldChange(path=f"data.k{n}", before=n, after="x" * 300) for n in range(200_000)]
    items = [logged(n / 100, "changed", f"c{n}", f, **about(n)) for n, f in enumerate(fields)]
    for result in (diff_of(*items), log_of(*items)):
        assert len(result._repr_html_()) < 1_000_000
        assert str(result).count("\n") < 500


@pytest.fixture
def bad_day():
    routine = [logged(n * 130, "added", f"job-{n}", manager="ci") for n in range(20)]
    scaled = [logged(1210 + n, "changed", f"w{n}", SCALED, manager="cleanup") for n in range(12)]
    at = {"model": kbackup.LoggedChange, "time": NOON + timedelta(seconds=1230)}
    return log_of(*routine, *scaled, *whole_namespace("removed", "payments", 46, **at))


def test_an_incident_stands_out_in_the_timeline(bad_day):
    lines = str(bad_day).splitlines()
    assert lines[2:7] == [
        "Changes by author (1m a bar, UTC)",
        "(author unknown)  ····················█·························  47 removed",
        "cleanup           ····················▅·························  12 changed",
        "ci                ▂·▂·▂·▂·▂·▂··▂·▂·▂·▂·▂·▂··▂·▂·▂·▂·▂·▂··▂·▂····  20 added",
        "                                      ^",
    ]
    burst = "from 2030-01-01T12:20:00Z to 2030-01-01T12:21:00Z, with 59 changes: 47 by an unknown"
    assert burst in lines[8]
    assert burst in bad_day._repr_html_()


def test_the_timeline_needs_no_style_sheet_script_or_svg(bad_day):
    page = bad_day._repr_html_().partition("</style>")[2]
    assert not re.search("<(svg|script|style|img)", page)
    heights = [int(each) for each in re.findall(r'"height:(\d+)px', page)]
    assert sorted(heights)[-3:] == [5, 16, 30]


def test_a_burst_outlasts_the_pause_before_a_namespace_is_emptied():
    edits = (logged(10, "changed", f"w{n}", SCALED) for n in range(12))
    removals = (logged(16, "removed", f"c{n}") for n in range(40))
    log = log_of(logged(1, "added", "a"), *edits, *removals, minutes=0.5)
    assert "12:00:10Z to 2030-01-01T12:00:17Z, with 52 changes" in str(log)


def test_even_changes_are_no_burst():
    log = log_of(*(logged(n * 5, "added", f"c{n}", manager=f"m{n % 30}") for n in range(540)))
    assert "Busiest" not in str(log)
    assert "(21 others)" in str(log)


@pytest.mark.parametrize("minutes", [0, 1, 47, 48, 60 * 24 * 23, 60 * 24 * 900])
def test_any_span_fits_the_timeline(minutes):
    log = log_of(logged(0, "added", "a"), logged(minutes * 60, "added", "b"), minutes=minutes)
    (lane,) = log._view(50).timeline.lanes
    assert len(lane.periods) <= 48
    assert lane.periods[0].total() + lane.periods[-1].total() >= 2


def test_a_log_joins_only_changes_that_are_close_in_time():
    times = (0, 1, 2, 600, 601, 602)
    early = logged(0, "removed", "early", namespace="gone")
    at = {"model": kbackup.LoggedChange, "time": NOON + timedelta(minutes=20)}
    edits = (logged(n, "changed", f"w{n}", SCALED) for n in times)
    shown = text_of(log_of(early, *edits, *whole_namespace("removed", "gone", 4, **at)))
    assert shown.count("shop 3 objects") == 2
    assert "removed ConfigMap gone early" in shown
    assert "gone, with 4 objects" in shown


def test_later_changes_do_not_push_an_incident_out_of_a_log(bad_day):
    later = (logged(2000 + n, "added", "c", namespace=f"n{n}") for n in range(200))
    shown = text_of(log_of(*bad_day.items, *later))
    assert all(part in shown for part in ("payments, with 46", "12 objects", "n199 c", "Not shown"))


def report_of(*items, **more):
    return kbackup.Report(backup="b", cluster="c", items=items, **more)


def action(verb, name, reason="why", kind="ConfigMap", namespace="shop", **more):
    about = {"kind": kind, "namespace": namespace, "name": name}
    return kbackup.Action(group="", **about, action=verb, reason=reason, **more)


def test_a_report_groups_its_writes_but_not_away_from_their_warnings():
    report = report_of(
        action("create", "new", "it is missing", kind="Namespace", namespace=None),
        *(action("create", f"c{n}-", f"it is missing; {n}", namespace="new") for n in range(20)),
        *(action("update", f"u{n}-", fields=(SCALED,)) for n in range(12)),
        action("update", "odd", fields=(SCALED,), warnings=("look",)),
    )
    assert "create Namespace - new, with 20 objects it is missing\n" in text_of(report)
    assert "update ConfigMap shop 12 objects why" in text_of(report)
    assert "odd why\n ! look" in text_of(report)
    assert all(item.name in report._repr_html_() for item in report.items)


def test_what_was_never_tried_is_not_called_failed():
    untried = (action("untried", f"c{n}", "interrupted") for n in range(400))
    report = report_of(action("create", "done"), *untried)
    for shown in (text_of(report), words_of(report._repr_html_())):
        assert "untried ConfigMap shop 400 objects" in shown
        assert "fail" not in shown.lower()


def test_the_long_values_of_a_conflict_are_shown_where_they_differ():
    image = "registry.example/" + "team/" * 20 + "web:"
    values = {"before": f"{image}1.0", "after": f"{image}bad", "now": f"{image}1.1"}
    about = {"group": "apps", "kind": "Deployment", "namespace": "shop", "name": "web"}
    shown = text_of(report_of(conflicts=[kbackup.Conflict(**about, path="image", **values)]))
    assert re.search(r'image …\S+web:1.0" …\S+web:bad" …\S+web:1.1"', shown)
    assert "conflicts 1 field changed again" in shown
