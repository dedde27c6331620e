"""Working out what some runs of one restore did to each object, and what it was like before."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from kbackup._archive.contents import ContentsWriter
from kbackup._archive.objects import spool
from kbackup._archive.records import Contents, Details
from kbackup._archive.restores import Intent, Intents, Result
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, drop
from kbackup._model.dumps import UNLOADED, StoredDump
from kbackup._model.marks import mark_of
from kbackup._model.objects import ObjectSet
from kbackup._model.restore_options import RestoreOptions
from kbackup._model.volumes import SavedVolume
from kbackup._restore.apply.dependents import NOTE_PREFIX
from kbackup._restore.volume_types import SavedFiles
from kbackup._rules.fingerprint import Fingerprinter
from kbackup._rules.metadata import pending_for


@dataclass(frozen=True, eq=False)
class PastRun:
    """One run of a restore, as its record tells it."""

    is_undo: bool
    intents: Intents
    results: list[Result] | None
    """The result for each object, or None if the run was killed."""
    deleting: set[Key]
    """The objects that the run may have begun to delete."""
    before: ObjectSet
    """Its safety backup, or no objects."""
    saved_files: tuple[SavedVolume, ...]
    """The earlier files of the claims that the run overwrote."""
    saved_dumps: tuple[StoredDump, ...]
    """The earlier data of the databases that the run loaded into."""
    restored: Callable[[], ObjectSet]
    """Opens the backup that it restored. That is needed only where a write's fate is unknown."""
    taken_back: Collection[Key] = ()
    """The objects that an undo had put back before the next run began."""

    @cached_property
    def planned(self) -> dict[Key, Intent]:
        """The run's intents by key. An object's own write wins over one made for another object."""
        objects = self.intents.objects
        return {each.key: each for each in sorted(objects, key=lambda i: not i.along_with)}

    def touched(self) -> Iterator[Result]:
        """Return the result of each object that the run may have changed."""
        results = {each.key: each for each in self.results or ()}
        for key, intent in self.planned.items():
            result = results.get(key) or Result(key, intent.action, "", "untouched")
            if self.goes_with_deletion(key):
                # Its owner's deletion has changed it, with or without a write of its own.
                is_reached = intent.along_with in self.deleting
                is_known = result.left == "deleted"
                result.left = result.left if is_known or not is_reached else "unknown"
            elif self.results is None and (intent.action != "delete" or key in self.deleting):
                result.left = "unknown"
            if result.left != "untouched" and key not in self.taken_back:
                yield result

    @cached_property
    def begun(self) -> set[Key]:
        """The objects whose data, if they have any, it may have begun to overwrite."""
        return {each.key for each in self.touched() if not each.kept_files}

    @cached_property
    def replaced_files(self) -> tuple[SavedVolume, ...]:
        """The saved files of the claims that it may have begun to overwrite."""
        return tuple(each for each in self.saved_files if each.key in self.begun)

    @cached_property
    def replaced_dumps(self) -> tuple[StoredDump, ...]:
        """The dumps of the databases that it may have begun to load into."""
        return tuple(each for each in self.saved_dumps if each.saved.key in self.begun)

    def goes_with_deletion(self, key: Key) -> bool:
        """Return whether the object is a dependent of one that the run was to delete."""
        owner = self.planned[key].along_with
        return owner in self.planned and self.planned[owner].action == "delete"

    def may_have_deleted(self, key: Key) -> bool:
        intent = self.planned[key]
        is_along = intent.action == "delete" and intent.along_with in self.deleting
        return key in self.deleting or is_along

    def version_before(self, key: Key) -> Manifest | None:
        entry = self.before.find(key)
        return self.before.manifest(entry) if entry else None


@dataclass(frozen=True)
class Undoing:
    """A restore to take back."""

    runs: list[PastRun]
    """The restore's runs, newest first."""
    delete_claims: bool
    leftovers: Mapping[Key, str]
    refilled: Collection[Key]
    """The claims that an earlier undo has given their files back."""
    half_undone: Collection[Key] | None
    """The objects that an incomplete earlier undo may have deleted. None without such an undo."""
    put_back: Collection[Key]
    """The objects that an incomplete earlier undo may have written."""
    open_files: Callable[[RestoreOptions, Iterable[SavedVolume]], SavedFiles]


class Touch(NamedTuple):
    """What the runs did to one object."""

    result: Result
    """How the last of them left it."""
    last: PastRun
    first: PastRun
    """The run whose safety backup has the version to bring back."""
    is_in_doubt: bool = False
    """It differed between two runs, and it is not known who had changed it."""

    @property
    def intent(self) -> Intent:
        return self.last.planned[self.result.key]

    @property
    def was_created(self) -> bool:
        """Whether the restore created the object, given that the safety backup lacks it."""
        is_planned = self.first.planned[self.result.key].action == "create"
        return is_planned and (self.first is not self.last or self.result.left != "changed")


def touched_by(runs: list[PastRun]) -> dict[Key, Touch]:
    """Return what the runs did to each object. The runs are given newest first."""
    touches: dict[Key, Touch] = {}
    fingerprint = Fingerprinter()
    for run in runs:
        for result in run.touched():
            later = touches.get(result.key)
            if later is None:
                touches[result.key] = Touch(result, run, run)
            elif not later.is_in_doubt:
                touches[result.key] = _joined(later, run, result, fingerprint)
    return touches


def _joined(later: Touch, run: PastRun, result: Result, fingerprint: Fingerprinter) -> Touch:
    """Go back to an earlier run's version, if the later run found the object as that left it."""
    key = result.key
    found, older = later.first.version_before(key), run.version_before(key)
    if found is None:
        # Unless the earlier run deleted it, it was missing already or someone else deleted it.
        return later._replace(first=run) if older and run.may_have_deleted(key) else later
    is_as_left = found["metadata"].get("uid") == result.uid and fingerprint.recognises(
        key, found, result.fingerprint
    )
    contents = partial(_contents, key, fingerprint)
    is_unchanged = older and contents(older) == contents(found)
    is_unfinished = pending_for(found) is not None or mark_of(found, UNLOADED)
    if is_as_left or is_unchanged or is_unfinished:
        return later._replace(first=run)
    # An object written on behalf of another differs from its saved version by design.
    return later._replace(first=run, is_in_doubt=not run.planned[key].along_with)


def _contents(key: Key, fingerprint: Fingerprinter, manifest: Manifest) -> str:
    """Digest an object without the notes that a replace leaves on dependents."""
    for name in list(manifest["metadata"].get("annotations") or ()):
        if name.startswith(NOTE_PREFIX):
            drop(manifest, "metadata", "annotations", name)
    return fingerprint(key, manifest)


def versions_before(runs: list[PastRun], touches: dict[Key, Touch]) -> ObjectSet:
    """Return the version of each object from before the first run that changed it."""
    if len(runs) == 1:
        return runs[0].before

    def write(writer: ContentsWriter) -> Contents:
        for run in runs:
            own = {key for key, touch in touches.items() if touch.first is run}
            entries = [entry for entry in run.before.all_entries() if entry.key in own]
            writer.add_all(run.before.read(entries))
        types = Catalog(type for run in runs for type in run.before.catalog)
        return writer.finish(Details(exhaustive=False), types, False)

    joined = spool(runs[0].before.name, write)
    joined.volumes = tuple({each.key: each for run in runs for each in run.replaced_files}.values())
    dumps = {(d.saved.key, d.saved.name): d for run in runs for d in run.replaced_dumps}
    joined.dumps = tuple(dumps.values())
    return joined
