"""What planning hands to applying about the data of claims."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from kbackup._kube.identity import Key
from kbackup._model.volumes import SavedVolume
from kbackup._volumes.users import Workload


class SavedFiles(Protocol):
    """The files of a backup's claims, wherever they are stored."""

    warnings: tuple[str, ...]

    def why_gone(self, volume: SavedVolume) -> str: ...

    def fill(
        self,
        claim: Key,
        volume: SavedVolume,
        workload: Workload,
        overwrite: bool,
        tell: Callable[[str], None],
    ) -> int:
        """Make a claim hold exactly the saved files. Returns the user that wrote them."""

    def close(self) -> None: ...


OpenFiles = Callable[[Iterable[SavedVolume]], SavedFiles]


@dataclass(frozen=True)
class Filling:
    """The data that one claim is to get."""

    volume: SavedVolume
    workload: Workload
    overwrites: bool = False


@dataclass(frozen=True)
class VolumePlan:
    """The claims to fill, by their key in the target."""

    backup: str = ""
    fillings: Mapping[Key, Filling] = field(default_factory=dict)
    files: SavedFiles | None = None

    @property
    def overwritten(self) -> list[Key]:
        return [key for key, each in self.fillings.items() if each.overwrites]
