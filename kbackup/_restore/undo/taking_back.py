"""Deciding which of a restore's writes an undo takes back, and how."""

import contextlib
from collections.abc import Mapping
from functools import cache

from msgspec.structs import replace

from kbackup._base.errors import Error
from kbackup._cluster.client import Client
from kbackup._kube.controllers import is_default_account
from kbackup._kube.finalizers import foreign_finalizers
from kbackup._kube.identity import Key, is_builtin_group
from kbackup._kube.manifests import dig
from kbackup._model.results import UNFINISHED
from kbackup._restore.plan.steps.deletions import is_retained
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.survey import HOLD_DATA, VOLUME
from kbackup._restore.types import (
    Create,
    Decision,
    Delete,
    Fail,
    Fill,
    Patch,
    Relations,
    Unchanged,
)
from kbackup._restore.undo.edits import Edits, Live, changes_only_owners
from kbackup._restore.undo.relinks import relinks
from kbackup._restore.undo.touched import Touch, Undoing
from kbackup._rules.engine import RuleEngine
from kbackup.rules import Phase


class UndoPlanner:
    """Decides, for each object that a restore may have written, whether it is still as left."""

    def __init__(self, undoing: Undoing, touched: dict[Key, Touch], client: Client) -> None:
        self._undoing, self._touched, self._client = undoing, touched, client
        self._intents = {key: touch.intent for key, touch in touched.items()}
        self._edits = Edits(undoing, touched, client)
        self._candidates, self._live = self._edits.candidates, self._edits.live
        self._restored = cache(lambda run: run.restored())

    def take_back(self, planned: Decisions, inputs: PlanInputs) -> PlanChanges:
        """Hold back the writes to what has changed since, and add the deletions."""
        decisions, engine = dict[Key, Decision](), inputs.engine
        self._edits.read(engine)
        for key, decision in planned.items():
            if key in self._touched and decision.candidate.saved:
                decisions[key] = self._checked(_warned_of_status(decision, engine))
            elif isinstance(decision, Create):  # Its Namespace or the like was deleted since.
                decisions[key] = decision.failed("it was deleted since the restore", "changed")
        created = [key for key in self._touched if key not in decisions and key in self._candidates]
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

    def _checked(self, decision: Decision) -> Decision:
        touch = self._touched[decision.key]
        runs = [run for run in self._undoing.runs if decision.key in run.intents.overwritten]
        saved = {each.key for run in runs for each in run.saved_files}
        saved |= {each.saved.key for run in runs for each in run.saved_dumps}
        if runs and decision.key not in saved:
            reason = "the restore overwrote its data, and its safety backup lacks the earlier data"
            return decision.failed(reason, "changed")
        if decision.key not in self._undoing.refilled:
            for name in self._safety_backups_with_files(decision.key)[:-1]:
                warning = f"what a rerun overwrote in it is not brought back, and is in {name}"
                decision = decision.warned(warning)
        is_unsure = touch.result.left == "unknown" or self._undoing.half_undone is not None
        if is_unsure and changes_only_owners(decision):
            return decision
        if isinstance(decision, Fill) and decision.key in self._undoing.put_back:
            return decision  # An earlier undo has put the object back, but not its data.
        if decision.writes and (objection := self._edits.objection(decision.key)):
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
        live, touch, candidate = self._live.get(key), self._touched[key], self._candidates[key]
        if live is None or touch.intent.action == "delete" or touch.last.goes_with_deletion(key):
            return None
        if is_default_account(key):
            return None
        deletion = Delete(
            candidate=candidate,
            reason="the restore created it",
            live_uid=live.uid if isinstance(live, Live) else None,
            frees_adopted=True,
        )
        if not touch.was_created:
            return deletion.failed("the safety backup has no earlier version of it", "changed")
        holds_data = key.qualified_kind in HOLD_DATA
        # Binding edits a claim or volume, so only its UID is compared.
        is_own = holds_data and isinstance(live, Live) and live.uid == touch.result.uid
        if (objection := self._edits.objection(key)) and not is_own:
            if not self._loses_backend(key):
                return deletion.failed(objection, "changed")
            warning = "it has changed since the restore, but would block writes without its backend"
            deletion = replace(deletion, warnings=(warning,))
        assert isinstance(live, Live)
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
        live, made = self._live.get(key), self._touched[key].result.uid
        if not isinstance(live, Live) or made not in ("", live.uid):
            return False
        touches = filter(None, map(self._touched.get, live.backends))
        return any(touch.was_created for touch in touches)

    def _restored_finalizers(self, key: Key, live: Live) -> tuple[str, ...]:
        """Return the live finalizers that came from the backup, if that can still be read."""
        touch = self._touched[key]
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
            key: live.history_of for key, live in self._live.items() if isinstance(live, Live)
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
