"""Filling a control plane, and timing whole processes."""

import asyncio
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import peers, workload
from kbackup._base.threads import poll
from kbackup._capture.scope import survey
from kbackup._cluster.cluster import client_of
from kbackup._cluster.paths import path_of
from kbackup._kube.identity import ResourceType
from kbackup._kube.manifests import key_of
from kbackup._kube.types.builtin import builtin_catalog, plural_of
from kbackup._model.filters import Filters
from kbackup.sandbox import Sandbox

ROUNDS = 3
_BUILTIN = builtin_catalog()

# A child's peak memory starts from its parent's, so the parent must be this small.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
pid = os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ)
_, status, usage = os.wait4(pid, 0)
unit = 1 if sys.platform == "darwin" else 1024
figures = time.perf_counter() - started, usage.ru_maxrss * unit / 1e6, sum(usage[:2])
open(sys.argv[1], "w").write(" ".join(map(str, figures)))
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Run:
    seconds: float
    megabytes: float
    cpu_seconds: float = 0
    out: str = ""
    err: str = ""


def timed(*command) -> Run:
    with _launched(command) as (_, finish):
        return finish()


def in_slices(commands, seconds=1.0) -> dict[str, Run]:
    """Run long commands by turns of a second, so that each meets the same moods of the machine."""
    runs, spent = {}, dict.fromkeys(commands, 0.0)
    with contextlib.ExitStack() as stack:
        started = {}
        while len(runs) < len(commands):
            for name in (name for name in commands if name not in runs):
                began = time.perf_counter()
                if name not in started:
                    started[name] = stack.enter_context(_launched(commands[name]))
                process, finish = started[name]
                os.killpg(process.pid, signal.SIGCONT)
                try:
                    process.wait(seconds)
                except subprocess.TimeoutExpired:
                    os.killpg(process.pid, signal.SIGSTOP)
                spent[name] += time.perf_counter() - began
                if process.returncode is not None:
                    runs[name] = replace(finish(), seconds=spent[name])
    print(
        f"  {', '.join(f'{name}: {each:.1f} s' for name, each in spent.items())}", file=sys.stderr
    )
    return runs


@contextlib.contextmanager
def _launched(command):
    """Yields the launcher's process, and a way to await its Run."""
    with tempfile.TemporaryDirectory() as folder:
        figures, out, err = (Path(folder, name) for name in ("figures", "out", "err"))
        launch = [sys.executable, "-S", "-c", _LAUNCHER, figures, *map(str, command)]
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(
                launch, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, process_group=0
            )

        def finish():
            assert process.wait() == 0, err.read_text()[-2000:]
            return Run(*map(float, figures.read_text().split()), out.read_text(), err.read_text())

        try:
            yield process, finish
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


KBACKUP = (sys.executable, "-m", "kbackup")
PEER = (sys.executable, peers.__file__)


def kbackup(*arguments) -> Run:
    return timed(*KBACKUP, *arguments)


def peer(*arguments) -> Run:
    return timed(*PEER, *arguments)


def in_turns(contenders, rounds=ROUNDS) -> dict[str, Run]:
    """Taking turns spreads the machine's moods evenly. Gives median times and highest peaks."""
    runs = [{name: run() for name, run in contenders.items()} for _ in range(rounds)]
    summary = {}
    for name in contenders:
        own = [each[name] for each in runs]
        seconds = [run.seconds for run in own]
        summary[name] = Run(
            statistics.median(seconds),
            max(run.megabytes for run in own),
            statistics.median(run.cpu_seconds for run in own),
            own[-1].out,
        )
        print(
            f"  {name}: {', '.join(f'{s:.2f}' for s in seconds)} s, "
            f"{summary[name].cpu_seconds:.2f} s of CPU, {summary[name].megabytes:.0f} MB",
            file=sys.stderr,
        )
    return summary


