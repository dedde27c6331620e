"""What calls return, as data. The API layer adds the behaviour."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from pydantic import ConfigDict, Field, computed_field, model_validator

from kbackup._base.schema import Frozen
from kbackup._kube.identity import Key, ResourceType, qualified
from kbackup._model.filters import Filters
from kbackup._model.volumes import Method, Volume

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

    @model_validator(mode="before")
    @classmethod
    def _name_the_claim(cls, stored: Any) -> Any:
        """The first backups with volume data name the claim only in the reason."""
        if isinstance(stored, dict) and stored.get("resource") == _CLAIMS and "claim" not in stored:
            found = re.match(r"the data of ([a-z0-9.-]+): ", str(stored.get("reason")))
            return stored | {"claim": found and found[1]}
        return stored

    @property
    def type_id(self) -> str:
        return qualified(self.resource, self.group)

    def __str__(self) -> str:
        return f"{self.type_id}{' in ' + self.namespace if self.namespace else ''}: {self.reason}"


def data_gap(claim: Key, why: str) -> Gap:
    """Make the gap of a claim whose data could not be saved."""
    reason = f"the data of {claim.name}: {why}"
    return Gap(
        group="", resource=_CLAIMS, namespace=claim.namespace, reason=reason, claim=claim.name
    )


def all_accepted(gaps: Iterable[Gap]) -> bool:
    """Whether a result with these gaps is complete."""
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
    """Whether they are one cluster. An address says nothing: a tunnel's leads to many in turn."""
    if first.id == second.id and first.id not in (first.fingerprint, second.fingerprint):
        return True
    # A tenant knows only the fingerprint, which the clusters behind one gateway can share.
    if first.root_ca and second.root_ca and first.root_ca != second.root_ca:
        return False
    return any(
        a.fingerprint and a.fingerprint == b.id for a, b in ((first, second), (second, first))
    )


class BackupInfo(Frozen):
    """What is known of a stored backup."""

    model_config = ConfigDict(serialize_by_alias=True)

    name: str
    store: str
    created: datetime
    object_count: int = Field(serialization_alias="objects")
    size: int
    complete: bool
    point_in_time: bool
    gaps: tuple[Gap, ...] = ()
    unpinned: tuple[str, ...] = ()
    """Types that were read at another moment than the rest."""
    volume_data: Method | None = None
    """How the data of its claims is saved, if any is."""
    volumes: tuple[Volume, ...] = ()
    """Those claims. Empty while an encrypted backup has not been unlocked."""
    source: Source
    cluster_name: str | None = None
    """What its writer called the cluster, if anything."""
    filters: Filters | None = None
    """None while an encrypted backup has not been unlocked."""
    series: str
    labels: dict[str, str] = Field(default_factory=dict)
    expires: datetime | None = None
    duration: float = 0
    encrypted: bool = False
    safety: bool = False
    rescued: bool = False
    """It was read from the API server's past. It is never `latest`, and prune keeps it."""
    continuous: bool = False
    coverage: tuple[tuple[datetime, datetime], ...] = ()
    """For a continuous backup, the spans of time that it can restore."""
    warnings: tuple[str, ...] = ()
    damage: str | None = None
    """Why the backup cannot be read, if it cannot."""
    archived: bool = False
    """Its record must be retrieved from an archive before it can be read. `damage` names it."""
    misdated: bool = False
    """Its record's date is ahead of the store's clock, and `created` is the store's instead."""


class ObjectResult(Frozen):
    """The base of every result that is about one object."""

    group: str
    kind: str
    namespace: str | None
    name: str

    @property
    def key(self) -> Key:
        return Key(self.group, self.kind, self.namespace or "", self.name)


def identify(key: Key) -> dict[str, Any]:
    """The arguments of an ObjectResult."""
    return {**key._asdict(), "namespace": key.namespace or None}


class FieldChange(Frozen):
    """One field's two values. None stands for an absent field."""

    path: str
    before: Any = None
    after: Any = None


Verb = Literal["create", "update", "replace", "delete", "unchanged", "skip", "fail"]
VERBS: tuple[Verb, ...] = ("create", "update", "replace", "delete", "unchanged", "skip", "fail")


class Action(ObjectResult):
    """What a restore does, or did, with one object."""

    action: Verb
    reason: str
    wave: int | None = None
    fields: tuple[FieldChange, ...] = ()
    """For an update: from the live object to the saved one."""
    warnings: tuple[str, ...] = ()


class Problem(ObjectResult):
    """An object, and what is the matter with it."""

    reason: str


class RescueInfo(BackupInfo):
    """What a rescue saved, and how that differs from the cluster now."""

    revision: str
    moment: datetime | None = None
    """About when the cluster was at that revision, if that can be told."""
    chosen: str
    """Why it is that revision."""
    missing: tuple[Problem, ...] = ()
    """What exists there and not now."""
    changed: tuple[Problem, ...] = ()
    """What has been written since, and has no controller."""
    restore_command: str


