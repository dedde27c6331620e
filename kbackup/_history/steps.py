"""One recorded change, with what is needed to tell who made it."""

from dataclasses import dataclass

from kbackup._archive.log.span import Transition
from kbackup._results.log import LoggedChange


@dataclass(eq=False)
class LogStep:
    """A transition of a log, and what the log shows of it."""

    transition: Transition
    change: LoggedChange | None = None
    """None for server noise, and for what comes after the span."""
    is_left_out: bool = False
    """Whether the cluster or a controller makes the object."""
    uid: str = ""
    owners: tuple[str, ...] = ()
    """The UIDs of the object's owners."""
    is_pending: bool = False
    """Whether a restore had not finished with the object."""
    cause: "LogStep | None" = None
    """For a deletion that Kubernetes made, the deletion that it followed from."""

    @property
    def removes(self) -> bool:
        return self.change is not None and self.change.change == "removed"

    def credit(self, **author: str | None) -> None:
        if self.change:
            self.change = self.change.model_copy(update=author)
