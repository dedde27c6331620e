"""Telling whether anyone has changed an object since a restore wrote it."""

import logging
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from kbackup._base.errors import Error
from kbackup._cluster.client import Client
from kbackup._cluster.discovery import discover
from kbackup._kube.backends import required_backends
from kbackup._kube.controllers import is_autoscaled
from kbackup._kube.finalizers import foreign_finalizers
from kbackup._kube.identity import Key
from kbackup._kube.manifests import controller_of, decode, encode, index_items
from kbackup._model.filters import Filters
from kbackup._model.moved_objects import with_moved_kinds
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreOptions
from kbackup._restore.apply.dependents import NOTE_PREFIX
from kbackup._restore.plan.live import read_live
from kbackup._restore.plan.planner import make_plan
from kbackup._restore.plan.select import Request
from kbackup._restore.types import (
    Candidate,
    Decision,
    Resume,
    Unchanged,
    Unreadable,
    Update,
    live_candidate,
)
from kbackup._restore.undo.touched import PastRun, Touch, Undoing
from kbackup._rules.engine import RuleEngine
from kbackup._rules.fingerprint import Fingerprinter, without_replicas
from kbackup._rules.metadata import pending_for

log = logging.getLogger("kbackup")

_CHANGED = "someone has changed it since the restore, so it is left alone"
_UNSURE = "the restore did not record writing it, and it is not as that would have left it"
_IN_DOUBT = "it changed between the stopped restore and its rerun, so it is left alone"
# An object that the restore left unfinished has the same saved UID, and must not be resumed.
UNDO_MARK = "undo-"


class Live(NamedTuple):
    """What undo keeps of a live object."""

    uid: str
    fingerprint: str
    mark: str | None
    """The pending mark, if a restore or an undo left the object unfinished."""
    history_of: str
    """The UID of the controller to which the object is left, as an old revision is, or ""."""
    is_as_recorded: bool
    """Whether the record has its fingerprint, but for what an autoscaler has done."""
    finalizers: list[str]
    """The finalizers that Kubernetes itself does not remove."""
    backends: list[Key]
    """For a webhook configuration or an APIService, the Services that it cannot do without."""

    @property
    def is_pending(self) -> bool:
        return self.mark is not None

    @property
    def is_undoing(self) -> bool:
        return (self.mark or "").startswith(UNDO_MARK)


class Edits:
    """Compares the live objects with what a restore's record says of them."""

    def __init__(self, undoing: Undoing, touched: dict[Key, Touch], client: Client) -> None:
        self._undoing, self._touched, self._client = undoing, touched, client
        self.candidates: dict[Key, Candidate] = {}
        self.live: dict[Key, Live | Unreadable | None] = {}
        self._planned_again = cache(self._plan_again)

    def read(self, engine: RuleEngine) -> None:
        """Read the touched objects, into `candidates` and `live`."""
        for key in self._touched:
            if type := engine.inputs.live.catalog.by_kind(key.group, key.kind):
                version = self._touched[key].intent.version
                served = type.at(version) if version in type.versions else type
                self.candidates[key] = live_candidate(served, key)
        fingerprint = Fingerprinter()
        for pairs in read_live(self._client, list(self.candidates.values()), ()):
            for candidate, raw in pairs:
                key = candidate.key
                if not isinstance(raw, bytes):
                    self.live[key] = raw
                elif not (live := decode(raw))["metadata"].get("deletionTimestamp"):
                    ((entry, _),) = index_items(candidate.type, [encode(live)])
                    self.candidates[key] = live_candidate(candidate.type, key, entry)
                    controller = controller_of(live)
                    is_history = controller and engine.is_left_to_the_cluster(key, live)
                    history_of = controller["uid"] if controller and is_history else ""
                    own, recorded = fingerprint(key, live), self._touched[key].result.fingerprint
                    is_scaled = without_replicas(own) == without_replicas(recorded)
                    self.live[key] = Live(
                        live["metadata"].get("uid", ""),
                        own,
                        pending_for(live),
                        history_of,
                        own == recorded
                        or (is_scaled and is_autoscaled(live))
                        or recorded in fingerprint.as_earlier_releases(key, live),
                        foreign_finalizers(live),
                        required_backends(live),
                    )

    def objection(self, key: Key) -> str:
        """Return why the live object is not as the restore left it, or "" if it is."""
        live, touch = self.live.get(key), self._touched[key]
        result = touch.result
        if isinstance(live, Unreadable):
            return f"it cannot be read ({live.reason})"
        if touch.is_in_doubt:
            return _IN_DOUBT
        if live is None:
            if key in (self._undoing.half_undone or ()):
                return ""
            is_own = result.left == "deleted" or (
                result.left == "unknown"
                and any(run.may_have_deleted(key) for run in (touch.first, touch.last))
            )
            return "" if is_own else "someone has deleted it since the restore, so it is left out"
        if live.is_undoing and not touch.last.is_undo:
            return ""  # An undo was stopped while it wrote the object.
        if result.left == "unknown":
            return "" if self._is_as_restored(key, live) else _UNSURE
        if result.left == "deleted":
            return "" if live.is_pending else _CHANGED
        is_same = live.uid == result.uid and (live.history_of or live.is_as_recorded)
        return "" if is_same else _CHANGED

    def _is_as_restored(self, key: Key, live: Live) -> bool:
        """Return whether an object is as a write that went unrecorded would have left it."""
        touch = self._touched[key]
        if touch.intent.leaves == live.fingerprint:
            return True
        if touch.intent.along_with:
            # A patch made for another object is in no plan. A deletion changes only the owners.
            return not touch.last.goes_with_deletion(key)
        again = self._planned_again(touch.last).get(key)
        if again is None:
            return live.is_pending
        is_finished = type(again) in (Unchanged, Resume) or changes_only_owners(again)
        return is_finished or again.relations.left_to_controller

    def _plan_again(self, run: PastRun) -> Mapping[Key, Decision]:
        """Plan the restore again, to see which objects it finds finished."""
        intents = run.intents
        only = {each.source or each.key for each in intents.objects if each.action != "delete"}
        try:
            options = RestoreOptions(**intents.arguments)
            if options.existing in ("fail", "skip"):
                options = options.model_copy(update={"existing": "update"})
            objects = with_moved_kinds(run.restored(), lambda: discover(self._client.transport))
            selection = objects.selection(Filters(), options.salvage)
            request = Request(objects, (selection,), set(filter(objects.find, only)))
            return make_plan(request, self._client, options, Meter(None, "plan"), ()).plan.by_key
        except (Error, ValueError) as error:
            log.warning("What the restore wrote last cannot be recognised. %s", error)
            return {}


def changes_only_owners(decision: Decision) -> bool:
    if not isinstance(decision, Update) or decision.owners_only:
        return False
    return all(NOTE_PREFIX in field.path for field in decision.fields)
