"""Finding the dump that a caller means, and fetching it."""

from pathlib import Path

from kbackup._archive.volume_sizes import dump_name
from kbackup._base.errors import NotFoundError, UsageError
from kbackup._base.text import size_text, some_of
from kbackup._files.choosing import name_of
from kbackup._files.placing import new_file, placed_at
from kbackup._model.dumps import SavedDump, StoredDump, dump_gap
from kbackup._model.objects import ObjectSet
from kbackup._model.progress import Meter, ProgressCallback
from kbackup._model.results import Gap
from kbackup._results.files import ClaimFiles, SavedFile


def find_dump(objects: ObjectSet, wanted: str) -> StoredDump | None:
    """Return the dump `[NAMESPACE/][dump/]NAME`, or None if a claim may be meant."""
    if any(wanted in (each.claim, name_of(each)) for each in objects.volumes):
        return None
    found = [each for each in objects.dumps if wanted in _spellings(each.saved)]
    if len(found) > 1:
        names = some_of(dump_name(each.saved) for each in found)
        raise UsageError(f"Several dumps are named {wanted!r}. Give one of {names}.")
    is_dump = "dump" in wanted.split("/")[:-1] or (objects.dumps and not objects.volumes)
    if is_dump and not found:
        names = some_of((dump_name(each.saved) for each in objects.dumps), 20)
        gaps = some_of((gap for gap in objects.gaps if gap.workload), 3)
        sentences = [f"The backup {objects.name!r} has no dump {wanted!r}."]
        sentences += [f"Its dumps are {names}."] * bool(names) + [f"It lacks {gaps}."] * bool(gaps)
        raise NotFoundError(" ".join(sentences))
    return next(iter(found), None)


def _spellings(dump: SavedDump) -> list[str]:
    return [f"{a}{b}{dump.name}" for a in ("", f"{dump.namespace}/") for b in ("", "dump/")]


def list_dump(objects: ObjectSet, dump: SavedDump) -> ClaimFiles:
    # Names from a backup are not trusted to stay within a folder.
    name = Path(f"{dump.name}{dump.extension or '.dump'}").name
    return ClaimFiles(
        backup=objects.name,
        claim=dump_name(dump),
        path=name,
        files=1,
        size=dump.size,
        items=(SavedFile(name, "file", dump.size, 1, 0o600, None),),
        dumps=(dump.public(),),
        gaps=_gaps_of(objects, dump),
    )


def fetch_dump(
    objects: ObjectSet, dump: StoredDump, folder: Path, progress: ProgressCallback | None
) -> ClaimFiles:
    result = list_dump(objects, dump.saved)
    target = folder / result.path
    with placed_at(target) as private, new_file(private) as file, Meter(progress, "fetch") as meter:
        for part in dump.read():
            file.write(part)
            meter.advance(0, size_text(file.tell()))
    return result.model_copy(update={"fetched": str(target)})


def _gaps_of(objects: ObjectSet, dump: SavedDump) -> tuple[Gap, ...]:
    """Return the gap of a dump that was taken of a half-loaded database."""
    own = dump_gap(dump.key, dump.name, "")
    return tuple(
        gap
        for gap in objects.gaps
        if (gap.namespace, gap.workload) == (own.namespace, own.workload)
        and gap.reason.startswith(own.reason)
    )
