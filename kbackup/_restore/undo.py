"""Planning an undo: the safety backup is restored, and what the restore created is deleted."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from kbackup._archive.restores import Intents, Result
from kbackup._base.errors import Error
from kbackup._cluster.client import Client
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, controller_of, decode, dig
from kbackup._model.filters import Filters
from kbackup._model.objects import ObjectSet
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreOptions
from kbackup._restore.apply.dependents import NOTE_PREFIX
from kbackup._restore.plan.deletions import CLAIM
from kbackup._restore.plan.live import read_live
from kbackup._restore.plan.planner import Planned, make_plan
from kbackup._restore.types import (
    Candidate,
    Create,
    Decision,
    Delete,
    Fail,
    Patch,
    Relations,
    Resume,
    Skip,
    Unchanged,
    Unreadable,
    Update,
    live_candidate,
)
from kbackup._restore.unfinished import relinks
from kbackup._rules.engine import RuleEngine
from kbackup._rules.fingerprint import Fingerprinter
from kbackup._rules.metadata import pending_for
from kbackup.rules import Phase, RestoreContext, rule

log = logging.getLogger("kbackup")

_VOLUME = "PersistentVolume"
_CHANGED = "someone has changed it since the restore, so it is left alone"
_UNSURE = "the restore did not record writing it, and it is not as that would have left it"


class _Live(NamedTuple):
    """What undo keeps of a live object."""

    uid: str
    fingerprint: str
    is_pending: bool
    history_of: str
    """The UID of the controller that keeps it as history, or ""."""


@dataclass(frozen=True)
class Undoing:
    """A restore to take back."""

    intents: Intents
    results: list[Result] | None
    """None if it was killed."""
    before: ObjectSet
    """Its safety backup, or no objects."""
    restored: Callable[[], ObjectSet]
    """Opens the backup that it restored. That is needed only where a write's fate is unknown."""
    delete_claims: bool


@rule("*", stage="rewrite")
def _mark_as_undo(manifest: Manifest, _: RestoreContext) -> None:
    """An object that the restore left unfinished bears the same UID, and must not be resumed."""
    manifest["metadata"]["uid"] = f"undo-{manifest['metadata'].get('uid')}"


def plan_undo(undoing: Undoing, client: Client, options: RestoreOptions, meter: Meter) -> Planned:
    """Plan to put back what a restore changed or deleted, and to delete what it created."""
    planner = _UndoPlanner(undoing, client)
    saved = {entry.key for entry in undoing.before.all_entries()}
    # Named kinds may be replaced, whatever they are: the restore did the same.
    filters = Filters(kinds=tuple(type.id for type in undoing.before.types))
    options = options.model_copy(update={"existing": "replace", "prune": True})
    only = saved & planner.touched.keys()
    return make_plan(
        undoing.before, client, filters, options, meter, only, [_mark_as_undo], amend=planner.amend
    )


