import io
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import nbclient
import nbformat
import pytest
from rich.console import Console

import kbackup
from kbackup import Report
from tests.support import make
from tests.support.offline import written

HOSTILE = "<img src=x onerror=a()>[red]$x$\x1b]0;title\x07"


@pytest.fixture
def results(source, store):
    def saved(name, value):
        role = make.role(
            HOSTILE, annotations={"note": value}, meta={"namespace": "default", "uid": "u"}
        )
        gap = kbackup.Gap(group="", resource="pods", reason=HOSTILE, accepted=True)
        return written(store, name, role, gaps=(gap,), source=kbackup.Source(id="x", name=HOSTILE))

    first, second = saved("first", HOSTILE), saved("second", f"a\n{HOSTILE}")
    plan = kbackup.plan(first, cluster=source.cluster)
    history = kbackup.history(store, f"role/{HOSTILE}")
    return [
        kbackup.backups(store),
        first,
        kbackup.diff(first, second),
        plan,
        plan.apply(dry_run=True),
        history,
    ]


def test_users_text_stays_text(results):
    for result in results:
        parser, tags, text = HTMLParser(), [], []
        parser.handle_starttag, parser.handle_data = (
            lambda tag, _, seen=tags: seen.append(tag),
            text.append,
        )
        parser.feed(result._repr_html_())
        assert not {"img", "script"} & set(tags)
        assert "<img src=x onerror=a()>" in "".join(text)

        screen = io.StringIO()
        Console(file=screen, force_terminal=True, width=300).print(result)
        assert "[red]" in screen.getvalue()
        assert "\x1b]" not in screen.getvalue() + str(result) + repr(result)


def test_every_result_has_a_short_repr_and_a_frame(results):
    for result in results:
        assert len(repr(result)) < 160
        assert len(result.to_dataframe()) >= 1


def test_every_cell_aligns_itself_since_jupyterlab_outranks_our_style_sheet(results):
    for result in results:
        cells = re.findall("<t[dh][ >][^>]*", result._repr_html_())
        assert cells
        assert all('style="text-align:left"' in cell for cell in cells)


@pytest.mark.slow
def test_html_is_bounded():
    long = kbackup.FieldChange(path="data.x", before="a\n" * 5000, after="b" * 10**6)
    common = {"group": "", "kind": "ConfigMap", "namespace": "a", "reason": "r"}
    items = [
        kbackup.Action(
            **common,
            name=f"c{n}",
            action="fail" if n % 2 else "update",
            wave=n % 500 + 1,
            fields=(long,),
        )
        for n in range(200_000)
    ]
    html = Report(backup="b", cluster="c", items=items, dry_run="client")._repr_html_()
    assert len(html) < 1_000_000
    assert "100,000 objects" in html


@pytest.mark.slow
def test_the_recovery_notebook_runs(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[2] / "docs/recovery.ipynb", as_version=4)
    client = nbclient.NotebookClient(
        notebook, timeout=200, resources={"metadata": {"path": str(tmp_path)}}
    )
    messages, process = [], client.process_message
    client.process_message = lambda message, *rest: (
        messages.append(str(message["content"])) or process(message, *rest)
    )
    client.execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    html = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    expected = ("Changes by author", "payments, with", "wave 1", "Conflicts", "3 changed")
    assert [text for text in expected if text not in html] == []
    assert any("<progress" in message for message in messages)


def test_every_view_shows_the_rule_and_the_line_that_differ(source, ns, save, store):
    rules = [{"apiGroups": [""], "resources": [f"things{n}"], "verbs": ["get"]} for n in range(30)]
    panels = [{"title": f"Panel {n}", "unit": "bytes"} for n in range(400)]

    def dashboards():
        return {"line": json.dumps(panels), "text": json.dumps(panels, indent=2)}

    source.create(ns, make.role("r") | {"rules": rules}, make.config_map("c", dashboards()))
    good = save("good")
    panels[390]["unit"] = "furlongs"
    source.patch("Role", ns, "r", {"rules": rules[:25] + rules[26:]})
    source.patch("ConfigMap", ns, "c", {"data": dashboards()})
    bad = save("bad")
    plan = kbackup.plan(good, cluster=source.cluster, existing="update")
    histories = [kbackup.history(store, name, namespace=ns) for name in ("role/r", "cm/c")]
    for results in ([kbackup.diff(good, bad)], [plan], [plan.apply()], histories):
        for render in (str, lambda result: result._repr_html_()):
            shown = "".join(map(render, results))
            assert re.findall(r"things\d+", shown) == ["things25"]
            assert shown.count("furlongs") == 2
