"""Progress, as events that a callback or a bar consumes."""

import threading
from collections.abc import Callable
from typing import Literal

from kbackup._base.schema import Frozen
from kbackup._base.stopping import check_interrupted

ProgressStage = Literal[
    "backup",
    "rescue",
    "log",
    "plan",
    "restore",
    "wait",
    "diff",
    "export",
    "files",
    "fetch",
    "verify",
    "copy",
    "import",
    "sandbox",
]


class Progress(Frozen):
    """How far one stage of a call has come. Each stage ends with one `finished` event."""

    stage: ProgressStage
    done: int
    total: int | None = None
    detail: str = ""
    finished: bool = False


ProgressCallback = Callable[[Progress], None]


class Meter:
    """Counts one stage's work from any thread, and calls back from one at a time."""

    def __init__(
        self, callback: ProgressCallback | None, stage: ProgressStage, total: int | None = None
    ) -> None:
        self.total = total
        self._callback = callback
        self._stage = stage
        self._done = 0
        self._lock = threading.Lock()

    def __enter__(self) -> "Meter":
        self.advance(0)
        return self

    def __exit__(self, *_: object) -> None:
        self.advance(0, finished=True)

    def advance(self, count: int = 1, detail: str = "", *, finished: bool = False) -> None:
        if count:  # Long loops that wait for nothing still count their work.
            check_interrupted()
        with self._lock:
            if self._callback is None:
                return
            self._done += count
            callback, self._callback = self._callback, None if finished else self._callback
            callback(
                Progress(
                    stage=self._stage,
                    done=self._done,
                    total=self.total,
                    detail=detail,
                    finished=finished,
                )
            )
