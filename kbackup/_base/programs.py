"""Fetching programs from conda-forge, once."""

import asyncio
import hashlib
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs

from kbackup._base.errors import Error, missing_extra


def fetched(specs: list[str], feature: str, advice: str, tell: Callable[[str], object]) -> Path:
    """The folder with these packages' programs. `advice` says how to do without fetching."""
    cache = Path(os.environ.get("KBACKUP_CACHE") or platformdirs.user_cache_dir("kbackup"))
    prefix = cache / f"env-{hashlib.sha256(' '.join(specs).encode()).hexdigest()[:12]}"
    ready = prefix / ".ready"
    if ready.exists():
        return prefix / "bin"
    import fcntl

    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ready.exists():
            tell(f"fetching {', '.join(specs)} from conda-forge, once")
            shutil.rmtree(prefix, ignore_errors=True)
            # In a thread, because a notebook's own event loop is already running in this one.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(asyncio.run, _install(specs, prefix, cache, feature, advice)).result()
            ready.touch()
    return prefix / "bin"


async def _install(specs: list[str], prefix: Path, cache: Path, feature: str, advice: str) -> None:
    try:
        import rattler
    except ImportError:
        raise Error(f"{missing_extra(feature, 'sandbox')} {advice}") from None
    try:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=cache / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache / "packages", show_progress=False)
    except Exception as error:
        raise Error(
            f"Cannot fetch {', '.join(specs)} from conda-forge: {error}. {advice}"
        ) from error
