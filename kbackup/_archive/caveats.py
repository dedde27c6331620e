"""The gaps and warnings that accompany an answer."""

from dataclasses import dataclass

from kbackup._model.results import Gap


@dataclass(frozen=True)
class Caveats:
    """The gaps and warnings of an answer. Gaps make the answer partial, and warnings do not."""

    gaps: tuple[Gap, ...] = ()
    warnings: tuple[str, ...] = ()

    def __add__(self, other: "Caveats") -> "Caveats":
        return Caveats(self.gaps + other.gaps, tuple(dict.fromkeys(self.warnings + other.warnings)))


NO_CAVEATS = Caveats()
