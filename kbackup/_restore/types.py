"""What the plan knows about one object. It holds no body, so memory follows the index."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._model.results import Action, FieldChange, Verb, identify
from kbackup.rules import Phase

# Left to pydantic, each Action would have a set of its own, larger than all the rest of it.
_EVERY_FIELD = set(Action.model_fields)


class Owner(NamedTuple):
    saved_uid: str
    key: Key
    controller: bool
    live_uid: str = ""
    """Set if it exists already, and this restore does not create it."""


@dataclass(slots=True)
class Step:
    entry: Entry
    key: Key
    type: ResourceType
    action: Verb = "create"
    reason: str = ""
    phase: Phase = Phase.CONFIGURATION
    needs: tuple[Key, ...] = ()
    requires: tuple[Key, ...] = ()
    owners: tuple[Owner, ...] = ()
    provides: tuple[str, ...] = ()
    amends: tuple[Key, ...] = ()
    warnings: tuple[str, ...] = ()
    fields: tuple[FieldChange, ...] = ()
    live_uid: str = ""
    live_digest: bytes = b""
    exists: bool = False
    """There is a live object that no unfinished restore of this one made."""
    resumes: bool = False
    fills_in: bool = False
    subordinate: bool = False
    shared: bool = False
    """It came along only because something needs it."""
    unserved: str = ""
    lost: bool = False
    """Its saved body is damaged."""
    amended_by: Key | None = None
    wave: int | None = None

    @property
    def writes(self) -> bool:
        return self.action in ("create", "update") and self.amended_by is None

    def as_action(self, **outcome: Any) -> Action:
        """As planned, or with some fields as they turned out."""
        planned: dict[str, Any] = {
            "action": self.action,
            "reason": self.reason,
            "wave": self.wave,
            "fields": self.fields,
            "warnings": self.warnings,
        }
        return Action.model_construct(_EVERY_FIELD, **identify(self.key), **planned | outcome)
