"""What planning hands to applying about the data of claims and databases."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from kbackup._kube.identity import Key
from kbackup._model.dumps import StoredDump, Unloaded
from kbackup._model.results import Source
from kbackup._model.volumes import SavedVolume
from kbackup._volumes.users import Workload

if TYPE_CHECKING:
    from kbackup._archive.writer import BackupWriter
    from kbackup._volumes.file_saving import FileSaver
    from kbackup._volumes.files import Tell
    from kbackup._volumes.filling import OtherFiles


class SavedFiles(Protocol):
    """The files of a backup's claims, wherever they are stored."""

    warnings: tuple[str, ...]

    def why_gone(self, volume: SavedVolume) -> str: ...

    def refuse_if_in_use(self, claim: Key) -> None: ...

    def refuse_if_changed(self, claim: Key, tell: Tell) -> None: ...

    def saver_for(self, writer: BackupWriter, target: Source) -> FileSaver: ...

    def save_before_overwriting(
        self, saver: FileSaver, claim: Key, volume: SavedVolume, workload: Workload, tell: Tell
    ) -> SavedVolume: ...

    def fill(
        self,
        claim: Key,
        uid: str,
        volume: SavedVolume,
        workload: Workload,
        others: OtherFiles,
        tell: Tell,
    ) -> list[str]:
        """Make a claim hold exactly the saved files, and return any warnings."""

    def close(self) -> None: ...


OpenFiles = Callable[[Iterable[SavedVolume]], SavedFiles]


@dataclass(frozen=True)
class Filling:
    """The data that one claim is to get."""

    volume: SavedVolume
    workload: Workload
    others: OtherFiles = "refuse"
    unfinished: str | None = None
    """The backup that had only begun to fill the claim when these files were saved."""
    is_unused: bool = False
    """Whether the claim binds only for a Pod, and nothing is going to start one."""

    @property
    def overwrites(self) -> bool:
        return self.others == "replace"


@dataclass(frozen=True)
class DumpLoad:
    """The dumps that one workload is to get."""

    dumps: Mapping[str, StoredDump]
    """By their names in the target."""
    source: str = ""
    """What the workload's mark names as the source of the dumps."""
    found: Unloaded | None = None
    """The mark that an earlier run has left on the workload."""
    is_new: bool = True
    """Whether the restore creates the workload, so that its databases hold nothing."""
    unfinished: Collection[str] = ()
    """The dumps whose databases are half loaded, or start on new volumes."""
    may_go_unsaved: Collection[str] = ()
    """The dumps that are loaded even if their databases cannot be dumped first."""
    was_in_use: bool = False
    """Whether the databases were there before any restore began to load them."""
    emptied: Collection[str] = ()
    """The dumps whose Pods the workload's update ends, with their data."""
    resumes: bool = False
    """Whether the workload is written as paused, and must roll out before its dumps are loaded."""
    postponed: tuple[str, ...] = ()
    """The further dumps that have no Pod yet, and that a later restore loads."""
    withheld: tuple[str, ...] = ()
    """The further dumps that are loaded only if the user asks for that."""
    problem: str = ""
    """Why those are not loaded. It fails the workload, once the others are."""

    @property
    def lacking_once_written(self) -> list[str]:
        """The dumps that the workload lacks from its own write on."""
        return [*(self.dumps if self.is_new else dict.fromkeys([*self.unfinished, *self.emptied]))]

    @property
    def overwrites(self) -> bool:
        return not self.is_new and not set(self.dumps) <= set(self.unfinished)

    @property
    def brings_back(self) -> Unloaded | None:
        """The unfinished load in whose middle some of these dumps were taken, if there is one."""
        torn = {n: d.saved.unfinished for n, d in self.dumps.items() if d.saved.unfinished}
        if not torn:
            return None
        return Unloaded.parse(next(iter(torn.values())))._replace(names=tuple(torn))

    def mark(self, lacking: Collection[str], loaded: Collection[str] = ()) -> str | None:
        """Return the workload's mark while it lacks these dumps, and has got those."""
        untouched = tuple(name for name in self.dumps if name not in (*lacking, *loaded))
        names = (*lacking, *self.postponed)
        if names or self.withheld or (untouched and loaded):
            return str(Unloaded(self.source, names, self.withheld, self.was_in_use, untouched))
        return str(self.brings_back) if loaded and self.brings_back else None


@dataclass(frozen=True)
class VolumePlan:
    """The claims to fill and the workloads to load, by their key in the target."""

    backup: str = ""
    fillings: Mapping[Key, Filling] = field(default_factory=dict)
    files: SavedFiles | None = None
    refused: Mapping[Key, str] = field(default_factory=dict)
    """Why each of these cannot be overwritten. It is known once the safety backup is."""
    loads: Mapping[Key, DumpLoad] = field(default_factory=dict)

    @property
    def overwritten(self) -> list[Key]:
        return [key for key, each in self.fillings.items() if each.overwrites]

    @property
    def dumped_first(self) -> list[Key]:
        """The workloads whose databases hold something, which the safety backup must have."""
        return [k for k, each in self.loads.items() if each.dumps and not each.is_new]

    @property
    def overwritten_databases(self) -> list[Key]:
        return [key for key, each in self.loads.items() if each.overwrites]
