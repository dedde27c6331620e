"""What the stages of a restore hand to each other."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from kbackup._kube.conversion.steps import Converted, convert, later_versions
from kbackup._kube.identity import NAMESPACE, Entry, Key, ResourceType
from kbackup._kube.manifests import Manifest, encode
from kbackup._kube.prerequisites import Prerequisite
from kbackup._model.objects import ObjectSet, OnDamage, checked_manifest
from kbackup._model.results import Action, FieldChange, Verb
from kbackup._rules.context import LeftBehind
from kbackup.rules import Phase

CHANGED_SINCE_PLAN = "it has changed since the plan was made, and was left alone; plan again"

Cause = Literal["exists", "unserved", "damaged", "rule", "dependency", "changed", "volume"]

_ACTION_FIELDS = tuple(Action.model_fields)
_ACTION_SLOTS = (
    ("__pydantic_fields_set__", set(_ACTION_FIELDS)),
    ("__pydantic_extra__", None),
    ("__pydantic_private__", None),
)


class Candidate(Struct, frozen=True, gc=False):
    """A saved object that the restore considers, with its key and type in the target."""

    entry: Entry
    key: Key
    type: ResourceType
    asked_for: bool = True
    """Whether it is wanted for itself. False for a cluster-scoped object that is only needed."""
    unserved: str = ""
    """Why the target cannot take its type, unless the restore brings the definition."""
    saved: bool = True
    """False for what the backup lacks: a Namespace that is created bare, or an object to delete."""
    saved_as: str = ""
    """The saved body's API version, if it is to be written in another."""

    def manifest(self, body: bytes) -> Manifest:
        """Decode the saved body, in the version in which it is to be written."""
        return self.converted(body).manifest

    def converted(self, body: bytes) -> Converted:
        """Do the same, with the notes of the conversion. It may raise ConversionError."""
        manifest, wanted = checked_manifest(self.entry, body), self.type.api_version
        if self.saved_as and wanted in later_versions(manifest["apiVersion"], manifest["kind"]):
            return convert(manifest, wanted)
        manifest["apiVersion"] = wanted
        return Converted(manifest, ())


def with_bodies(
    objects: ObjectSet, candidates: Iterable[Candidate], on_damage: OnDamage | None = None
) -> Iterator[tuple[Candidate, bytes]]:
    """Read the candidates' saved bodies, in whatever order is cheapest."""
    stored: dict[int, Candidate] = {}
    for candidate in candidates:
        if candidate.saved:
            stored[id(candidate.entry)] = candidate
        else:
            metadata = {"name": candidate.entry.name}
            yield candidate, encode({"apiVersion": "v1", "kind": NAMESPACE, "metadata": metadata})
    for entry, body in objects.read((each.entry for each in stored.values()), on_damage):
        yield stored[id(entry)], body


class Unreadable(NamedTuple):
    """A live object that may or may not exist."""

    reason: str
    forbidden: bool


class Owner(NamedTuple):
    """An owner of a saved object. `key` is the saved key until ordering maps it to the target."""

    saved_uid: str
    key: Key
    controller: bool
    live_uid: str = ""
    """The owner's UID in the target, or "" if it does not exist yet."""


class Relations(Struct, frozen=True, gc=False):
    """How an object stands to others, which decides when it is written."""

    phase: Phase = Phase.CONFIGURATION
    needs: tuple[Key, ...] = ()
    requires: tuple[Key, ...] = ()
    """The needed objects without which this one fails."""
    owners: tuple[Owner, ...] = ()
    provides: tuple[str, ...] = ()
    """Patterns of the types that the target serves once it exists."""
    left_to_controller: bool = False
    follows: tuple[Key, ...] = ()
    """The needed objects whose writes must not fail, even if they exist."""
    takes_uids_of: tuple[Key, ...] = ()
    """The objects that are created, and whose new UIDs this one must get."""
    prerequisites: tuple[Prerequisite, ...] = ()


