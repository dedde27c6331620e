"""The parts that results share, some of which are stored too."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, get_args

from pydantic import model_validator

from kbackup._base.schema import Frozen
from kbackup._kube.identity import Key, ResourceType, qualified

FORBIDDEN = "forbidden"
"""The whole reason of each gap that `skip_forbidden` accepts."""
_CLAIMS = "persistentvolumeclaims"


class Gap(Frozen):
    """Something that could not be read. A `resource` of "*" is a whole API group, or all."""

    group: str
    resource: str
    namespace: str | None = None
    reason: str
    accepted: bool = False
    """True under `skip_forbidden`: it is on record, but makes nothing partial."""
    claim: str | None = None
    """The claim whose data is lacking, if the objects themselves were read."""
    workload: str | None = None
    """The workload whose dump is lacking, as `StatefulSet.apps/db`."""

    @model_validator(mode="before")
    @classmethod
    def _name_the_claim(cls, stored: Any) -> Any:
        """Fill in `claim` from the reason, the only place where the first backups name it."""
        if isinstance(stored, dict) and stored.get("resource") == _CLAIMS and "claim" not in stored:
            found = re.match(r"the data of ([a-z0-9.-]+): ", str(stored.get("reason")))
            return stored | {"claim": found and found[1]}
        return stored

    @property
    def type_id(self) -> str:
        return qualified(self.resource, self.group)

    def __str__(self) -> str:
        if self.group == "*" and not self.namespace:  # A span of time, or all that is left.
            return self.reason
        if self.workload:  # The Pod is there, and only its dump is lacking.
            return self.reason.replace(":", f" in {self.namespace}:", 1)
        return f"{self.type_id}{' in ' + self.namespace if self.namespace else ''}: {self.reason}"


def data_gap(claim: Key, why: str) -> Gap:
    """Make the gap of a claim whose data could not be saved."""
    reason = f"the data of {claim.name}: {why}"
    return Gap(
        group="", resource=_CLAIMS, namespace=claim.namespace, reason=reason, claim=claim.name
    )


def all_accepted(gaps: Iterable[Gap]) -> bool:
    """Return whether a result with these gaps is complete."""
    return all(gap.accepted for gap in gaps)


def hides(gap: Gap, type: ResourceType, namespace: str) -> bool:
    in_type = gap.group in ("*", type.group) and gap.resource in ("*", type.resource)
    return in_type and gap.namespace in (None, namespace)


class Source(Frozen):
    """Where a backup came from."""

    id: str
    name: str = ""
    server: str = ""
    version: str = ""
    fingerprint: str = ""
    """A digest of its address and CA. It is the `id` for a caller who may not read kube-system."""
    root_ca: str = ""
    """A digest of the CA that the cluster gives its Pods, if the caller could read that."""


def is_same_cluster(first: Source, second: Source) -> bool:
    """Return whether two sources are one cluster.

    An address proves nothing, since a tunnel's leads to many clusters in turn.
    """
    if first.id == second.id and first.id not in (first.fingerprint, second.fingerprint):
        return True
    # A tenant knows only the fingerprint, which the clusters behind one gateway can share.
    if first.root_ca and second.root_ca and first.root_ca != second.root_ca:
        return False
    return any(
        a.fingerprint and a.fingerprint == b.id for a, b in ((first, second), (second, first))
    )


class ObjectResult(Frozen):
    """The base of every result that is about one object."""

    group: str
    kind: str
    namespace: str | None
    name: str

    @property
    def key(self) -> Key:
        return Key(self.group, self.kind, self.namespace or "", self.name)

    @property
    def _event_time(self) -> datetime | None:
        """What tells it from others about the same object, as in a log."""
        return None


def identify(key: Key) -> dict[str, Any]:
    """Return the arguments of an ObjectResult."""
    return {**key._asdict(), "namespace": key.namespace or None}


class FieldChange(Frozen):
    """One field's two values. None stands for an absent field."""

    path: str
    before: Any = None
    after: Any = None


Verb = Literal["create", "update", "replace", "delete", "unchanged", "skip", "fail", "untried"]
VERBS: tuple[Verb, ...] = get_args(Verb)
UNFINISHED: tuple[Verb, ...] = ("fail", "untried")


class Action(ObjectResult):
    """What a restore does, or did, with one object."""

    action: Verb
    reason: str
    wave: int | None = None
    fields: tuple[FieldChange, ...] = ()
    """For an update, the changes from the live object to the saved one."""
    warnings: tuple[str, ...] = ()
    differs: bool = False
    """Whether the live object differed from the saved one, even if it is not changed."""


class Problem(ObjectResult):
    """An object, and what is the matter with it."""

    reason: str


class Conflict(ObjectResult):
    """A field that a revert leaves alone, because it was changed again. None is an absent field."""

    path: str
    before: Any = None
    """Its value before the reverted change."""
    after: Any = None
    """The value that the reverted change gave it."""
    now: Any = None


class Change(ObjectResult):
    """How one object differs, read from the first side of a diff to the second."""

    change: Literal["added", "removed", "changed"]
    fields: tuple[FieldChange, ...] = ()
    application: str | None = None
    """Its Helm release, or else its app label or its owner's name."""
    manager: str | None = None
    """The field managers that set the second side's values. A removal leaves no name."""
    time: datetime | None = None
    """Their last write to the object, so no earlier than the edit. Or when its deletion began."""
