import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import kbackup
from kbackup.sandbox import Sandbox
from tests.support.kube import eventually

pytestmark = pytest.mark.extended

OWNER = """
import time
from kbackup.sandbox import Sandbox
with Sandbox(controllers=False) as sandbox:
    servers = [process.pid for process in sandbox._processes._running.values()]
    print(sandbox.kubeconfig.parent, *servers, flush=True)
    time.sleep(120)
"""


def is_running(pid):
    """An orphan that was killed stays a zombie where nothing reaps it."""
    try:
        os.kill(int(pid), 0)
        return sys.platform != "linux" or ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_leaves_nothing_behind(ending):
    command = [
        sys.executable,
        "-c",
        f"import signal; signal.signal(2, signal.default_int_handler){OWNER}",
    ]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as owner:
        folder, *servers = owner.stdout.readline().split()
        assert len(servers) == 2
        assert os.stat(folder).st_mode & 0o777 == 0o700
        owner.send_signal(ending)
    eventually(lambda: not any(map(is_running, servers)) and not Path(folder).exists())


def test_a_server_that_fails_is_quoted():
    with pytest.raises(kbackup.Error, match=r"kube-apiserver exited: .*no-such-flag"):
        Sandbox(api_server_flags=["--no-such-flag"]).start()
