"""Filling a control plane, and timing whole processes."""

import asyncio
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks import peers, workload
from kbackup._capture.scope import survey
from kbackup._cluster.client import path_of
from kbackup._cluster.cluster import client_of
from kbackup._kube.builtin_types import builtin_catalog, plural_of
from kbackup._kube.identity import ResourceType
from kbackup._kube.manifests import key_of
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
open(sys.argv[1], "w").write(f"{time.perf_counter() - started} {usage.ru_maxrss * unit / 1e6}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Run:
    seconds: float
    megabytes: float
    out: str = ""
    err: str = ""


def timed(*command) -> Run:
    with tempfile.NamedTemporaryFile("r") as figures, tempfile.TemporaryFile("w+") as out:
        launch = [sys.executable, "-S", "-c", _LAUNCHER, figures.name, *map(str, command)]
        done = subprocess.run(
            launch, stdin=subprocess.DEVNULL, stdout=out, stderr=subprocess.PIPE, text=True
        )
        assert done.returncode == 0, done.stderr[-2000:]
        out.seek(0)
        return Run(*map(float, figures.read().split()), out.read(), done.stderr)


def kbackup(*arguments) -> Run:
    return timed(sys.executable, "-m", "kbackup", *arguments)


def peer(*arguments) -> Run:
    return timed(sys.executable, peers.__file__, *arguments)


def in_turns(contenders, rounds=ROUNDS) -> dict[str, Run]:
    """Taking turns spreads the machine's moods evenly. Gives median times and highest peaks."""
    runs = [{name: run() for name, run in contenders.items()} for _ in range(rounds)]
    summary = {}
    for name in contenders:
        own = [each[name] for each in runs]
        seconds = [run.seconds for run in own]
        summary[name] = Run(
            statistics.median(seconds), max(run.megabytes for run in own), own[-1].out
        )
        print(
            f"  {name}: {', '.join(f'{s:.2f}' for s in seconds)} s, "
            f"{summary[name].megabytes:.0f} MB",
            file=sys.stderr,
        )
    return summary


def post_for(manifest) -> tuple[str, str]:
    key = key_of(manifest)
    custom = ResourceType(key.group, "v1", plural_of(key.kind), key.kind, namespaced=True)
    return path_of(_BUILTIN.by_kind(*key[:2]) or custom, key.namespace), json.dumps(manifest)


def namespace_names(start, stop) -> list[str]:
    return [f"bench-{number:04}" for number in range(start, stop)]


class Plane:
    """A control plane without controllers, so that nothing but the measured work runs."""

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
        self.create(definitions)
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
        """By the server's own count, without the IPAddresses and Leases that it writes itself."""
        lines = self.request("GET", "/metrics").decode().splitlines()
        counters = (line for line in lines if line.startswith("apiserver_request_total{"))
        ours = (
            line for line in counters if not any(r in line for r in ('"ipaddresses"', '"leases"'))
        )
        verbs = ('verb="POST"', 'verb="PATCH"', 'verb="PUT"', 'verb="DELETE"', 'verb="APPLY"')
        return sum(
            int(float(line.rpartition(" ")[2])) for line in ours if any(v in line for v in verbs)
        )


@contextlib.contextmanager
def control_plane():
    with Sandbox(controllers=False, progress=False) as sandbox:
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
