"""Showing progress: as a bar, or as lines where no bar can be drawn."""

import contextlib
import sys
import threading
import time
from html import escape
from typing import Any

from kbackup._display.view import printable
from kbackup._model.progress import Progress

_TITLES = {
    "backup": "Backing up",
    "rescue": "Rescuing",
    "log": "Reading the log",
    "plan": "Planning",
    "restore": "Restoring",
    "wait": "Waiting",
    "diff": "Comparing",
    "files": "Listing files",
    "fetch": "Fetching files",
    "export": "Exporting",
    "verify": "Verifying",
    "copy": "Copying",
    "import": "Importing",
    "sandbox": "Sandbox",
}
_NOTEBOOK_REFRESH_SECONDS = 0.2
_SECONDS_BETWEEN_LINES = 15.0


def _count(event: Progress) -> str:
    if event.total is None:
        return f"{event.done:,}" if event.done else ""
    return f"{event.done:,}/{event.total:,}"


class TerminalBar:
    """Draws progress events as a bar on standard error."""

    def __init__(self) -> None:
        self._bar: Any = None

    def __call__(self, event: Progress) -> None:
        if event.finished:
            self.close()
            return
        if self._bar is None:
            self._start()
        self._bar.update(
            self._task,
            description=_TITLES[event.stage],
            completed=event.done,
            total=event.total,
            count=_count(event),
            detail=event.detail,
        )

    def _start(self) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(bar_width=24),
            progress.TextColumn("{task.fields[count]}"),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[detail]}", style="dim", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=None, count="", detail="")
        self._bar.start()

    def close(self) -> None:
        if self._bar is not None:
            with contextlib.suppress(OSError):  # The terminal has closed.
                self._bar.stop()
            self._bar = None


class ProgressLines:
    """Prints the latest event to standard error now and then, also while no new one comes."""

    def __init__(self) -> None:
        self._latest: Progress | None = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._print_lines, daemon=True)
        self._thread.start()

    def __call__(self, event: Progress) -> None:
        self._latest = None if event.finished else event

    def _print_lines(self) -> None:
        started = time.monotonic()
        while not self._closed.wait(_SECONDS_BETWEEN_LINES):
            if event := self._latest:
                elapsed = f"({time.monotonic() - started:.0f} s)"
                parts = (_TITLES[event.stage], _count(event), printable(event.detail), elapsed)
                try:
                    print(" ".join(filter(None, parts)), file=sys.stderr, flush=True)
                except OSError:  # The reader has gone, which is no reason to disturb the work.
                    return

    def close(self) -> None:
        self._closed.set()
        self._thread.join()


class NotebookBar:
    """A plain <progress> element, which needs no widget extension."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._shown_at = 0.0

    def __call__(self, event: Progress) -> None:
        from IPython.display import display

        due = time.monotonic() - self._shown_at > _NOTEBOOK_REFRESH_SECONDS
        if not (due or event.finished or event.done == 0):
            return
        self._shown_at = time.monotonic()
        value = f'value="{event.done}" max="{event.total}"' if event.total else ""
        text = f"{_TITLES[event.stage]} {_count(event)} {event.detail}"
        html = f"<div><progress {value}></progress> {escape(text)}</div>"
        bundle = {"text/html": html, "text/plain": text}
        if event.finished:
            bundle = {"text/html": "", "text/plain": ""}
        if self._handle is None:
            self._handle = display(bundle, raw=True, display_id=True)  # type: ignore[no-untyped-call]
        else:
            self._handle.update(bundle, raw=True)
