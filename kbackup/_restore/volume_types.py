"""What planning hands to applying about the data of claims."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from kbackup._kube.identity import Key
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

    @property
    def overwrites(self) -> bool:
        return self.others == "replace"


@dataclass(frozen=True)
class VolumePlan:
    """The claims to fill, by their key in the target."""

    backup: str = ""
    fillings: Mapping[Key, Filling] = field(default_factory=dict)
    files: SavedFiles | None = None
    refused: Mapping[Key, str] = field(default_factory=dict)
    """Why each of these claims cannot be overwritten. It is known once the safety backup is."""

    @property
    def overwritten(self) -> list[Key]:
        return [key for key, each in self.fillings.items() if each.overwrites]
