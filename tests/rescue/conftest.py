from pathlib import Path

import platformdirs
import pytest

import kbackup
from kbackup.sandbox import Sandbox
from tests.support.kube import Kube


@pytest.fixture(scope="module")
def source():
    """The shared cluster is compacted every five minutes."""
    flags = ["--etcd-compaction-interval=0"]
    binder = ["--pvclaimbinder-sync-period=1s"]
    with Sandbox(api_server_flags=flags, controller_flags=binder) as sandbox:
        yield Kube(sandbox)


@pytest.fixture
def rescue(source, store, ns):
    def rescue(name=None, **arguments):
        return kbackup.rescue(
            store, name, **{"cluster": source.cluster, "namespaces": ns} | arguments
        )

    return rescue


@pytest.fixture(autouse=True)
def default_folder(tmp_path, monkeypatch):
    """Where a rescue goes that cannot be stored as asked. It is never the user's own."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home" / "data"))
    folder = Path(platformdirs.user_data_dir("kbackup"), "backups")
    assert folder.is_relative_to(tmp_path)
    return folder
