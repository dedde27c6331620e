"""Choosing where progress events go."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from kbackup._model.progress import ProgressCallback

ProgressOption = ProgressCallback | bool | None
"""A callback, True for a bar, False for nothing, or None for a bar where someone is watching.

Where standard error is no terminal, True gives a line now and then.
"""


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def reporting(progress: ProgressOption) -> Iterator[ProgressCallback | None]:
    if callable(progress):
        yield progress
    elif progress is not False and in_notebook():
        from kbackup._display.bars import NotebookBar

        yield NotebookBar()
    elif progress is not False and sys.stderr and (progress or sys.stderr.isatty()):
        from kbackup._display.bars import ProgressLines, TerminalBar

        bar = TerminalBar() if sys.stderr.isatty() else ProgressLines()
        try:
            yield bar
        finally:
            bar.close()
    else:
        yield None
