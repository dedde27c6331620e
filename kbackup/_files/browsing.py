"""The three things that `files` does: list the claims, list a claim's files, and fetch them."""

import posixpath
from pathlib import Path

from kbackup._base.errors import NotFoundError, UsageError
from kbackup._base.text import counted, some_of
from kbackup._files.choosing import (
    about_consistency,
    about_exclusions,
    claim_gaps,
    gaps_of_claim,
    name_of,
    refuse_without_data,
)
from kbackup._files.fetching import fetch
from kbackup._files.listing import ClaimSnapshot, PathListing, list_path, open_snapshot
from kbackup._files.placing import placed_at, refuse_if_taken
from kbackup._model.objects import ObjectSet
from kbackup._model.progress import Meter, ProgressCallback
from kbackup._model.volumes import SavedVolume
from kbackup._results.files import ClaimFiles
from kbackup.stores import Store


def list_claims(objects: ObjectSet) -> ClaimFiles:
    refuse_without_data(objects)
    volumes = tuple(each.public() for each in objects.volumes)
    dumps = tuple(each.saved.public() for each in objects.dumps)
    gaps = (*claim_gaps(objects), *(gap for gap in objects.gaps if gap.workload))
    return ClaimFiles(backup=objects.name, volumes=volumes, dumps=dumps, gaps=gaps)


def list_files(
    store: Store,
    objects: ObjectSet,
    volume: SavedVolume,
    path: str,
    recursive: bool,
    progress: ProgressCallback | None,
) -> ClaimFiles:
    snapshot = open_snapshot(store, volume)
    listing = _listed(objects, snapshot, volume, path, None if recursive else 1, progress)
    items = listing.entries[1:] if listing.top.type == "folder" else listing.entries
    return _result(objects, volume, listing).model_copy(update={"items": tuple(items)})


def fetch_files(
    store: Store,
    objects: ObjectSet,
    volume: SavedVolume,
    path: str,
    folder: Path,
    progress: ProgressCallback | None,
) -> ClaimFiles:
    """Fetch a file or folder into `folder` under its own name, or all under the claim's name."""
    target = folder / posixpath.basename(path or volume.claim)
    refuse_if_taken(target)
    snapshot = open_snapshot(store, volume)
    listing = _listed(objects, snapshot, volume, path, 0, progress)
    if listing.top.type == "link":
        raise UsageError(f"{path!r} is a symbolic link. Fetch its folder, or what it points to.")
    if listing.top.type == "special":
        raise UsageError(f"{path!r} is a device, pipe or socket, and holds no data.")
    with placed_at(target) as private, Meter(progress, "fetch", listing.top.files) as meter:
        fetch(snapshot, listing, private, meter)
    result = _result(objects, volume, listing)
    warnings = list(result.warnings)
    if special := sorted(listing.special):
        what = counted(len(special), "device, pipe or socket", "devices, pipes or sockets")
        warnings.append(f"Left out {what}: {some_of(special, 3)}.")
    fetched = {"items": (listing.top,), "fetched": str(target), "warnings": tuple(warnings)}
    return result.model_copy(update=fetched)


def _listed(
    objects: ObjectSet,
    snapshot: ClaimSnapshot,
    volume: SavedVolume,
    path: str,
    depth: int | None,
    progress: ProgressCallback | None,
) -> PathListing:
    with Meter(progress, "files") as meter:
        listing = list_path(snapshot, path, depth, meter)
    if listing is None:
        sentences = [
            f"{name_of(volume)} has no saved file or folder {path!r}.",
            "A path begins at the claim's root, is no pattern, and follows no link.",
            about_exclusions(volume),
            *(f"It lacks {gap.reason}." for gap in gaps_of_claim(objects, volume, False)),
        ]
        raise NotFoundError(" ".join(filter(None, sentences)))
    return listing


def _result(objects: ObjectSet, volume: SavedVolume, listing: PathListing) -> ClaimFiles:
    top = listing.top
    return ClaimFiles(
        backup=objects.name,
        claim=name_of(volume),
        volumes=(volume.public(),),
        path=top.path,
        files=top.files,
        size=top.size,
        gaps=gaps_of_claim(objects, volume, top.type != "folder"),
        warnings=tuple(filter(None, (about_exclusions(volume), about_consistency(volume)))),
    )
