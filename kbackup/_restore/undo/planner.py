"""Planning an undo: the safety backup is restored, and what the restore created is deleted."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from kbackup._base.errors import Error
from kbackup._cluster.client import Client
from kbackup._cluster.discovery import discover
from kbackup._kube.backends import required_backends
from kbackup._kube.controllers import is_autoscaled, is_default_account
from kbackup._kube.finalizers import foreign_finalizers
from kbackup._kube.identity import Key, is_builtin_group
from kbackup._kube.manifests import controller_of, decode, dig, encode, index_items
from kbackup._model.filters import Filters
from kbackup._model.marks import mark_of
from kbackup._model.moved_objects import with_moved_kinds
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreOptions
from kbackup._model.results import UNFINISHED
from kbackup._model.volumes import UNFILLED, MoverOptions, SavedVolume
from kbackup._restore.apply.dependents import NOTE_PREFIX
from kbackup._restore.plan.live import read_live
from kbackup._restore.plan.planner import DELETING_STEPS, Planned, make_plan
from kbackup._restore.plan.select import Request
from kbackup._restore.plan.steps.bypass import bypass_for_undo
from kbackup._restore.plan.steps.deletions import is_retained
from kbackup._restore.plan.steps.disks import refuse_taken_disks
from kbackup._restore.plan.steps.dumps import plan_data
from kbackup._restore.plan.steps.history import skip_contested_history
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs, PlanStep
from kbackup._restore.plan.steps.quotas import warn_of_quotas
from kbackup._restore.plan.steps.releases import warn_of_split_releases
from kbackup._restore.plan.steps.uids import link_by_uid
from kbackup._restore.survey import HOLD_DATA, VOLUME
from kbackup._restore.types import (
    Candidate,
    Create,
    Decision,
    Delete,
    Fail,
    Fill,
    Patch,
    Relations,
    Resume,
    Unchanged,
    Unreadable,
    Update,
    live_candidate,
)
from kbackup._restore.undo.relinks import relinks
from kbackup._restore.undo.snapshots import delete_temporary_snapshots
from kbackup._restore.undo.touched import PastRun, Touch, touched_by, versions_before
from kbackup._restore.volume_types import SavedFiles
from kbackup._rules.engine import RuleEngine
from kbackup._rules.fingerprint import Fingerprinter, without_replicas
from kbackup._rules.metadata import pending_for
from kbackup.rules import Phase

log = logging.getLogger("kbackup")

_CHANGED = "someone has changed it since the restore, so it is left alone"
_UNSURE = "the restore did not record writing it, and it is not as that would have left it"
_IN_DOUBT = "it changed between the stopped restore and its rerun, so it is left alone"
# An object that the restore left unfinished has the same saved UID, and must not be resumed.
_UNDO_MARK = "undo-"


class _Live(NamedTuple):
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
        return (self.mark or "").startswith(_UNDO_MARK)


@dataclass(frozen=True)
class Undoing:
    """A restore to take back."""

    runs: list[PastRun]
    """The restore's runs, newest first."""
    delete_claims: bool
    leftovers: Mapping[Key, str]
    refilled: Collection[Key]
    """The claims that an earlier undo has given their files back."""
    half_undone: Collection[Key] | None
    """The objects that an incomplete earlier undo may have deleted. None without such an undo."""
    put_back: Collection[Key]
    """The objects that an incomplete earlier undo may have written."""
    open_files: Callable[[RestoreOptions, Iterable[SavedVolume]], SavedFiles]


