"""Where the sandbox finds each program. Other platforms are only pretended."""

import sys

import pytest

import kbackup
from kbackup._base import programs
from kbackup.sandbox import Sandbox, _binaries
from kbackup.sandbox._binaries import ETCD, VERSIONS, control_plane, installed

NEWEST = f"kubernetes-server=={VERSIONS[-1]}"


@pytest.fixture(autouse=True)
def _nothing_of_the_users(monkeypatch, tmp_path):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("KBACKUP_SANDBOX_BIN", raising=False)


@pytest.fixture
def on_path(tmp_path):
    def write(name, says):
        (path := tmp_path / "bin" / name).write_text(f"#!/bin/sh\necho {says}\n")
        path.chmod(0o755)
        return path

    return write


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """The packages that would be fetched."""
    found = []
    monkeypatch.setattr(_binaries, "fetched", lambda specs, *_: found.extend(specs) or tmp_path)
    return found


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
def test_the_nearest_version_is_fetched(asked, wanted, nearest):
    control_plane(wanted, False, None)
    assert asked == [ETCD, f"kubernetes-server=={nearest}"]


def test_an_envtest_folder_lacks_only_the_controller_manager(tmp_path, monkeypatch):
    (tmp_path / "etcd").symlink_to(installed([ETCD]) / "etcd")
    (tmp_path / "kube-apiserver").symlink_to(installed([NEWEST]) / "kube-apiserver")
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    assert control_plane("1.34", True, None) == {
        "etcd": tmp_path / "etcd",
        "kube-apiserver": tmp_path / "kube-apiserver",
        "kube-controller-manager": installed([NEWEST]) / "kube-controller-manager",
    }


def test_programs_on_the_path_count_only_in_a_fitting_version(on_path, asked):
    on_path("etcd", "etcd Version: 3.3.25")
    server = on_path("kube-apiserver", "Kubernetes v1.27.3")
    assert control_plane("1.27", True, None)["kube-apiserver"] == server
    assert asked == [ETCD, "kubernetes-server==1.25.3"]
    etcd = on_path("etcd", "etcd Version: 3.6.1")
    assert control_plane("1.33", False, None)["etcd"] == etcd
    assert asked[2:] == ["kubernetes-server==1.33.4"]


def test_without_a_build_it_says_what_to_install(on_path, tmp_path, monkeypatch, caplog):
    import rattler

    tried = []

    async def solve(_, specs, platforms, **more):
        tried.append((*specs, str(platforms[0])))
        raise rattler.exceptions.SolverError("no candidates")

    monkeypatch.setenv("KBACKUP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(programs, "_mac_runs", lambda processor: processor == "arm64")
    with pytest.raises(kbackup.Error, match=r"for osx-arm64.*brew install etcd.*install-rosetta"):
        control_plane(None, True, None)

    tried.clear()
    on_path("etcd", "etcd Version: 3.6.1")
    monkeypatch.setattr(programs, "_mac_runs", lambda processor: True)
    with pytest.raises(kbackup.Error, match="setup-envtest"):
        control_plane(None, True, None)
    older = "kubernetes-server==1.33.4"
    assert tried[:3] == [(NEWEST, "osx-arm64"), (NEWEST, "osx-64"), (older, "osx-arm64")]

    server = on_path("kube-apiserver", "Kubernetes v1.35.0")
    assert control_plane("1.30", False, None)["kube-apiserver"] == server
    assert "which is 1.35, not 1.30" in caplog.text


def test_windows_is_told_at_once(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(kbackup.Error, match="WSL"):
        control_plane(None, True, None)
    with pytest.raises(kbackup.Error, match=r"on Windows\. Put it on the PATH"):
        programs.fetched(["absent"], "It", "Put it on the PATH.", print)
