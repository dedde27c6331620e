"""Telling whether a process of this machine still exists."""

import os
from pathlib import Path


def this_process() -> str:
    """Name this process so that another on the same machine can tell whether it still exists."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}/{os.getpid()}"
    except OSError:  # It is not Linux, and a heartbeat alone must tell.
        return ""


def has_exited(process: str) -> bool:
    """Return whether the process that `this_process` named is known to be gone."""
    machine, _, pid = process.rpartition("/")
    if not (machine and pid.isdecimal() and machine == this_process().rpartition("/")[0]):
        return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except (OSError, OverflowError):
        pass
    return False
