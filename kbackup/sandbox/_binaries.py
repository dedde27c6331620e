"""Finding the control plane's programs, or fetching them from conda-forge once."""

import os
import re
from functools import partial
from pathlib import Path

from kbackup._base.arguments import expand_path
from kbackup._base.errors import UsageError
from kbackup._base.programs import fetched
from kbackup._model.progress import Meter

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
_ETCD = "3.4.16"
_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager")


def nearest_version(wanted: str | None) -> str:
    """The available release nearest to the wanted one; of two equally near, the newer."""
    if not wanted:
        return VERSIONS[-1]
    found = re.match(r"v?1\.([0-9]+)", wanted)
    if found is None:
        raise UsageError(f"Cannot read the Kubernetes version {wanted!r}. Write it like 1.34.")
    return min(reversed(VERSIONS), key=lambda have: abs(int(have.split(".")[1]) - int(found[1])))


def version_from(wanted: str) -> str:
    """The oldest available release that is not older than the wanted one, or else the newest."""
    minor = int(wanted.split(".")[1]) if wanted else 1000
    return next((have for have in VERSIONS if int(have.split(".")[1]) >= minor), VERSIONS[-1])


def control_plane(version: str | None, meter: Meter | None) -> Path:
    if setting := os.environ.get("KBACKUP_SANDBOX_BIN"):
        folder = expand_path(setting).absolute()
        if missing := [name for name in _PROGRAMS if not (folder / name).exists()]:
            raise UsageError(f"KBACKUP_SANDBOX_BIN ({folder}) lacks {', '.join(missing)}.")
        return folder
    return installed([f"kubernetes-server=={nearest_version(version)}", f"etcd=={_ETCD}"], meter)


def installed(specs: list[str], meter: Meter | None = None) -> Path:
    """The folder with these packages' programs."""
    advice = f"Or set KBACKUP_SANDBOX_BIN to a folder that holds {', '.join(_PROGRAMS)}."
    return fetched(
        specs, "The sandbox", advice, partial((meter or Meter(None, "sandbox")).advance, 0)
    )
