"""Finding each of the control plane's programs, or fetching it from conda-forge once."""

import logging
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from kbackup._base.arguments import expand_path
from kbackup._base.errors import Error, UsageError
from kbackup._base.programs import fetched
from kbackup._model.progress import Meter

log = logging.getLogger("kbackup")

# The newest conda-forge build of each minor release. Older ones are left out because their
# flags differ; a backup of an older cluster is drilled on the oldest of these.
VERSIONS = (
    "1.21.2",
    "1.22.4",
    "1.23.6",
    "1.24.3",
    "1.25.3",
    "1.29.4",
    "1.30.3",
    "1.31.4",
    "1.32.3",
    "1.33.4",
    "1.34.3",
)
ETCD = "etcd==3.4.16"
_OLDEST_ETCD = (3, 4, 10)  # The first with --unsafe-no-fsync.
_HOW_TO_GET = {
    "etcd": "install it with `brew install etcd` or `apt install etcd-server`",
    "kube-apiserver": "get it with `setup-envtest use`, and set KUBEBUILDER_ASSETS to its folder",
    "kube-controller-manager": "take it from Kubernetes' server binaries, or on macOS build it "
    "in the Kubernetes source with `go build ./cmd/kube-controller-manager`",
}


def version_from(wanted: str) -> str:
    """Return the oldest available release that is at least the wanted one, or else the newest."""
    minor = _minor(wanted or VERSIONS[-1])
    return next((have for have in VERSIONS if _minor(have) >= minor), VERSIONS[-1])


def control_plane(version: str | None, controllers: bool, meter: Meter | None) -> dict[str, Path]:
    """Map each program's name to the user's own if its release fits, or else a fetched one."""
    if sys.platform == "win32":
        raise Error("The sandbox does not run on Windows. Run kbackup in WSL for this.")
    names = ["etcd", "kube-apiserver", *(["kube-controller-manager"] if controllers else [])]
    if setting := os.environ.get("KBACKUP_SANDBOX_BIN"):
        folder = expand_path(setting).absolute()
        if missing := [name for name in names if not (folder / name).exists()]:
            raise UsageError(f"KBACKUP_SANDBOX_BIN ({folder}) lacks {', '.join(missing)}.")
        return {name: folder / name for name in names}
    minor = _minor(version) if version else None
    etcd = next((path for path, has in _own("etcd") if has >= _OLDEST_ETCD), None)
    programs = {"etcd": etcd or _fetch("etcd", [ETCD, "etcd>=3.4.10"], meter)}
    programs["kube-apiserver"] = server = _api_server(minor, meter)
    if controllers:
        programs["kube-controller-manager"] = _controller_manager(server, meter)
    return programs


def has_insecure_port(controller_manager: Path) -> bool:
    """Return whether it listens on a fixed port of every interface, unless it is told not to."""
    return (1, 0) < _version_of(controller_manager) < (1, 22)


def installed(specs: list[str]) -> Path:
    """Return the folder with these packages' programs."""
    return fetched(specs, "The sandbox", "", log.debug)


def _api_server(minor: int | None, meter: Meter | None) -> Path:
    own = [each for each in _own("kube-apiserver") if each[1][1] >= _minor(VERSIONS[0])]
    for path, version in own:
        if minor in (None, version[1]):
            return path
    specs = [f"kubernetes-server=={each}" for each in _by_nearness(minor or _minor(VERSIONS[-1]))]
    try:
        return _fetch("kube-apiserver", specs, meter)
    except Error as error:
        if not own:
            raise
        path, version = own[0]
        log.warning(
            "The sandbox runs %s, which is 1.%d, not 1.%s. %s", path, version[1], minor, error
        )
        return path


def _controller_manager(server: Path, meter: Meter | None) -> Path:
    """Find or fetch a controller manager that is not newer than the API server.

    A newer one would wait for types that are absent.
    """
    name = "kube-controller-manager"
    if server.with_name(name).exists():
        return server.with_name(name)
    minor = _version_of(server)[1]
    if own := next((path for path, has in _own(name) if minor - 1 <= has[1] <= minor), None):
        return own
    not_newer = [each for each in reversed(VERSIONS) if _minor(each) <= minor]
    return _fetch(name, [f"kubernetes-server=={each}" for each in not_newer], meter)


def _fetch(name: str, specs: list[str], meter: Meter | None) -> Path:
    advice = f"kbackup also finds {name} on the PATH: {_HOW_TO_GET[name]}."
    tell = partial((meter or Meter(None, "sandbox")).advance, 0)
    return fetched(specs[:1], "The sandbox", advice, tell, tuple(specs[1:])) / name


def _own(name: str) -> Iterator[tuple[Path, tuple[int, ...]]]:
    """Yield the program in envtest's folder and on the PATH, with its version."""
    for folders in filter(None, map(os.environ.get, ("KUBEBUILDER_ASSETS", "PATH"))):
        if found := shutil.which(name, path=folders):
            yield Path(found).absolute(), _version_of(Path(found))


def _version_of(program: Path) -> tuple[int, ...]:
    """Return a program's version, or zeros if it does not run here."""
    try:
        said = subprocess.run([program, "--version"], capture_output=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        said = b""
    found = re.search(rb"([0-9]+)\.([0-9]+)\.([0-9]+)", said)
    return tuple(map(int, found.groups())) if found else (0, 0, 0)


def _minor(version: str) -> int:
    found = re.match(r"v?1\.([0-9]+)", version)
    if found is None:
        raise UsageError(f"Cannot read the Kubernetes version {version!r}. Write it like 1.34.")
    return int(found[1])


def _by_nearness(minor: int) -> list[str]:
    return sorted(VERSIONS, key=lambda have: (abs(_minor(have) - minor), -_minor(have)))
