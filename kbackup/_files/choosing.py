"""Finding the claim that a caller means, and what is wrong with its saved data."""

from collections.abc import Collection

from kbackup._base.errors import NotFoundError, UsageError
from kbackup._base.text import some_of
from kbackup._kube.types.constants import CLAIMS
from kbackup._model.objects import ObjectSet
from kbackup._model.results import Gap, data_gap, hides
from kbackup._model.volumes import SavedVolume

_MOST_CHOICES = 20


def name_of(volume: SavedVolume) -> str:
    return f"{volume.namespace}/{volume.claim}"


def claim_gaps(objects: ObjectSet) -> tuple[Gap, ...]:
    """Return the gaps in which a claim's data may be missing."""
    return tuple(
        gap for gap in objects.gaps if gap.claim or hides(gap, CLAIMS, gap.namespace or "")
    )


def refuse_without_data(objects: ObjectSet) -> None:
    if not (
        objects.volumes or objects.dumps or any(gap.claim or gap.workload for gap in objects.gaps)
    ):
        raise NotFoundError(
            f"The backup {objects.name!r} has no volume data or dumps. They are saved only with "
            "--volume-data files and --dumps."
        )


def find_claim(objects: ObjectSet, wanted: str) -> SavedVolume:
    """Return the saved files of the claim `name` or `namespace/name`, or say why there are none."""
    refuse_without_data(objects)
    saved = {name_of(each): each for each in objects.volumes}
    lacking = {f"{gap.namespace}/{gap.claim}": gap for gap in objects.gaps if gap.claim}
    name = _choose(wanted, saved.keys() | lacking.keys(), objects)
    if name not in saved:
        raise NotFoundError(
            f"The backup {objects.name!r} has a gap in place of the files of {name}: "
            f"{lacking[name].reason.rstrip('.')}. Try another backup."
        )
    volume = saved[name]
    if volume.method == "snapshots":
        raise NotFoundError(
            f"{name} was saved as a snapshot, so its files are on the storage system and not in "
            f"the store. Restore it into a new claim: `kbackup restore {objects.name} "
            f"-n {volume.namespace} --kind pvc --name {volume.claim} "
            f"--rename pvc/{volume.claim}:recovered`."
        )
    return volume


def _choose(wanted: str, names: Collection[str], objects: ObjectSet) -> str:
    found = sorted(name for name in names if wanted in (name, name.partition("/")[2]))
    if len(found) > 1:
        raise UsageError(
            f"Several claims are named {wanted!r}. Give one of {some_of(found, _MOST_CHOICES)}."
        )
    if not found:
        unread = [gap for gap in claim_gaps(objects) if not gap.claim]
        raise NotFoundError(
            f"The backup {objects.name!r} has no data of a claim {wanted!r}. Its claims with data "
            f"are {some_of(sorted(names), _MOST_CHOICES)}."
            + (f" It lacks {some_of(unread, 3)}." if unread else "")
        )
    return found[0]


def gaps_of_claim(objects: ObjectSet, volume: SavedVolume, is_one_file: bool) -> tuple[Gap, ...]:
    """Return why what is saved at a path may not be all that was there."""
    if volume.half_filled:
        return (data_gap(volume.key, "it was half filled, so files may be missing or cut short"),)
    if volume.complete or is_one_file:
        return ()
    own = (g for g in objects.gaps if (g.namespace, g.claim) == (volume.namespace, volume.claim))
    return tuple(own) or (data_gap(volume.key, "some of its files could not be read"),)


def about_exclusions(volume: SavedVolume) -> str:
    patterns = some_of(volume.excluded_paths)
    return f"The backup left out {patterns} on request." if patterns else ""


def about_consistency(volume: SavedVolume) -> str:
    if volume.consistency != "none":
        return ""
    return "The claim was saved while in use, so its files may not fit together."
