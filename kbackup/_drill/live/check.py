"""Running the user's check against a drill's copy."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kbackup._base.errors import UsageError
from kbackup._base.threads import poll
from kbackup._cluster.client import Client
from kbackup._cluster.cluster import Cluster
from kbackup.sandbox._processes import Processes

_KEPT_OUTPUT_BYTES = 2000
_QUOTED = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*' """, re.VERBOSE)


@dataclass(frozen=True)
class DrillCopy:
    """The running copy that a live drill gives to its check."""

    cluster: Cluster
    """The cluster, with the drill's namespace as its default."""
    kubeconfig: str
    """A file that says the same. It has a context for each saved namespace, under that name."""
    namespace: str
    namespaces: Mapping[str, str]
    """The drill's namespace for each saved one."""


Check = str | os.PathLike[str] | Sequence[str] | Callable[[DrillCopy], bool | None]


def checked_command(check: Check) -> Sequence[str]:
    """Return a check's words, or raise UsageError if it cannot run. A function has none."""
    if os.name != "posix":
        raise UsageError("A check needs Linux or macOS. On Windows, use WSL.")
    if callable(check):
        return ()
    try:
        words = shlex.split(check) if isinstance(check, str) else check
    except ValueError as error:
        raise UsageError(f"The check cannot be split into words: {error}.") from None
    words = [os.fspath(words)] if isinstance(words, os.PathLike) else list(words)
    if not words:
        raise UsageError("The check is empty. Is a variable unset?")
    if isinstance(check, str) and (operator := _shell_operator(check)):
        raise UsageError(
            f"The check has {operator}, but no shell runs it. Put it into a script or `sh -c`."
        )
    if shutil.which(words[0]) is None:
        raise UsageError(f"The check's program {words[0]!r} is missing, or is not executable.")
    return words


def _shell_operator(text: str) -> str:
    """Return an operator outside quotes. Passed on as an argument, it could let any check pass."""
    unquoted = _QUOTED.sub("", text)
    return found[0] if (found := re.search(r"[|&;<>]+", unquoted)) else ""


def run_check(
    check: Check, client: Client, namespaces: Mapping[str, str], seconds: float
) -> tuple[str, str]:
    """Return why a check failed, or "", and what it said. The first namespace is its default."""
    # Its watchdog removes the credentials and ends the check, even after kill -9.
    with (
        contextlib.closing(Processes()) as guard,
        _copy_for(client, namespaces, guard.folder / "kubeconfig") as copy,
    ):
        if callable(check):
            return _call(check, copy)
        return _run(checked_command(check), copy, seconds, guard)


@contextlib.contextmanager
def _copy_for(client: Client, namespaces: Mapping[str, str], path: Path) -> Iterator[DrillCopy]:
    """Write a kubeconfig that has no other cluster, so that no tool can choose the wrong one."""
    cluster, user = client.transport.connection.for_kubeconfig()
    first = next(iter(namespaces))
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "drill", "cluster": cluster}],
        "users": [{"name": "drill", "user": user}],
        "contexts": [
            {"name": saved, "context": {"cluster": "drill", "user": "drill", "namespace": own}}
            for saved, own in namespaces.items()
        ],
        "current-context": first,
    }
    path.touch(0o600)
    path.write_text(json.dumps(config, default=str))
    with Cluster(path) as own_cluster:
        yield DrillCopy(own_cluster, str(path), namespaces[first], dict(namespaces))


def _call(check: Callable[[DrillCopy], object], copy: DrillCopy) -> tuple[str, str]:
    try:
        result = check(copy)
    except Exception as error:
        return "the check raised an error", f"{type(error).__name__}: {error}"
    if result is None or result is True:
        return "", ""
    if result is False:
        return "the check returned False", ""
    # An exit status is true for a failure, so no other value may count as a pass.
    return "the check returned neither True, False nor None", type(result).__name__


def _run(
    words: Sequence[str], copy: DrillCopy, seconds: float, guard: Processes
) -> tuple[str, str]:
    environment = {**os.environ, "KUBECONFIG": copy.kubeconfig, "DRILL_NAMESPACE": copy.namespace}
    for name in ("HELM_KUBECONTEXT", "HELM_NAMESPACE"):  # They would go before the kubeconfig.
        environment.pop(name, None)
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                words,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            return "the check could not be started", str(error.strerror)
        try:
            guard.adopt_group(process.pid)
            has_ended = poll(lambda: process.poll() is not None, seconds)
        finally:
            _end_with_its_children(process)
        output.seek(max(0, output.seek(0, os.SEEK_END) - _KEPT_OUTPUT_BYTES))
        said = output.read().decode(errors="replace").strip()
    if not has_ended:
        return f"the check did not end within {seconds:g} s", said
    return (f"the check ended with status {process.returncode}" if process.returncode else ""), said


def _end_with_its_children(process: subprocess.Popen[bytes]) -> None:
    """Kill a check's process group, in which a port-forward may still be running."""
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