class Decision(Struct, frozen=True, kw_only=True, gc=False):
    """What to do with one object, and why."""

    action: ClassVar[Verb]
    writes: ClassVar[bool] = False

    candidate: Candidate
    reason: str
    warnings: tuple[str, ...] = ()
    relations: Relations = Relations()
    live_uid: str | None = None
    """The live object's UID. None if the target lacks the object, or is deleting it."""
    live_owners: tuple[tuple[Key, str], ...] = ()
    """The key and UID of each owner of the live object."""
    patches_first: tuple[Key, ...] = ()
    """Other objects that are patched just before it is written."""
    leaves: str = ""
    """The fingerprint that the write leaves, if the backup alone could not tell an undo that."""

    @property
    def key(self) -> Key:
        return self.candidate.key

    @property
    def type(self) -> ResourceType:
        return self.candidate.type

    @property
    def exists(self) -> bool:
        """Return whether there is a live object that no unfinished restore of this one made."""
        return self.live_uid is not None and not isinstance(self, Resume)

    def failed(self, reason: str, cause: Cause) -> "Fail":
        return Fail(candidate=self.candidate, reason=reason, live_uid=self.live_uid, cause=cause)

    def skipped(self, reason: str) -> "Skip":
        return Skip(candidate=self.candidate, reason=reason, live_uid=self.live_uid)

    def warned(self, *warnings: str) -> "Decision":
        return replace(self, warnings=(*self.warnings, *warnings))


class Create(Decision, frozen=True, kw_only=True, gc=False):
    """Create the object."""

    action: ClassVar[Verb] = "create"
    writes: ClassVar[bool] = True


class Resume(Decision, frozen=True, kw_only=True, gc=False):
    """Finish an object that an interrupted restore wrote."""

    action: ClassVar[Verb] = "create"
    writes: ClassVar[bool] = True


class ResumeAndUpdate(Resume, frozen=True, kw_only=True, gc=False):
    """Finish an interrupted write, then update the object, if it still has this fingerprint."""

    action: ClassVar[Verb] = "update"

    fingerprint: str
    fields: tuple[FieldChange, ...]


class Update(Decision, frozen=True, kw_only=True, gc=False):
    """Change the live object back, if it still has one of these fingerprints."""

    action: ClassVar[Verb] = "update"
    writes: ClassVar[bool] = True

    fingerprints: tuple[bytes, ...] = ()
    fields: tuple[FieldChange, ...] = ()
    fills_in: bool = False
    """The live object is the blank one that the cluster made."""
    stale_owners: tuple[str, ...] = ()
    """UIDs of the owners that it loses: they are being deleted, or the backup lacks them."""
    owners_only: bool = False
    """Whether only the owner references change, and the contents stay."""
    uids_only: bool = False
    """Whether it changes only if an object whose UID it holds is replaced."""


class LiveObject(NamedTuple):
    """One object of the target."""

    type: ResourceType
    key: Key
    uid: str
    owner: str = ""
    """For a dependent that is deleted, the UID of the owner after which it goes."""
    is_remade: bool = False
    """Whether its controller makes it again. If so, it is deleted even if it is not saved."""


class Seen(NamedTuple):
    """What the plan saw around its deletions."""

    uids: frozenset[str] = frozenset()
    links: frozenset[tuple[str, str]] = frozenset()
    """The UIDs of each owner and dependent."""
    uses: frozenset[tuple[Key, Key]] = frozenset()
    """Each object to delete, with an object that names it."""


class Delete(Decision, frozen=True, kw_only=True, gc=False):
    """Delete the live object, if it still has this fingerprint. An empty one is not checked."""

    action: ClassVar[Verb] = "delete"
    writes: ClassVar[bool] = True

    fingerprint: str = ""
    cascades_to: tuple[LiveObject, ...] = ()
    """The dependents that are deleted after it, and what is saved of a Namespace's contents."""
    frees: tuple[LiveObject, ...] = ()
    """The dependents that stay, without an owner."""
    saves_too: tuple[Key, ...] = ()
    """The volumes and snapshot contents that Kubernetes deletes with their data.

    No undo can bring those back.
    """
    frees_adopted: bool = False
    """Whether to free, not delete, the dependents that it controls and that are older than it."""
    releases: tuple[str, ...] = ()
    """The finalizers that a restore wrote. They are removed if no controller has taken over."""
    seen: Seen = Seen()

    @property
    def live(self) -> LiveObject:
        return LiveObject(self.type, self.key, self.live_uid or "")


class Patch(Decision, frozen=True, kw_only=True, gc=False):
    """Send this JSON Patch, for a field that the rules leave out of updates."""

    action: ClassVar[Verb] = "update"
    writes: ClassVar[bool] = True

    operations: tuple[Manifest, ...]


class Fill(Decision, frozen=True, kw_only=True, gc=False):
    """Give a live claim or workload its saved data, and leave the object as it is."""

    action: ClassVar[Verb] = "update"
    writes: ClassVar[bool] = True


def live_candidate(type: ResourceType, key: Key, entry: Entry | None = None) -> Candidate:
    """Make the Candidate of an object that only the target has."""
    return Candidate(entry or Entry(type, key.namespace, key.name, {}), key, type, saved=False)


class PatchedForOther(Decision, frozen=True, kw_only=True, gc=False):
    """Leave the object to the write of `other`, which patches it first."""

    action: ClassVar[Verb] = "update"

    other: Key


