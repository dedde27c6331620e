"""What must be said along with an answer."""

from dataclasses import dataclass

from kbackup._model.results import Gap


@dataclass(frozen=True)
class Caveats:
    """Gaps make the answer partial. Warnings do not."""

    gaps: tuple[Gap, ...] = ()
    warnings: tuple[str, ...] = ()
    logged: tuple[str, ...] = ()
    """Those of the warnings that have been logged already."""

    def __add__(self, other: "Caveats") -> "Caveats":
        warnings, logged = self.warnings + other.warnings, self.logged + other.logged
        return Caveats(self.gaps + other.gaps, warnings, logged)


NO_CAVEATS = Caveats()
