"""`status`, and the hints that let it and `latest` read few records."""

import random
import shutil
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import kbackup
from kbackup.stores import FileStore
from tests.support.offline import GAP, written


def test_one_healthy_cluster_hides_no_other(put, cli, store):
    put("p1", hours=3, objects=20)
    put("p2", hours=1, objects=4)
    put("p3", gaps=(GAP,), objects=4)
    put("d1", "<b>dev", hours=5)
    put("q1", "qa", gaps=(GAP,))
    put("e1", "emptied")
    shutil.rmtree(Path(store, "data/e1"))
    written(store, "safety", safety=True)

    ran = cli("status", "--max-age", "2h", "--expect", "prod,edge", "-o", "json")
    rows = {each["cluster"]: each for each in ran.json["items"]}
    states = {name: row["state"] for name, row in rows.items()}
    bad = {"<b>dev": "stale", "edge": "missing", "emptied": "damaged", "qa": "partial"}
    assert (ran.status, states) == (1, bad | {"prod": "ok"})
    assert all(f"is {state}" in ran.err and name in ran.err for name, state in bad.items())
    prod = [rows["prod"][name] for name in ("backup", "objects", "trend", "gaps", "shrunk")]
    assert prod == ["p2", 4, -16, 1, True]
    assert rows["<b>dev"]["timeline"][-4:] == ["none", "complete", "none", "none"]

    assert (
        cli("status", "--max-age", "2h", "--exclude", "*dev,qa", "--exclude", "emptied").status == 0
    )
    assert cli("status", "--max-age", "2h", "--cluster-name", "prod").status == 0
    listed = cli("list", "--max-age", "2h")
    assert (listed.status, "dev (everything) is stale" in listed.err) == (1, True)
    assert cli("list", "--max-age", "2h", "--cluster-name", "prod").status == 0

    text = cli("status", "--max-age", "2h", "-o", "prometheus").out
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    found = {s.labels["cluster"]: s.value for s in samples if s.name == "kbackup_series_ok"}
    assert found == {"<b>dev": 0, "emptied": 0, "qa": 0, "prod": 1}
    page = kbackup.status(store, max_age="2h")._repr_html_()
    assert ("&lt;b&gt;dev" in page, "<b>" in page, page.count('title="none"') > 100) == (
        True,
        False,
        True,
    )


def test_a_generator_excludes_every_cluster_that_it_names(put, store):
    for name in ("prod", "dev", "qa"):
        put(f"{name}-1", name)
    status = kbackup.status(store, exclude=(name for name in ("dev", "qa")))
    assert [each.cluster for each in status.items] == ["prod"]


def test_nothing_to_judge_is_not_healthy(put, cli, store):
    ran = cli("status", "-o", "prometheus")
    assert (ran.status, ran.out, "right bucket and prefix" in ran.err) == (1, "", True)
    put("p1")
    for flags in (["--exclude", "*"], ["--label", "a=b"], ["--cluster-name", "prd"]):
        assert cli("status", *flags).status == 1
    Path(store, "commits/broken.json").write_text("{")
    ran = cli("status")
    assert (ran.status, "broken.json" in ran.err) == (1, True)
    assert cli("list", "--max-age", "2h").status == 1


class Counting(FileStore):
    def __init__(self, folder):
        super().__init__(folder)
        self.records = []

    def open(self, key):
        self.records += [key] if key.startswith("commits/") else []
        return super().open(key)


def test_the_records_read_follow_the_series_and_not_the_backups(put, store):
    for number in range(90):
        put(f"b{number}", f"cluster{number % 3}", hours=100 - number)
    for call, most in (
        (lambda store: kbackup.open(store, cluster_name="cluster1"), 8),
        (kbackup.status, 13),
        (lambda store: kbackup.prune(store, cluster_name="cluster1", dry_run=True), 37),
    ):
        counting = Counting(store)
        call(counting)
        assert len(counting.records) <= most
    assert len(list(Path(store, "hints").iterdir())) == 1


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_hints_never_change_an_answer(put, store, tmp_path, seed):
    """Others write, delete and reuse names without knowing of hints, which may also be damaged."""
    chance, hints = random.Random(seed), Path(store, "hints")

    def answers():
        rows = kbackup.status(store, max_age="50h").items
        latest = {
            row.cluster: row.backup and kbackup.open(store, cluster_name=row.cluster)
            for row in rows
        }
        return (
            [(row.cluster, row.state, row.backup, row.trend, row.backups) for row in rows],
            {name: found and (found.name, found.warnings) for name, found in latest.items()},
        )

    for step in range(50):
        name = f"b{chance.randrange(25)}"
        if Path(store, f"commits/{name}.json").exists():
            kbackup.delete(store, name)
        before = {each: each.read_bytes() for each in hints.glob("*")}
        gaps = (GAP,) if chance.random() < 0.3 else ()
        put(
            name,
            chance.choice("abc"),
            chance.uniform(0, 99),
            objects=chance.randint(1, 9),
            gaps=gaps,
        )
        if before and chance.random() < 0.5:
            for each in hints.glob("*"):
                each.unlink()
            for each, content in before.items():
                each.write_bytes(content[: -1 if chance.random() < 0.1 else None])
        if step % 5 == 4 and hints.exists():
            hinted = answers()
            hints.rename(tmp_path / "aside")
            assert answers() == hinted
            (tmp_path / "aside").rename(hints)
    assert hints.exists()
