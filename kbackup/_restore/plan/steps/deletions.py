"""Working out what each deletion cascades to, and holding back those that reach too far."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from kbackup._base.text import some_of
from kbackup._kube.controllers import ADOPTED, INERT, MAKES, is_default_account
from kbackup._kube.identity import NAMESPACE, Key
from kbackup._kube.manifests import dig
from kbackup._kube.snapshots import SNAPSHOT, SNAPSHOT_CONTENT, content_name
from kbackup._kube.types.constants import LEASES
from kbackup._restore.plan.steps.access import caller_of
from kbackup._restore.plan.steps.in_use import Users, held_back
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.survey import (
    CLAIM,
    HOLD_DATA,
    HOLD_OBJECTS,
    VOLUME,
    Item,
    Survey,
    is_cluster_made,
    is_ephemeral_claim,
    is_made_by,
    places_of,
    tied_type,
)
from kbackup._restore.types import Decision, Delete, Fail, LiveObject, Relations, Seen
from kbackup._rules.engine import RuleEngine
from kbackup.rules import Phase

# These go first, because they can hold a port that is needed, or refuse the other writes.
_IN_THE_WAY = ("Service", "ResourceQuota", "LimitRange")
# These scale a workload until they are gone, and KEDA may do so once more as it lets go.
_AUTOSCALERS = ("HorizontalPodAutoscaler.autoscaling", "ScaledObject.keda.sh")
_ADOPTERS = ("deployments.apps", "statefulsets.apps", "daemonsets.apps", "replicasets.apps")


@dataclass
class _Cascade:
    """What becomes of the dependents of one deletion, and of theirs."""

    along: list[LiveObject] = field(default_factory=list)
    follows: list[Key] = field(default_factory=list)
    """The objects that the plan writes before the deletion."""
    kept: list[Item] = field(default_factory=list)
    """The objects that must not be lost, and so hold the deletion back."""
    freed: list[LiveObject] = field(default_factory=list)
    """The dependents that stay, without an owner."""


def check_deletions(decisions: Decisions, inputs: PlanInputs) -> PlanChanges:
    """Complete each deletion with what it cascades to, or turn it into a failure."""
    deletions = [each for each in decisions.values() if isinstance(each, Delete)]
    if not deletions:
        return PlanChanges()
    catalog = inputs.engine.inputs.live.catalog
    survey = Survey(inputs.client, catalog, places_of([each.key for each in deletions]))
    checker = _Checker(deletions, decisions, inputs, survey)
    # A Namespace or CRD depends on what becomes of its contents, so it is judged after them.
    ordered = sorted(deletions, key=lambda d: d.key.qualified_kind in HOLD_OBJECTS)
    checked = [checker.check(deletion) for deletion in ordered]
    places = {each.key.namespace for each in checked if isinstance(each, Delete)}
    warnings = []
    if unread := sorted({type for place in places for type in survey.unread_in(place)}):
        warnings.append(
            f"These types cannot be listed: {some_of(unread)}. If a deleted object owns one of "
            "their objects, that object stays, without an owner. Whether they use a deleted "
            "object is not checked."
        )
    return PlanChanges(checked, warnings, going=checker.going)


class _Checker:
    """Judges the deletions of one plan."""

    def __init__(
        self, deletions: list[Delete], decisions: Decisions, inputs: PlanInputs, survey: Survey
    ) -> None:
        others = {d.key: d for d in decisions.values() if not isinstance(d, Delete)}
        self._others, self._engine, self._survey = others, inputs.engine, survey
        self._is_wanted = inputs.must_stay or others.__contains__
        self._caller, self._users = caller_of(decisions, inputs), Users(decisions, inputs)
        writes = [each for each in others.values() if each.writes]
        self._gain_adopters = {d.key.namespace for d in writes if d.type.id in _ADOPTERS}
        self._gain_orphans = {
            d.key.namespace for d in writes if d.type.id in ADOPTED and not d.relations.owners
        }
        self._deleted = {deletion.live_uid: deletion.key for deletion in deletions}
        links = ((o, uid) for uid, item in survey.items.items() for o in item.owner_uids)
        uses = ((d.key, user) for d in deletions for user in self._users.naming(d.key))
        self._seen = Seen(frozenset(survey.items), frozenset(links), frozenset(uses))
        self.going: set[str] = set()
        self._awaits_operators = any(map(self._is_finalized, deletions))

    def _is_finalized(self, deletion: Delete) -> bool:
        """Return whether the object is gone only once an operator has cleaned up after it."""
        item = self._survey.items.get(deletion.live.uid)
        return item is not None and item.is_finalized

    def check(self, deletion: Delete) -> Decision:
        cascade = self._cascade(deletion)
        key, phase = deletion.key, Phase.CUSTOM_RESOURCES
        if self._awaits_operators and not self._is_finalized(deletion):
            phase = Phase.INJECTORS  # It may be a part of the operator that others wait for.
        if key.qualified_kind in HOLD_OBJECTS:
            if unread := self._survey.unread_contents(key):
                return _held(deletion, f"it may hold {some_of(unread, 3)}, which cannot be read")
            phase = Phase.ADMISSION
            self._add_contents(key, cascade)
        elif self._is_in_the_way(deletion):
            phase = Phase.DEFINITIONS
        cascade.follows += deletion.relations.follows
        if unseen := self._add_tied([deletion.live, *cascade.along], cascade):
            return _held(
                deletion, f"Kubernetes may delete {unseen} with it, which cannot be listed"
            )
        if kept := [item.live.key for item in cascade.kept]:
            holds_only_data = all(each.qualified_kind in HOLD_DATA for each in kept)
            return _held(
                deletion,
                f"deleting it would delete {some_of(kept, 3)} too",
                by_design=key.qualified_kind == NAMESPACE and holds_only_data,
            )
        going = [deletion.live, *cascade.along]
        if obstacle := next(self._obstacles(going), ""):
            return _held(deletion, obstacle)
        self.going.update(each.uid for each in going)
        if (own := self._survey.items.get(deletion.live.uid)) and own.controller:
            # An object that is deleted before its controller would be made again.
            cascade.follows += [self._deleted[o] for o in own.owner_uids if o in self._deleted]
        order, data = tuple(cascade.follows), dict(self._data_that_goes(going))
        return replace(
            deletion,
            warnings=(*deletion.warnings, *data.values(), *_warnings(cascade)),
            saves_too=tuple(key for key in data if self._engine.inputs.live.get(key)),
            relations=Relations(phase, needs=order, follows=order),
            cascades_to=tuple(cascade.along),
            frees=tuple(cascade.freed),
            seen=self._seen,
        )

    def _obstacles(self, going: list[LiveObject]) -> Iterator[str]:
        """Yield the reasons why these objects cannot be deleted without harm."""
        for each in going:
            if self._caller.needs(each):
                which = "it" if each is going[0] else each.key
                yield f"your own access may rest on {which}; ask another administrator"
            if each.owner and not each.is_remade and (users := self._users.staying(each.key)):
                yield f"it owns {each.key}, which {some_of(users, 3)} still uses"
            runs = {type for type in MAKES.get(each.type.id, ()) if type not in INERT}
            if runs and (unread := runs.intersection(self._survey.unread_in(each.key.namespace))):
                yield f"its {some_of(sorted(unread))} cannot be listed, and would keep running"

    def _is_in_the_way(self, deletion: Delete) -> bool:
        """Return whether the object could block or reverse a write, adopt or be adopted."""
        key, type = deletion.key, deletion.type.id
        return (
            key.qualified_kind in _IN_THE_WAY
            or key.group == "admissionregistration.k8s.io"
            or (key.qualified_kind in _AUTOSCALERS and key.namespace in self._gain_adopters)
            or (type in _ADOPTERS and key.namespace in self._gain_orphans)
            or (type in ADOPTED and key.namespace in self._gain_adopters)
        )

    def _cascade(self, deletion: Delete) -> _Cascade:
        found, owners, gone = _Cascade(), [deletion.live], {deletion.live.uid}
        while owners:
            owner = owners.pop()
            for item in self._survey.dependents.get(owner.uid, ()):
                live, planned = item.live, self._others.get(item.live.key)
                if live.uid in gone or not all(
                    o in gone or o in self._deleted for o in item.owner_uids
                ):
                    continue
                if live.uid in self._deleted:
                    if not item.controller:
                        found.follows.append(live.key)
                elif planned and planned.live_owners and not isinstance(planned, Fail):
                    found.follows.append(live.key)  # Ordering takes its owner references away.
                    continue
                elif self._is_freed(item, owner, deletion):
                    found.freed.append(live)
                    continue
                elif (is_generated := self._is_generated(item)) or self._is_disposable(item):
                    is_remade = is_generated or is_made_by(owner, item) or _lasts_with(owner, item)
                    found.along.append(live._replace(owner=owner.uid, is_remade=is_remade))
                else:
                    found.kept.append(item)
                    continue
                gone.add(live.uid)
                owners.append(live)
        return found

    def _is_freed(self, item: Item, owner: LiveObject, deletion: Delete) -> bool:
        if item.live.key.qualified_kind in HOLD_DATA:
            return not is_ephemeral_claim(owner, item)
        known = self._survey.items.get(owner.uid)
        is_adopted = item.controller and known and item.created < known.created
        return bool(deletion.frees_adopted and owner.uid in self._deleted and is_adopted)

    def _is_generated(self, item: Item) -> bool:
        """Return whether a rule knows that the cluster makes a dependent that has no controller."""
        is_plain = not item.controller and item.live.key.qualified_kind not in HOLD_OBJECTS
        live = self._engine.inputs.live.get(item.live.key) if is_plain else None
        return live is not None and is_cluster_made(item, live, self._engine)

    def _is_disposable(self, item: Item) -> bool:
        key = item.live.key
        if key.qualified_kind in HOLD_OBJECTS or not item.controller:
            return False
        return key.qualified_kind in ("Pod", CLAIM) or not self._is_wanted(key)

    def _add_tied(self, going: list[LiveObject], cascade: _Cascade) -> str:
        """Add to the cascade what Kubernetes deletes without an owner reference.

        Return a type that cannot be listed, or "".
        """
        uids = {each.uid for each in going}
        for key in (each.key for each in going if each.type.id in ("services", "serviceaccounts")):
            if not (type := tied_type(key, self._engine.inputs.live.get(key))):
                continue
            if type in self._survey.unread_in(key.namespace):
                return type
            for item in self._survey.tied.get(key, ()):
                if item.live.uid in self._deleted:
                    # Delete the tied object first, or its deletion would go unrecorded.
                    cascade.follows.append(item.live.key)
                elif item.live.uid not in uids:
                    cascade.kept.append(item)
        return ""

    def _add_contents(self, holder: Key, cascade: _Cascade) -> None:
        """Add each object in a Namespace, or of a CRD, to the cascade."""
        lookup = self._engine.inputs.live
        for item in self._survey.contents[holder]:
            key, uid = item.live.key, item.live.uid
            if uid in self._deleted:
                cascade.follows.append(key)
            if uid in self.going:
                continue
            live = lookup.get(key)
            if live is None:
                cascade.kept += [item] if lookup.is_forbidden(key) else []
            elif is_cluster_made(item, live, self._engine):
                continue
            elif item.live.type.id == LEASES.id or is_default_account(key):
                cascade.along.append(item.live)
            else:
                cascade.kept.append(item)

    def _data_that_goes(self, going: Iterable[LiveObject]) -> Iterator[tuple[Key, str]]:
        """Yield each volume and snapshot content that is reclaimed, with a warning."""
        live, unless = self._engine.inputs.live, "unless its policy is Retain"
        for key in (each.key for each in going):
            if key.qualified_kind == CLAIM and (name := dig(live.get(key), "spec", "volumeName")):
                volume = Key.of(VOLUME, name)
                if dig(live.get(volume), "spec", "persistentVolumeReclaimPolicy") != "Retain":
                    yield volume, f"the volume {name} and its DATA are deleted too, {unless}"
            elif key.qualified_kind == SNAPSHOT and not is_retained(key, self._engine):
                content = Key.of(SNAPSHOT_CONTENT, content_name(live.get(key)))
                yield content, f"the snapshot's DATA is deleted too, {unless}"


def is_retained(key: Key, engine: RuleEngine) -> bool:
    """Return whether this is a VolumeSnapshot or its content whose data is retained."""
    live = engine.inputs.live
    if key.qualified_kind == SNAPSHOT:
        key = Key.of(SNAPSHOT_CONTENT, content_name(live.get(key)))
    is_content = key.qualified_kind == SNAPSHOT_CONTENT
    return is_content and dig(live.get(key), "spec", "deletionPolicy") == "Retain"


def _lasts_with(owner: LiveObject, item: Item) -> bool:
    """Return whether the item only serves the running owner, and changes all the time."""
    return owner.type.id == "pods" or item.live.type.id == LEASES.id


def _warnings(cascade: _Cascade) -> Iterator[str]:
    """Name every dependent that no controller is known to make again, and some of the rest."""
    if along := sorted(cascade.along, key=lambda each: each.is_remade):
        most = max(5, sum(not each.is_remade for each in along))
        yield f"it cascades to {some_of((each.key for each in along), most)}"
    if cascade.freed:
        yield f"{some_of((each.key for each in cascade.freed), 5)} will stay, unowned"


def _held(deletion: Delete, why: str, by_design: bool = False) -> Decision:
    failure = held_back(deletion, why)
    return deletion.skipped(failure.reason).warned("it remains") if by_design else failure
