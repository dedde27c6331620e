import re
from pathlib import Path

import pytest

import kbackup
from tests.support import make


def test_every_plan_repeats_the_warnings_about_latest(source, store, save):
    save("whole")
    save("damaged")
    Path(store, "commits/damaged.json").write_text("{")
    backup = kbackup.open(store)
    (warning,) = (each for each in backup.warnings if "passing over" in each)
    plan = kbackup.plan(backup, cluster=source.cluster)
    from_diff = kbackup.diff(backup, source.cluster).plan()
    for result in (plan, plan.narrow(kinds="cm"), plan.apply(dry_run=True), from_diff):
        assert warning in result.warnings


@pytest.mark.parametrize("base_every", ["1h", "0.5s"])
def test_latest_says_when_much_was_deleted(source, ns, store, watch, cli, base_every):
    running = watch(kinds="cm", base_every=base_every)
    source.create_many(ns, [make.config_map(f"c{n}") for n in range(12)])
    source.delete("ConfigMap", ns, "c0")
    source.create(ns, make.config_map("c0"))
    running.flush()

    def warnings(*arguments):
        ran = cli("restore", *arguments, "--dry-run", "-o", "json", on=source)
        assert all(warning in ran.err for warning in ran.json["warnings"])
        return " ".join(ran.json["warnings"])

    assert warnings("latest") == ""
    for n in range(12):
        source.delete("ConfigMap", ns, f"c{n}")
    moment = running.flush().coverage[-1][1]
    refused = cli("restore", "latest", "--dry-run", on=source)
    said = refused.err
    assert (refused.status, "(14 down to 2)" in said) == (2, True)
    assert warnings("live") == warnings("latest", "--at", moment.isoformat()) == ""
    before = re.search(r"--deleted-since (\S+),", said)[1]
    for option in ("--at", "--deleted-since"):
        ran = cli("restore", "latest", option, before, "--dry-run", "-o", "json", on=source)
        assert ran.json["counts"]["create"] == 12
