"""`make bench`. It prints a table, and with --chart draws the comparison of backups.

Name scenarios to run only those.
"""

import argparse
import compileall
import tempfile
from html import escape
from pathlib import Path

import kbackup
import kbackup_plugins
from benchmarks import workload
from benchmarks.backing_up import backup_20k, heavy_objects, large, many_types, signing, start_up
from benchmarks.bench import Bench
from benchmarks.dumps import dumps
from benchmarks.far_away import far_away
from benchmarks.harness import Run, control_plane, use_dummy_credentials
from benchmarks.importing import etcd_snapshot
from benchmarks.realistic import realistic
from benchmarks.rescuing import rescue
from benchmarks.restoring import latency, planning, restore_20k
from benchmarks.volumes import volume_data
from benchmarks.watching import continuous
from benchmarks.years import years
from tests.support.object_stores import running_minio

# In this order, because `large` adds to the cluster.
ON_THE_REFERENCE_CLUSTER = (backup_20k, signing, restore_20k, latency, planning, continuous, large)
ON_THEIR_OWN = (
    realistic,
    heavy_objects,
    many_types,
    far_away,
    rescue,
    etcd_snapshot,
    years,
    volume_data,
    dumps,
)
_MET = {True: "yes", False: "**no**", None: ""}


def measure(chosen: list[str], chart: Path | None):
    if "start_up" in chosen:
        yield from start_up()
    with tempfile.TemporaryDirectory() as folder:
        use_dummy_credentials(Path(folder))
        with running_minio() as minio, control_plane() as plane:
            bench = Bench(plane, Path(folder), minio.url())
            scenarios = [each for each in ON_THE_REFERENCE_CLUSTER if each.__name__ in chosen]
            if scenarios:
                plane.define([workload.definition()])
                plane.fill(0, 100)
                bench.backup("small")
            for scenario in scenarios:
                yield from scenario(bench)
                if chart and scenario is backup_20k:
                    chart.write_text(bar_chart(bench.chart))
        for scenario in ON_THEIR_OWN:
            if scenario.__name__ in chosen:
                yield from scenario(bench)


def bar_chart(runs: dict[str, Run]) -> str:
    longest, parts = max(run.seconds for run in runs.values()), []
    for row, (name, run) in enumerate(sorted(runs.items(), key=lambda item: item[1].seconds)):
        y, width = 44 + 28 * row, 380 * run.seconds / longest
        colour = "#2f81f7" if name.startswith("kbackup") else "#8b949e"
        parts += [
            f'<text x="200" y="{y + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="210" y="{y}" width="{width:.0f}" height="20" rx="3" fill="{colour}"/>',
            f'<text x="{218 + width:.0f}" y="{y + 14}">'
            f"{run.seconds:.1f} s, {run.megabytes:.0f} MB</text>",
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="730" height="{56 + 28 * len(runs)}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="#fff"/>\n'
        '<text x="16" y="26" font-weight="bold">'
        "Reading 20,000 objects: wall time and peak memory</text>\n" + "\n".join(parts) + "</svg>\n"
    )


def main() -> None:
    every = [each.__name__ for each in (start_up, *ON_THE_REFERENCE_CLUSTER, *ON_THEIR_OWN)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=", ".join(every))
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - set(every):
        parser.error(f"unknown scenarios: {', '.join(unknown)}")
    # As pip does on installing. Otherwise each run could spend its start compiling.
    for package in (kbackup, kbackup_plugins):
        compileall.compile_dir(Path(package.__file__).parent, quiet=1)
    print("| Work | Target | Measured | Met |\n|---|---|---|---|")
    for work, target, measured, met in measure(arguments.scenarios or every, arguments.chart):
        print(f"| {work} | {target} | {measured} | {_MET[met]} |", flush=True)


main()
