"""What the scenarios share. Each yields rows of: work, target, result, and whether it is met."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from benchmarks.harness import Plane, Run, kbackup, peer
from kbackup import keygen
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

    @cached_property
    def identity(self) -> Path:
        keygen(self.folder / "identity")
        return self.folder / "identity"

    @cached_property
    def writer_key(self) -> Path:
        keygen(self.folder / "writer", writer_for="bench", identity=self.identity)
        return self.folder / "writer"

    @property
    def reading(self) -> list:
        """The flags that open the store's backups, and check their signatures."""
        return ["--store", self.store, "--identity", self.identity]

    def backup(self, *flags, expected=None, kubeconfig=None) -> Run:
        """Take a backup. Unless the flags say otherwise, it is encrypted and signed."""
        store = [] if "--store" in flags else ["--store", self.store]
        if not {"--encrypt-to", "--no-encryption"}.intersection(flags):
            store += ["--writer-key", self.writer_key]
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