class Actions(Frozen):
    """What a plan and a report have in common."""

    backup: str
    cluster: str
    items: tuple[Action, ...]
    source: str | None = None
    """The cluster that the backup was taken from, if that is another."""
    undoes: str | None = None
    """For an undo, the restore that it takes back."""
    added: tuple[Problem, ...] = ()
    """Selected objects that the backup lacks and that remain, for an update, replace or prune."""
    gaps: tuple[Gap, ...] = ()
    warnings: tuple[str, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def counts(self) -> dict[str, int]:
        found = Counter(item.action for item in self.items)
        return {verb: found[verb] for verb in VERBS if found[verb]}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return not self.failures and all_accepted(self.gaps)

    @property
    def failures(self) -> tuple[Action, ...]:
        return tuple(item for item in self.items if item.action == "fail")


class ReportInfo(Actions):
    """What a restore did."""

    dry_run: Literal["client", "server"] | None = None
    duration: float = 0
    """Seconds to apply the plan and to wait. Planning is not counted."""
    safety_backup: str | None = None
    undo_command: str | None = None
    name: str | None = None
    """Of this restore's record, if it wrote anything and the store took one."""
    not_ready: tuple[Problem, ...] = ()
    unchecked: tuple[Problem, ...] = ()
    """What a server-side dry run could not ask about."""


class RestoreInfo(Frozen):
    """What the store knows of one restore."""

    name: str
    user: str
    """The login and host name of whoever ran it."""
    started: datetime
    ended: datetime | None = None
    cluster: Source
    backup: str
    undoes: str | None = None
    """For an undo, the restore that it takes back."""
    outcome: Literal["complete", "partial", "interrupted", "unfinished"]
    """`unfinished` is still running, or was killed."""
    counts: dict[str, int] = Field(default_factory=dict)
    safety_backup: str | None = None
    encrypted: bool = False
    items: tuple[Action, ...] = ()
    """What it wrote or failed to write, or if unfinished meant to. Only when asked for by name."""


class Change(ObjectResult):
    """How one object differs, read from the first side of a diff to the second."""

    change: Literal["added", "removed", "changed"]
    fields: tuple[FieldChange, ...] = ()


class DiffInfo(Frozen):
    """What a diff found."""

    first: str
    second: str
    items: tuple[Change, ...]
    unknown: tuple[Problem, ...] = ()
    """Objects on one side that lie in a gap of the other."""
    gaps: tuple[Gap, ...] = ()
    warnings: tuple[str, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return all_accepted(self.gaps)


class Version(Frozen):
    """One object, as one backup or one recorded change has it."""

    time: datetime
    backup: str
    cluster: str
    change: Literal["added", "changed", "unchanged", "removed", "unknown"]
    manager: str | None = None
    """The field manager that wrote it last."""
    fields: tuple[FieldChange, ...] = ()
    note: str = ""


class LoggedChange(Change):
    """One change that a continuous backup recorded."""

    time: datetime
    manager: str | None = None
    """The field manager that made it. Kubernetes records none for a deletion."""
    note: str = ""


class LogInfo(Frozen):
    """What changed in a span of a continuous backup."""

    backup: str
    since: datetime
    until: datetime
    items: tuple[LoggedChange, ...]
    left_out: int = 0
    """How many changes were to objects that the cluster or a controller makes."""
    gaps: tuple[Gap, ...] = ()
    warnings: tuple[str, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return all_accepted(self.gaps)


class ExportInfo(Frozen):
    """What an export wrote, and what it left out."""

    folder: str
    files: tuple[str, ...]
    removed: tuple[str, ...]
    """Files of an earlier export whose objects are gone, or are no longer to be applied."""
    kept: dict[str, str] = Field(default_factory=dict)
    """Files of an earlier export that were neither written nor removed, each with the reason."""
    left_out: tuple[Problem, ...]
    failures: tuple[Problem, ...] = ()
    """Objects that a rule failed on, or that are damaged."""
    warnings: tuple[Problem, ...] = ()
    """Objects for which applying the file differs from a restore."""
    gaps: tuple[Gap, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return not self.failures and all_accepted(self.gaps)


class Verified(Frozen):
    """What verifying found for one backup."""

    name: str
    ok: bool
    decoded: bool = False
    """False if only checksums were checked, as they are without the key."""
    problems: tuple[str, ...] = ()
    archived: bool = False
    """It could not be checked, because some of its files are archived."""
    volumes: int = 0
    """How many claims' data was checked: files are read, and snapshots asked about."""
    unchecked: bool = False
    """Its checksums are right, but the key does not open it, or its volume data is out of reach."""


class Pruned(Frozen):
    """What prune did with one backup, and why."""

    name: str
    action: Literal["keep", "delete", "locked", "fail"]
    reason: str
    series: str = ""
    created: datetime | None = None
    hidden_versions: int = 0
    """Files that a versioned bucket still keeps, and bills for."""
