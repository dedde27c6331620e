"""Running the command as a process of its own, and killing it at a chosen point."""

import itertools
import subprocess
import sys


def start(*arguments, **options):
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "stdin": subprocess.DEVNULL,
    } | options
    return subprocess.Popen(
        [sys.executable, "-m", "kbackup", *map(str, arguments)], text=True, **options
    )


def kill_at(proxy, arguments, matches, nth=1):
    """kill -9 once the nth matching request is carried out. False if it never came."""
    counter = itertools.count(1)

    def kill(request):
        request.forward()
        process.kill()
        return request.reset()

    proxy.inject(lambda request: matches(request) and next(counter) == nth, kill)
    process = start(*arguments, "--kubeconfig", proxy.kubeconfig)
    _, errors = process.communicate(timeout=120)
    assert process.returncode in (0, -9), errors
    return process.returncode == -9
