"""What applying a plan keeps track of: each object's progress, and each write."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple, Protocol

from kbackup._kube.identity import Key
from kbackup._model.results import FieldChange, Verb

WRITTEN = "it was written"


class Lacks(StrEnum):
    """What must still happen to an object beside its own writes."""

    DATA = "its data has not arrived"
    DUMP = "the load of its dump has not finished"
    HOOK = "its restore hook has not run"
    BACKEND = "its backend has not answered"


class Failure(NamedTuple):
    """Why the last try at an object failed."""

    reason: str
    cure: Literal["time", "other objects", "none"]
    """What may make a later try succeed."""
    since: float = 0
    """When the first try failed, by the monotonic clock. 0 if it was never tried."""


@dataclass(slots=True)
class Outcome:
    """How far the write of one object has come. It lasts from one try to the next."""

    action: Verb
    reason: str
    state: Literal["waiting", "awaiting_owner", "done"] = "waiting"
    written: bool = False
    lacks: Lacks | None = None
    warnings: list[str] = field(default_factory=list)
    marks: dict[str, str] = field(default_factory=dict)
    """The hidden marks with which it is written."""
    unfinished: list[str] = field(default_factory=list)
    """The work that only the user can finish.

    It fails the object, although every write succeeded.
    """
    missed: list[FieldChange] = field(default_factory=list)
    """What was written but did not take effect, from the server's value to the wanted one."""

    @property
    def stays_pending(self) -> bool:
        """Whether the object keeps its pending mark, so that a rerun does what it lacks."""
        return self.lacks in (Lacks.HOOK, Lacks.BACKEND)


class Safeguard(Protocol):
    """What a run has stored, and must go on storing, so that it can be undone."""

    def saved(self, key: Key) -> tuple[str, str] | None:
        """Return the UID and the fingerprint that an object has in the safety backup."""

    def before_write(self) -> None:
        """Raise an Error if the run must stop."""

    def before_deletion(self, key: Key) -> None:
        """Store that the object is about to be deleted, or raise StoreError."""

    def note_kept_files(self, key: Key, are_kept: bool) -> None:
        """Record whether an object's data is unchanged, so that an undo leaves it alone."""


class Mutation(NamedTuple):
    """One write that changed the cluster."""

    key: Key
    verb: Literal["create", "patch", "delete"]
    uid: str
    """The object's UID. Empty if the answer was lost, so the write may not have been made."""
    on_behalf_of: Key
    """The restored object for whose sake it was made."""
    fingerprint: str = ""
    """The fingerprint of the object as the write left it."""
