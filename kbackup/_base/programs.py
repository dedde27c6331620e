"""Fetching programs from conda-forge, once."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs

from kbackup._base.errors import Error, missing_extra


def fetched(
    specs: list[str],
    feature: str,
    advice: str,
    tell: Callable[[str], object],
    otherwise: tuple[str, ...] = (),
) -> Path:
    """Return the folder with these packages' programs. `advice` says how to do without fetching.

    If they are not built for this machine, the first of `otherwise` that is takes their place.
    """
    cache = Path(os.environ.get("KBACKUP_CACHE") or platformdirs.user_cache_dir("kbackup"))
    prefix = cache / f"env-{hashlib.sha256(' '.join(specs).encode()).hexdigest()[:12]}"
    ready = prefix / ".ready"
    if ready.exists():
        return prefix / "bin"
    if sys.platform == "win32":
        raise Error(f"{', '.join(specs)} cannot be fetched on Windows. {advice}")
    import asyncio
    import fcntl

    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ready.exists():
            tell(f"fetching {', '.join(specs)} from conda-forge, once")
            shutil.rmtree(prefix, ignore_errors=True)
            choices = [specs, *([each] for each in otherwise)]
            # In a thread, because a notebook's own event loop is already running in this one.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(asyncio.run, _install(choices, prefix, cache, feature, advice)).result()
            ready.touch()
    return prefix / "bin"


def platforms() -> list[str]:
    """Return conda's names for the builds that this machine runs, the native one first."""
    if sys.platform == "darwin":
        builds = {"arm64": "osx-arm64", "x86_64": "osx-64"}
        return [name for processor, name in builds.items() if _mac_runs(processor)]
    processor = platform.machine()
    return [f"{platform.system().lower()}-{'64' if processor == 'x86_64' else processor}"]


def _mac_runs(processor: str) -> bool:
    """Return whether this Mac runs programs built for the processor.

    Python's own processor does not tell, since Python may run under Rosetta.
    """
    command = ["/usr/bin/arch", f"-{processor}", "/usr/bin/true"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


async def _install(
    choices: list[list[str]], prefix: Path, cache: Path, feature: str, advice: str
) -> None:
    try:
        import rattler
        from rattler.exceptions import SolverError
    except ImportError:
        raise Error(f"{missing_extra(feature, 'sandbox')} {advice}") from None
    wanted, runnable = ", ".join(choices[0]), platforms()
    try:
        gateway = rattler.Gateway(cache_dir=cache / "repodata")
        for specs in choices:
            for name in runnable:
                try:
                    records = await rattler.solve(
                        ["conda-forge"],
                        specs,
                        gateway=gateway,
                        platforms=[rattler.Subdir(name), "noarch"],
                        virtual_packages=rattler.VirtualPackage.detect(),
                    )
                except SolverError:
                    continue
                await rattler.install(records, prefix, cache / "packages", show_progress=False)
                return
    except Exception as error:
        raise Error(f"Cannot fetch {wanted} from conda-forge: {error}. {advice}") from error
    if runnable == ["osx-arm64"]:
        advice += " An Intel build needs Rosetta: softwareupdate --install-rosetta."
    raise Error(f"conda-forge has no {wanted} for {' or '.join(runnable)}. {advice}")