def plan_undo(undoing: Undoing, client: Client, options: RestoreOptions, meter: Meter) -> Planned:
    """Plan to put back what a restore changed or deleted, and to delete what it created."""
    touched = touched_by(undoing.runs)
    before = versions_before(undoing.runs, touched)
    only = {entry.key for entry in before.all_entries()} & touched.keys()
    # Name every kind, so that any may be replaced, as the restore may have done.
    filters = Filters(kinds=tuple(type.id for type in before.types))
    replaced = {each.key for run in undoing.runs for each in run.replaced_files}
    replaced.difference_update(undoing.refilled)
    before.volumes = tuple(each for each in before.volumes if each.key in replaced)
    loaded = {each.saved.key for run in undoing.runs for each in run.replaced_dumps}
    loaded.difference_update(undoing.refilled)
    before.dumps = tuple(each for each in before.dumps if each.saved.key in loaded)
    given = undoing.runs[0].intents.arguments
    update = {name: given[name] for name in MoverOptions.model_fields.keys() & given.keys()}
    wanted = (*options.restore_status, *given.get("restore_status", ()))
    update["restore_status"] = wanted if before.types else ()
    update |= {"existing": "replace", "prune": True, "overwrite_volumes": True, "hooks": False}
    put_data_back = partial(plan_data, spares_busy=not options.overwrite_volumes)
    options = options.model_copy(update=update)
    request = Request(
        before,
        (before.selection(filters),),
        only,
        open_files=partial(undoing.open_files, options),
        leftovers=undoing.leftovers,
    )
    steps: tuple[PlanStep, ...] = (
        link_by_uid,
        skip_contested_history,
        warn_of_quotas,
        refuse_taken_disks,
        *([put_data_back] if before.volumes or before.dumps else []),
        warn_of_split_releases,
        _UndoPlanner(undoing, touched, client).take_back,
        partial(delete_temporary_snapshots, undoing.runs),
        partial(bypass_for_undo, tuple(given.get("bypass_webhooks", ()))),
        *DELETING_STEPS,
    )
    planned = make_plan(request, client, options, meter, steps, mark_prefix=_UNDO_MARK)
    return _with_earlier_marks(planned, touched)


def _with_earlier_marks(planned: Planned, touched: Mapping[Key, Touch]) -> Planned:
    """Leave a claim marked as unfilled if it was so before the restore."""
    fillings = dict(planned.volumes.fillings)
    for key in fillings.keys() & touched.keys():
        claim = touched[key].first.version_before(key)
        unfinished = mark_of(claim, UNFILLED)
        fillings[key] = dataclasses.replace(fillings[key], unfinished=unfinished)
    volumes = dataclasses.replace(planned.volumes, fillings=fillings, is_undo=True)
    return dataclasses.replace(planned, volumes=volumes)


