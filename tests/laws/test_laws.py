"""The laws of restore and undo, for random applications and random damage.

1. After a restore with `replace` and `prune`, the selection equals the backup.
2. After its undo, the selection equals the damaged state, also if the restore was interrupted.
3. Nothing outside the selection changes.
4. Whatever is gone afterwards is in a safety backup, or is made again by a controller.
5. A report that is complete has no exception.

The first two allow the limits and the exceptions in excuses.py, if the report names them. Five of
six seeds meet the bad luck in luck.py. `LAW_SEEDS=0-199` chooses the seeds,
 and pytest's `-rP` shows the counts. A seed fixes the objects and the damage, but
not the controllers' timing.
"""

import os
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from kbackup.sandbox import Sandbox
from tests.laws.application import DEFINITIONS
from tests.laws.trial import Trial
from tests.support.kube import Kube

pytestmark = pytest.mark.extended

# Each seed may choose four node ports, and a server keeps at most 128 from being assigned.
SEEDS_PER_SANDBOX = 25


def batches():
    seeds = []
    for part in os.environ.get("LAW_SEEDS", "0-5").split(","):
        first, _, last = part.partition("-")
        seeds += range(int(first), int(last or first) + 1)
    return [seeds[n : n + SEEDS_PER_SANDBOX] for n in range(0, len(seeds), SEEDS_PER_SANDBOX)]


@pytest.fixture
def kube():
    with Sandbox(
        api_server_flags=["--service-node-port-range=20000-32767"],
        controller_flags=["--pvclaimbinder-sync-period=1s"],
    ) as sandbox:
        kube = Kube(sandbox)
        # The garbage collector would take half a minute to notice kinds that came after it.
        sandbox._processes.stop("kube-controller-manager")
        kube.define(*DEFINITIONS)
        sandbox._start_controllers()
        yield kube


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seeds", batches(), ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}")
def test_restore_and_undo_keep_their_laws(kube, seeds, tmp_path):
    def run(place, seed):
        trial = Trial(kube, seed, place, tmp_path / str(seed))
        try:
            trial.run()
        except Exception:
            trial.violations.append(traceback.format_exc())
        (trial.folder / "steps.txt").write_text("\n".join([*trial.app.steps, *trial.violations]))
        return trial

    with ThreadPoolExecutor(4) as pool:
        trials = list(pool.map(run, range(len(seeds)), seeds))
    counts = sum((trial.counts for trial in trials), Counter())
    counts["seeds passed"] = sum(not trial.violations for trial in trials)
    for name, count in sorted(counts.items()):
        print(f"{count:6} {name}")
    broken = [f"{trial.app.ns}: {each}" for trial in trials for each in trial.violations]
    assert not broken, "\n".join([f"Each seed's steps.txt is under {tmp_path}.", *broken])
    if len(seeds) >= 6:
        for stage in ("restore", "undo"):
            excused = sum(n for name, n in counts.items() if name.startswith(f"{stage} excused"))
            assert counts[f"{stage} mended"] > 2 * excused