class Unchanged(Decision, frozen=True, kw_only=True, gc=False):
    """The live object is as it was saved."""

    action: ClassVar[Verb] = "unchanged"


class Skip(Decision, frozen=True, kw_only=True, gc=False):
    """Leave the object out."""

    action: ClassVar[Verb] = "skip"

    differs: bool = False
    """Whether the object exists and differs from the saved one."""
    left_behind: LeftBehind | None = None


class Fail(Decision, frozen=True, kw_only=True, gc=False):
    """The object cannot be restored, which makes the restore partial."""

    action: ClassVar[Verb] = "fail"

    cause: Cause


class Wave(NamedTuple):
    """Writes that are made in parallel."""

    phase: Phase
    decisions: tuple[Decision, ...]


@dataclass(frozen=True)
class RestorePlan:
    """Every decision, and the order of the writes."""

    waves: tuple[Wave, ...]
    others: tuple[Decision, ...]
    """The decisions that write nothing."""
    by_key: Mapping[Key, Decision]
    definitions: Mapping[str, Key]
    """For each unserved type, the object that makes the target serve it."""
    dependents: Mapping[Key, list[Key]]
    """For each owner, the objects that are better written before it."""
    broken: frozenset[tuple[Key, Key]]
    """Needs that were given up to break a cycle: the first does not wait for the second."""

    @property
    def writes(self) -> list[Decision]:
        return [decision for wave in self.waves for decision in wave.decisions]

    def requires(self, decision: Decision) -> list[Key]:
        """Return the objects without which the decision's write fails."""
        keys = required_by(decision, self.definitions)
        return [key for key in keys if (decision.key, key) not in self.broken]

    def changed_objects(self) -> list[Key]:
        """Return the live objects that the plan changes or deletes."""
        keys: list[Key] = []
        for decision in self.writes:
            if not isinstance(decision, Create):
                keys.append(decision.key)
            if isinstance(decision, Delete):
                keys += [each.key for each in (*decision.cascades_to, *decision.frees)]
                keys += decision.saves_too
            keys += decision.patches_first
        return list(dict.fromkeys(keys))

    @cached_property
    def actions(self) -> tuple[Action, ...]:
        """The decisions as users see them, in the order of `numbered`."""
        return tuple(as_action(decision, wave) for decision, wave in self.numbered())

    def numbered(self) -> Iterator[tuple[Decision, int | None]]:
        """Yield every decision with the number of its wave, in the order of display."""
        for number, wave in enumerate(self.waves, 1):
            for decision in sorted(wave.decisions, key=_shown_order):
                yield decision, number
        for decision in sorted(self.others, key=_shown_order):
            yield decision, None


def _shown_order(decision: Decision) -> tuple[str, str, str]:
    key = decision.key
    return key.namespace, key.kind, key.name


def following(decision: Decision, keys: Collection[Key]) -> Decision:
    """Make a write wait for these objects, and fail if one of them does."""
    if not keys:
        return decision
    relations = decision.relations
    needs, follows = (
        tuple(dict.fromkeys([*k, *keys])) for k in (relations.needs, relations.follows)
    )
    return replace(decision, relations=replace(relations, needs=needs, follows=follows))


def required_by(decision: Decision, definitions: Mapping[str, Key]) -> list[Key]:
    """Return what the rules require for an object, plus its definition and its Namespace."""
    if isinstance(decision, Delete):
        return []
    keys = list(decision.relations.requires)
    if decision.candidate.unserved and decision.type.id in definitions:
        keys.append(definitions[decision.type.id])
    if decision.key.namespace:
        keys.append(_namespace_key(decision.key.namespace))
    return keys


@lru_cache(1024)
def _namespace_key(name: str) -> Key:
    return Key.of(NAMESPACE, name)


def as_action(decision: Decision, wave: int | None, **outcome: Any) -> Action:
    """Make the public Action: as planned, or with some fields as they turned out."""
    group, kind, namespace, name = decision.candidate.key
    changes = decision.fields if isinstance(decision, Update | ResumeAndUpdate) else ()
    differs = bool(changes) or (isinstance(decision, Skip) and decision.differs)
    what = decision.action, decision.reason, wave, changes, decision.warnings, differs
    # As model_construct does, in a third of the time and memory. A plan may have 200,000.
    action = Action.__new__(Action)
    values = group, kind, namespace or None, name, *what
    vars(action).update(zip(_ACTION_FIELDS, values, strict=True), **outcome)
    for slot, value in _ACTION_SLOTS:
        object.__setattr__(action, slot, value)
    return action