def post_for(manifest) -> tuple[str, str]:
    key = key_of(manifest)
    custom = ResourceType(key.group, "v1", plural_of(key.kind), key.kind, namespaced=True)
    return path_of(_BUILTIN.by_kind(*key[:2]) or custom, key.namespace), json.dumps(manifest)


def posts_in(waves, file: Path) -> Path:
    """Write the requests that the peer `write_floor` sends."""
    lines = ("\n".join(" ".join(post_for(each)) for each in wave) for wave in waves)
    file.write_text("\n\n".join(lines))
    return file


def namespace_names(start, stop) -> list[str]:
    return [f"bench-{number:04}" for number in range(start, stop)]


class Plane:
    """A control plane. Most have no controllers, so that nothing but the measured work runs."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox, self.kubeconfig = sandbox, sandbox.kubeconfig
        self.request = peers.connect(self.kubeconfig)

    def create(self, manifests) -> None:
        remaining, lock = iter(manifests), threading.Lock()

        def work(_):
            while True:
                with lock:
                    manifest = next(remaining, None)
                if manifest is None:
                    return
                self.request("POST", *post_for(manifest))

        with ThreadPoolExecutor(16) as pool:
            list(pool.map(work, range(16)))

    def define(self, definitions) -> None:
        definitions = list(definitions)
        self.create(definitions)
        names = {each["metadata"]["name"] for each in definitions}
        assert poll(lambda: names <= {type.id for type in self.types()}, 300)
        time.sleep(6)  # For five seconds after a CRD is established, the server delays its creates.

    def fill(self, start, stop) -> None:
        names = namespace_names(start, stop)
        print(f"Creating {len(names) * workload.OBJECTS_PER_NAMESPACE:,} objects", file=sys.stderr)
        self.create(map(workload.namespace, names))
        self.create(each for name in names for each in workload.contents(name))

    def types(self) -> list[ResourceType]:
        """Those that a backup lists."""
        return survey(client_of(self.sandbox.cluster), Filters()).types

    def writes(self) -> int:
        return self.requests("POST", "PATCH", "PUT", "DELETE", "APPLY")

    def requests(self, *verbs) -> int:
        """By the server's own count, without the IPAddresses and Leases that it writes itself."""
        lines = self.request("GET", "/metrics").decode().splitlines()
        return sum(
            int(float(line.rpartition(" ")[2]))
            for line in lines
            if line.startswith("apiserver_request_total{")
            and not any(own in line for own in ('"ipaddresses"', '"leases"'))
            and (not verbs or any(f'verb="{verb}"' in line for verb in verbs))
        )


@contextlib.contextmanager
def control_plane(controllers=False):
    with Sandbox(controllers=controllers, progress=False) as sandbox:
        yield Plane(sandbox)


@contextlib.contextmanager
def distant(plane: Plane, seconds: float):
    """A kubeconfig that reaches the plane through a proxy which delays what the client sends."""
    config = json.loads(plane.kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    port = int(cluster["server"].rpartition(":")[2])
    loop = asyncio.new_event_loop()

    async def pump(reader, writer, delay):
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 18):
                loop.call_later(delay, writer.write, data) if delay else writer.write(data)
        loop.call_later(delay, writer.close)

    async def serve(reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        await asyncio.gather(pump(reader, to_server, seconds), pump(from_server, writer, 0))

    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    cluster["server"] = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    path = plane.kubeconfig.with_name("distant")
    path.write_text(json.dumps(config))
    try:
        yield path
    finally:
        time.sleep(4 * seconds)
        loop.call_soon_threadsafe(loop.stop)


def peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def use_dummy_credentials(folder: Path) -> None:
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="benchmark",
        AWS_SECRET_ACCESS_KEY="benchmark-secret",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_CONFIG_FILE=str(folder / "none"),
        AWS_SHARED_CREDENTIALS_FILE=str(folder / "none"),
        AWS_EC2_METADATA_DISABLED="true",
    )