class _UndoPlanner:
    """Decides, for each object that a restore may have written, whether it is still as left."""

    def __init__(self, undoing: Undoing, touched: dict[Key, Touch], client: Client) -> None:
        self._undoing, self.touched, self._client = undoing, touched, client
        self._intents = {key: touch.intent for key, touch in touched.items()}
        self._candidates: dict[Key, Candidate] = {}
        self._live: dict[Key, _Live | Unreadable | None] = {}
        self._planned_again = cache(self._plan_again)
        self._restored = cache(lambda run: run.restored())

    def take_back(self, planned: Decisions, inputs: PlanInputs) -> PlanChanges:
        """Hold back the writes to what has changed since, and add the deletions."""
        decisions, engine = dict[Key, Decision](), inputs.engine
        self._read_live(engine)
        for key, decision in planned.items():
            if key in self.touched and decision.candidate.saved:
                decisions[key] = self._checked(_warned_of_status(decision, engine))
            elif isinstance(decision, Create):  # Its Namespace or the like was deleted since.
                decisions[key] = decision.failed("it was deleted since the restore", "changed")
        created = [key for key in self.touched if key not in decisions and key in self._candidates]
        found = {key: each for key in created if (each := self._deletion(key, engine))}
        deletions = self._without_kept_history(
            {k: d for k, d in found.items() if isinstance(d, Delete)}
        )
        for key, decision in decisions.items():
            if key.qualified_kind == VOLUME and isinstance(decision, Unchanged):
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
        changed = [*decisions.values(), *deletions.values()]
        return PlanChanges(changed, dropped=planned.keys() - decisions.keys())

    def _maybe_half_replaced(self) -> list[Key]:
        keys = list(self._undoing.half_undone or ())
        for run in self._undoing.runs:
            if run.intents.arguments.get("existing") == "replace":
                finished = {each.key for each in run.results or () if each.action not in UNFINISHED}
                updates = (key for key, intent in run.planned.items() if intent.action == "update")
                keys += [key for key in updates if key not in finished]
        return list(dict.fromkeys(keys))

    def _read_live(self, engine: RuleEngine) -> None:
        for key in self.touched:
            if type := engine.inputs.live.catalog.by_kind(key.group, key.kind):
                version = self._intents[key].version
                served = type.at(version) if version in type.versions else type
                self._candidates[key] = live_candidate(served, key)
        fingerprint = Fingerprinter()
        for pairs in read_live(self._client, list(self._candidates.values()), ()):
            for candidate, raw in pairs:
                key = candidate.key
                if not isinstance(raw, bytes):
                    self._live[key] = raw
                elif not (live := decode(raw))["metadata"].get("deletionTimestamp"):
                    ((entry, _),) = index_items(candidate.type, [encode(live)])
                    self._candidates[key] = live_candidate(candidate.type, key, entry)
                    controller = controller_of(live)
                    is_history = controller and engine.is_left_to_the_cluster(key, live)
                    history_of = controller["uid"] if controller and is_history else ""
                    own, recorded = fingerprint(key, live), self.touched[key].result.fingerprint
                    is_scaled = without_replicas(own) == without_replicas(recorded)
                    self._live[key] = _Live(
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

    def _objection(self, key: Key) -> str:
        """Return why the live object is not as the restore left it, or "" if it is."""
        live, touch = self._live.get(key), self.touched[key]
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

    def _is_as_restored(self, key: Key, live: _Live) -> bool:
        """Return whether an object is as a write that went unrecorded would have left it."""
        touch = self.touched[key]
        if touch.intent.leaves == live.fingerprint:
            return True
        if touch.intent.along_with:
            # A patch made for another object is in no plan. A deletion changes only the owners.
            return not touch.last.goes_with_deletion(key)
        again = self._planned_again(touch.last).get(key)
        if again is None:
            return live.is_pending
        is_finished = type(again) in (Unchanged, Resume) or _changes_only_owners(again)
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

    def _checked(self, decision: Decision) -> Decision:
        touch = self.touched[decision.key]
        runs = [run for run in self._undoing.runs if decision.key in run.intents.overwritten]
        saved = {each.key for run in runs for each in run.saved_files}
        saved |= {each.saved.key for run in runs for each in run.saved_dumps}
        if runs and decision.key not in saved:
            reason = "the restore overwrote its data, and its safety backup lacks the earlier data"
            return decision.failed(reason, "changed")
        if decision.key not in self._undoing.refilled:
            for name in self._safety_backups_with_files(decision.key)[:-1]:
                warning = f"what it held between the runs is not brought back, and is in {name}"
                decision = decision.warned(warning)
        is_unsure = touch.result.left == "unknown" or self._undoing.half_undone is not None
        if is_unsure and _changes_only_owners(decision):
            return decision
        if isinstance(decision, Fill) and decision.key in self._undoing.put_back:
            return decision  # An earlier undo has put the object back, but not its data.
        if decision.writes and (objection := self._objection(decision.key)):
            if names := self._safety_backups_with_files(decision.key):
                objection += f". For its data, restore {names[-1]} with --overwrite-volumes"
            return decision.failed(objection, "changed")
        return decision

    def _safety_backups_with_files(self, claim: Key) -> list[str]:
        """Return the names of the safety backups that hold an object's data, newest first."""
        return [
            run.before.name
            for run in self._undoing.runs
            if any(each.key == claim and each.files != 0 for each in run.replaced_files)
            or any(each.saved.key == claim for each in run.replaced_dumps)
        ]

    def _deletion(self, key: Key, engine: RuleEngine) -> Decision | None:
        """Decide on an object that has no earlier version in the safety backup."""
        live, touch, candidate = self._live.get(key), self.touched[key], self._candidates[key]
        if live is None or touch.intent.action == "delete" or touch.last.goes_with_deletion(key):
            return None
        if is_default_account(key):
            return None
        deletion = Delete(
            candidate=candidate,
            reason="the restore created it",
            live_uid=live.uid if isinstance(live, _Live) else None,
            frees_adopted=True,
        )
        if not touch.was_created:
            return deletion.failed("the safety backup has no earlier version of it", "changed")
        holds_data = key.qualified_kind in HOLD_DATA
        # Binding edits a claim or volume, so only its UID is compared.
        is_own = holds_data and isinstance(live, _Live) and live.uid == touch.result.uid
        if (objection := self._objection(key)) and not is_own:
            if not self._loses_backend(key):
                return deletion.failed(objection, "changed")
            warning = "it has changed since the restore, but would block writes without its backend"
            deletion = replace(deletion, warnings=(warning,))
        assert isinstance(live, _Live)
        deletion = replace(deletion, releases=self._restored_finalizers(key, live))
        saved = self._safety_backups_with_files(key) if holds_data else []
        if saved and not self._undoing.delete_claims:
            reason = (
                "the restore created it, and then overwrote the files of its volume. To get "
                f"those back, restore {saved[-1]} with --overwrite-volumes"
            )
            return deletion.failed(reason, "changed")
        if holds_data and not (
            self._undoing.delete_claims
            or self._was_rebound(key, engine)
            or is_retained(key, engine)
        ):
            reason = "it may hold data by now; --delete-claims deletes it"
            return deletion.skipped(reason).warned("it remains")
        if live.history_of or holds_data:
            return deletion
        return replace(deletion, fingerprint=live.fingerprint)

    def _loses_backend(self, key: Key) -> bool:
        """Return whether the restore created a webhook or APIService, and its Service too.

        A backend edits its own configuration, if only to give it a CA.
        """
        live, made = self._live.get(key), self.touched[key].result.uid
        if not isinstance(live, _Live) or made not in ("", live.uid):
            return False
        touches = filter(None, map(self.touched.get, live.backends))
        return any(touch.was_created for touch in touches)

    def _restored_finalizers(self, key: Key, live: _Live) -> tuple[str, ...]:
        """Return the live finalizers that came from the backup, if that can still be read."""
        touch = self.touched[key]
        with contextlib.suppress(Error):
            objects = self._restored(touch.first) if live.finalizers else None
            if objects and (entry := objects.find(touch.intent.source or key)):
                saved = foreign_finalizers(objects.manifest(entry))
                return tuple(name for name in live.finalizers if name in saved)
        return ()

    def _was_rebound(self, claim: Key, engine: RuleEngine) -> bool:
        """Return whether the restore freed a volume for the claim, and that volume is retained."""
        freed = (key for key, each in self._intents.items() if each.along_with == claim)
        volumes = (engine.inputs.live.get(key) for key in freed if key.qualified_kind == VOLUME)
        return any(
            dig(each, "spec", "persistentVolumeReclaimPolicy") == "Retain" for each in volumes
        )

    def _without_kept_history(self, deletions: dict[Key, Delete]) -> dict[Key, Delete]:
        """Do not delete the old revisions of a workload that is not deleted."""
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
            return decision.failed("a claim that stays is bound to it", "changed")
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


def _warned_of_status(decision: Decision, engine: RuleEngine) -> Decision:
    """Warn where a custom resource comes back without its status."""
    key = decision.key
    if not isinstance(decision, Create) or is_builtin_group(key.group):
        return decision
    is_lost = decision.type.has_status and key.qualified_kind not in engine.inputs.status_kinds
    if not (is_lost and dig(engine.inputs.saved.get(key), "status")):
        return decision
    warning = (
        f"its status is left to its operator, unless you pass --restore-status {decision.type.id}"
    )
    return decision.warned(warning)


def _changes_only_owners(decision: Decision) -> bool:
    if not isinstance(decision, Update) or decision.owners_only:
        return False
    return all(NOTE_PREFIX in field.path for field in decision.fields)
