import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import kbackup
from kbackup.sandbox import Sandbox
from kbackup.sandbox._binaries import nearest_version
from tests.support.kube import eventually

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


def test_a_folder_of_programs_is_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("KBACKUP_SANDBOX_BIN", str(tmp_path))
    with pytest.raises(kbackup.UsageError, match="lacks etcd"):
        Sandbox().start()


@pytest.mark.parametrize(
    ("wanted", "nearest"),
    [
        ("v1.29.9-eks-1", "1.29.4"),
        ("1.27", "1.29.4"),
        ("v1.16.0", "1.21.2"),
        ("1.99", "1.34.3"),
        (None, "1.34.3"),
    ],
)
def test_nearest_version(wanted, nearest):
    assert nearest_version(wanted) == nearest
