"""What must be said along with an answer."""

from dataclasses import dataclass

from kbackup._model.results import Gap


@dataclass(frozen=True)
class Caveats:
    """Gaps make the answer partial. Warnings do not."""

    gaps: tuple[Gap, ...] = ()
    warnings: tuple[str, ...] = ()

    def __add__(self, other: "Caveats") -> "Caveats":
        return Caveats(self.gaps + other.gaps, tuple(dict.fromkeys(self.warnings + other.warnings)))


NO_CAVEATS = Caveats()
