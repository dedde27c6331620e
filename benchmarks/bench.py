"""What the scenarios share. Each yields rows of: work, target, result, and whether it is met."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.harness import Plane, Run, kbackup, peer
from kbackup._cluster.paths import path_of


@dataclass
class Bench:
    plane: Plane
    folder: Path
    bucket: str
    chart: dict[str, Run] = field(default_factory=dict)

    @property
    def store(self) -> Path:
        return self.folder / "store"

    def backup(self, *flags, expected=None, kubeconfig=None) -> Run:
        store = [] if "--store" in flags else ["--store", self.store]
        run = kbackup(
            "backup",
            *flags,
            *store,
            "--kubeconfig",
            kubeconfig or self.plane.kubeconfig,
            "-o",
            "json",
        )
        result = json.loads(run.out)
        assert result["point_in_time"]
        assert expected in (None, result["objects"]), result
        return run

    def floor(self):
        paths = [path_of(type) for type in self.plane.types()]
        return lambda: peer("read_floor", self.plane.kubeconfig, *paths)


def counted(run: Run, expected: int, count=int) -> Run:
    assert count(run.out) == expected, (count(run.out), expected)
    run.out = ""
    return run
