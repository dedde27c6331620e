"""A file of Prometheus metrics, for node_exporter's textfile collector."""

import contextlib
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

import kbackup
from kbackup._base.text import decode_text

_HELP = {
    "last_run_timestamp_seconds": "When the last backup ended.",
    "last_run_success": "1 if the last backup was complete.",
    "last_success_timestamp_seconds": "When the last complete backup ended.",
    "objects": "Objects in the last backup.",
    "gaps": "Gaps in the last backup.",
    "duration_seconds": "How long the last backup took.",
}


def measured(take: Callable[[], "kbackup.Backup"], file: str | None) -> "kbackup.Backup":
    """Take a backup, and write the file however that ends."""
    if file is None:
        return take()
    started, backup = time.monotonic(), None
    try:
        backup = take()
    except BaseException as error:
        backup = getattr(error, "result", None)
        with contextlib.suppress(kbackup.Error):  # The backup's own failure matters more.
            _write(Path(file), backup, time.monotonic() - started)
        raise
    _write(Path(file), backup, time.monotonic() - started)
    return backup


def _write(path: Path, backup: "kbackup.Backup | None", seconds: float) -> None:
    now, complete = round(time.time(), 3), bool(backup and backup.complete)
    values = {
        "last_run_timestamp_seconds": now,
        "last_run_success": int(complete),
        "last_success_timestamp_seconds": now if complete else _earlier_success(path),
        "objects": backup.object_count if backup else 0,
        "gaps": len(backup.gaps) if backup else 0,
        "duration_seconds": round(seconds, 3),
    }
    text = "".join(
        f"# HELP kbackup_{name} {_HELP[name]}\n# TYPE kbackup_{name} gauge\n"
        f"kbackup_{name} {value}\n"
        for name, value in values.items()
    )
    temporary = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        temporary.write_text(text)
        temporary.replace(path)  # The collector must never see half a file.
    except OSError as error:
        raise kbackup.Error(
            f"The backup is stored, but {path} cannot be written: {error.strerror}."
        ) from None


def _earlier_success(path: Path) -> str:
    with contextlib.suppress(OSError, kbackup.Error):
        text = decode_text(path.read_bytes(), path)
        if found := re.search(r"^kbackup_last_success_timestamp_seconds ([0-9.]+)\s", text, re.M):
            return found[1]
    return "0"