class _UndoPlanner:
    """Decides, for each object that a restore may have written, whether it is still as left."""

    def __init__(self, undoing: Undoing, client: Client) -> None:
        self._undoing, self._client = undoing, client
        self._intents = {each.key: each for each in undoing.intents.objects if each.along_with}
        self._intents |= {each.key: each for each in undoing.intents.objects if not each.along_with}
        self.touched = self._touched()
        self._candidates: dict[Key, Candidate] = {}
        self._live: dict[Key, _Live | Unreadable | None] = {}

    def _touched(self) -> dict[Key, Result]:
        results = {each.key: each for each in self._undoing.results or ()}
        touched = {}
        for key, intent in self._intents.items():
            result = results.get(key) or Result(key, intent.action, "", "untouched")
            if self._undoing.results is None:
                result.left = "unknown"
            elif intent.along_with and intent.action == "delete" and result.left == "untouched":
                owner = results.get(intent.along_with)
                result.left = owner.left if owner else "untouched"
            if result.left != "untouched":
                touched[key] = result
        return touched

    def amend(
        self, decisions: dict[Key, Decision], engine: RuleEngine
    ) -> tuple[dict[Key, Decision], list[Delete]]:
        """Hold back the writes to what has changed since, and add the deletions."""
        self._read_live(engine)
        for key, decision in list(decisions.items()):
            if key in self.touched and decision.candidate.saved:
                decisions[key] = self._checked(decision)
            elif isinstance(decision, Create):  # Its Namespace or the like was deleted since.
                decisions[key] = _failed(decision.candidate, "it was deleted since the restore")
            else:
                del decisions[key]
        created = [key for key in self.touched if key not in decisions and key in self._candidates]
        found = {key: each for key in created if (each := self._deletion(key, engine))}
        deletions = self._without_kept_history(
            {k: d for k, d in found.items() if isinstance(d, Delete)}
        )
        for key, decision in decisions.items():
            if key.qualified_kind == _VOLUME and isinstance(decision, Unchanged):
                decisions[key] = self._released_again(decision, deletions, engine)
        decisions |= {key: each for key, each in found.items() if not isinstance(each, Delete)}
        for patch in list(
            relinks(self._maybe_half_replaced(), decisions | deletions, self._client, engine)
        ):
            earlier = decisions.get(patch.key)
            if isinstance(earlier, Patch):  # It awaits several owners.
                patch = replace(patch, operations=earlier.operations + patch.operations)
            if not isinstance(earlier, Fail):
                decisions[patch.key] = patch
        return decisions, list(deletions.values())

    def _maybe_half_replaced(self) -> list[Key]:
        results = self._undoing.results
        if self._undoing.intents.arguments.get("existing") != "replace":
            return []
        finished = {each.key for each in results or () if each.action != "fail"}
        updates = (key for key, intent in self._intents.items() if intent.action == "update")
        return [key for key in updates if key not in finished]

    def _read_live(self, engine: RuleEngine) -> None:
        for key in self.touched:
            if type := engine.inputs.live.catalog.by_kind(key.group, key.kind):
                version = self._intents[key].version
                served = type.at(version) if version in type.versions else type
                self._candidates[key] = live_candidate(served, key)
        fingerprint = Fingerprinter()
        for pairs in read_live(self._client, self._candidates.values(), ()):
            for candidate, raw in pairs:
                key = candidate.key
                if not isinstance(raw, bytes):
                    self._live[key] = raw
                elif not (live := decode(raw))["metadata"].get("deletionTimestamp"):
                    controller, is_pending = controller_of(live), pending_for(live) is not None
                    is_history = controller and engine.is_left_to_the_cluster(key, live)
                    history_of = controller["uid"] if controller and is_history else ""
                    self._live[key] = _Live(
                        live["metadata"].get("uid", ""),
                        fingerprint(key, live),
                        is_pending,
                        history_of,
                    )

    def _objection(self, key: Key) -> str:
        """Why the live object is not as the restore left it, or "" if it is."""
        live, result = self._live.get(key), self.touched[key]
        if isinstance(live, Unreadable):
            return f"it cannot be read ({live.reason})"
        if result.left == "unknown":
            # A replace that was killed may have left nothing.
            is_own = live is None or live.is_pending or key in self._as_restored
            return "" if is_own or self._intents[key].along_with else _UNSURE
        if result.left == "deleted":
            return "" if live is None or live.is_pending else _CHANGED
        if live is None:
            return "someone has deleted it since the restore, so it is left out"
        is_same = live.uid == result.uid and (
            live.history_of or live.fingerprint == result.fingerprint
        )
        return "" if is_same else _CHANGED

    @cached_property
    def _as_restored(self) -> set[Key]:
        """The objects that the restore, planned again, finds finished."""
        intents = self._undoing.intents
        only = {each.source or each.key for each in intents.objects}
        try:
            options = RestoreOptions(**intents.arguments)
            if options.existing == "fail":
                options = options.model_copy(update={"existing": "skip"})
            plan = make_plan(
                self._undoing.restored(),
                self._client,
                Filters(),
                options,
                Meter(None, "plan"),
                only,
                amend=lambda decisions, _: (decisions, []),
            ).plan
        except (Error, ValueError) as error:
            log.warning("What the restore wrote last cannot be recognised. %s", error)
            return set()
        found = plan.by_key.items()
        return {
            key
            for key, d in found
            if isinstance(d, Unchanged | Resume)
            or _changes_only_owners(d)
            or d.relations.left_to_controller
        }

    def _checked(self, decision: Decision) -> Decision:
        if decision.key in self._undoing.intents.overwritten:
            reason = "the restore overwrote its files, and the earlier ones are not saved"
            return _failed(decision.candidate, reason, decision.live_uid)
        if self.touched[decision.key].left == "unknown" and _changes_only_owners(decision):
            return decision
        if decision.writes and (objection := self._objection(decision.key)):
            return _failed(decision.candidate, objection, decision.live_uid)
        return decision

    def _deletion(self, key: Key, engine: RuleEngine) -> Decision | None:
        """Decide on an object that has no earlier version in the safety backup."""
        live, result, candidate = self._live.get(key), self.touched[key], self._candidates[key]
        if live is None or self._intents[key].action == "delete":
            return None
        if key.qualified_kind == "ServiceAccount" and key.name == "default":
            return None  # The cluster makes it, and it goes with its Namespace.
        if self._intents[key].action != "create" or result.left == "changed":
            return _failed(candidate, "the safety backup has no earlier version of it")
        holds_data = key.qualified_kind in (CLAIM, _VOLUME)
        is_own = (
            holds_data and isinstance(live, _Live) and live.uid == result.uid
        )  # Binding edits it.
        if (objection := self._objection(key)) and not is_own:
            return _failed(candidate, objection)
        assert isinstance(live, _Live)
        if holds_data and not (self._undoing.delete_claims or self._was_rebound(key, engine)):
            reason = "it may hold data by now; --delete-claims deletes it"
            return Skip(
                candidate=candidate, reason=reason, warnings=("it remains",), live_uid=live.uid
            )
        fingerprint = "" if live.history_of or holds_data else live.fingerprint
        return Delete(
            candidate=candidate,
            reason="the restore created it",
            live_uid=live.uid,
            fingerprint=fingerprint,
            frees_adopted=True,
        )

    def _was_rebound(self, claim: Key, engine: RuleEngine) -> bool:
        """Whether the restore freed a volume for it that still retains its data."""
        freed = (key for key, each in self._intents.items() if each.along_with == claim)
        volumes = (engine.inputs.live.get(key) for key in freed if key.qualified_kind == _VOLUME)
        return any(
            dig(each, "spec", "persistentVolumeReclaimPolicy") == "Retain" for each in volumes
        )

    def _without_kept_history(self, deletions: dict[Key, Delete]) -> dict[Key, Delete]:
        """Leave history to a controller that stays."""
        deleted = {each.live_uid for each in deletions.values()}
        controllers = {
            key: live.history_of for key, live in self._live.items() if isinstance(live, _Live)
        }
        return {
            key: each
            for key, each in deletions.items()
            if not controllers[key] or controllers[key] in deleted
        }

    def _released_again(
        self, decision: Decision, deletions: Mapping[Key, Delete], engine: RuleEngine
    ) -> Decision:
        """Give a volume that the restore freed its old claim reference back."""
        key, claim = decision.key, self._intents[decision.key].along_with
        old = dig(engine.inputs.saved.get(key), "spec", "claimRef")
        new = dig(engine.inputs.live.get(key), "spec", "claimRef") or {}
        if claim is None or not old or new.get("uid") == old.get("uid"):
            return decision
        is_free = not new.get("uid") or self._live.get(claim) is None or claim in deletions
        if new.get("name") != claim.name or not is_free:
            return _failed(
                decision.candidate, "a claim that stays is bound to it", decision.live_uid
            )
        return Patch(
            candidate=decision.candidate,
            reason="it is Released again, as before the restore",
            live_uid=decision.live_uid,
            relations=Relations(Phase.CUSTOM_RESOURCES, needs=(claim,), follows=(claim,)),
            operations=(
                {"op": "test", "path": "/spec/claimRef/name", "value": claim.name},
                {"op": "add", "path": "/spec/claimRef", "value": old},
            ),
        )


def _changes_only_owners(decision: Decision) -> bool:
    if not isinstance(decision, Update) or decision.owners_only:
        return False
    return all(NOTE_PREFIX in field.path for field in decision.fields)


def _failed(candidate: Candidate, reason: str, live_uid: str | None = None) -> Fail:
    return Fail(candidate=candidate, reason=reason, live_uid=live_uid, cause="changed")
