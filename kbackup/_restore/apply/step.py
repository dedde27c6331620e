"""Carrying out one decision: a create, an update, or the rest of an earlier one."""

import secrets
from dataclasses import dataclass

from msgspec.structs import replace

from kbackup._base.retry import with_retries
from kbackup._base.text import some_of
from kbackup._cluster.errors import ApiError
from kbackup._kube.fields import differences
from kbackup._kube.identity import split_api_version
from kbackup._kube.manifests import Manifest, clone, dig
from kbackup._kube.patches import json_patch
from kbackup._kube.uids import with_uids
from kbackup._model.marks import hidden_marks, managers_with
from kbackup._model.relaxed_webhooks import AWAITING, relax
from kbackup._restore.apply.check import Checked, check_create, check_update
from kbackup._restore.apply.delete import Deleter
from kbackup._restore.apply.late_types import LateTypes
from kbackup._restore.apply.object_write import Learned, NameTakenError, ObjectWrite
from kbackup._restore.apply.owners import DeletedError, KnownUids, on_conflict
from kbackup._restore.apply.replace import (
    Replacer,
    immutable_fields,
    known_immutable_fields,
    trial_create,
)
from kbackup._restore.apply.writer import Writer, WriteRequest, Written
from kbackup._restore.outcomes import Lacks, Outcome
from kbackup._restore.types import (
    CHANGED_SINCE_PLAN,
    Decision,
    Delete,
    Fill,
    Patch,
    Resume,
    ResumeAndUpdate,
    Update,
)
from kbackup._rules.comparison import Comparison, fingerprints
from kbackup._rules.context import RejectedError, Rejection
from kbackup._rules.engine import Prepared, RuleEngine
from kbackup._rules.metadata import mark_pending
from kbackup._rules.update import keep_undeclared_keys, unplanned_changes, updated

_Write = tuple[ObjectWrite, Manifest]
"""A write, and the server's answer."""
_Written = _Write | None
"""A write and its answer, or None if nothing was left to write."""


class _ImmutableError(Exception):
    """An update is impossible, because these fields cannot change."""

    def __init__(self, fields: list[str], explanation: str = "") -> None:
        super().__init__(explanation)
        self.fields, self.explanation = fields, explanation


@dataclass(frozen=True)
class Shared:
    """What all steps of one run use."""

    engine: RuleEngine
    writer: Writer
    uids: KnownUids
    learned: Learned
    replacer: Replacer
    deleter: Deleter
    late_types: LateTypes


class Step:
    """One try at one decision. It records in the Outcome how far it came."""

    def __init__(self, shared: Shared, decision: Decision, body: bytes, outcome: Outcome) -> None:
        self._engine, self._uids, self._replacer = shared.engine, shared.uids, shared.replacer
        self._writer, self._learned = shared.writer.on_behalf_of(decision.key), shared.learned
        self._decision, self._body, self._outcome = decision, body, outcome
        self._deleter, self._late_types = shared.deleter, shared.late_types
        self._is_rescue = isinstance(decision, Update) and bool(decision.stale_owners)

    def run(self) -> None:
        self._complete_type()
        decision, outcome = self._decision, self._outcome
        if isinstance(decision, Delete):
            self._deleter.delete(self._writer, decision, outcome)
            return
        if isinstance(decision, Fill):
            outcome.state = "done"
            return
        if isinstance(decision, Patch):
            self._writer.send(
                WriteRequest("patch", decision.type, decision.key, [*decision.operations])
            )
            outcome.state, outcome.written = "done", True
            return
        self._uids.confirm_owners(decision)
        if outcome.written or isinstance(decision, Resume):
            written = self._resume()
        elif isinstance(decision, Update) and outcome.action == "update":
            written = with_retries(lambda: self._update(decision), on_conflict)
        else:
            written = self._create()
        if written is None:
            outcome.state = "done"
            return
        write, live = written
        outcome.written = True
        self._uids.written[decision.key] = live["metadata"].get("uid", "")
        try:
            self._follow_up(write, live)
        except (ApiError, DeletedError) as error:
            if isinstance(error, ApiError) and error.status != 404:
                raise
            self._was_deleted()

    def _complete_type(self) -> None:
        """Ask the target about a type that neither its discovery nor a saved CRD has described."""
        candidate = self._decision.candidate
        if candidate.unserved and not candidate.type.verbs and self._writer.takes_effect:
            type = self._late_types.served(self._writer.client, candidate.type)
            self._decision = replace(self._decision, candidate=replace(candidate, type=type))

    def _was_deleted(self) -> None:
        """Fail an object that was deleted during its restore.

        Only warn for a Job, or for an object left to its controller, such as an old revision.
        """
        reason = "the cluster deleted it before the restore had finished with it"
        if not (
            self._decision.relations.left_to_controller or self._decision.type.id == "jobs.batch"
        ):
            raise RejectedError("fail", reason)
        self._outcome.warnings.append(reason)
        self._outcome.state = "done"

    def _follow_up(self, write: ObjectWrite, live: Manifest) -> None:
        outcome = self._outcome
        if outcome.state != "awaiting_owner":
            live = self._after_write(write, live, self._is_as_created)
            if isinstance(self._decision, ResumeAndUpdate):
                write, live = with_retries(self._catch_up, on_conflict)
                live = self._after_write(write, live, outcome.action == "replace")
            outcome.state = "awaiting_owner"
        if not write.awaits_owners:
            write.finish(live, keeps_mark=outcome.stays_pending)
            outcome.state = "done"

    @property
    def _is_as_created(self) -> bool:
        """Whether the object needs the follow-up of a create, rather than that of an update."""
        is_resuming = isinstance(self._decision, Resume) and self._outcome.state == "waiting"
        return is_resuming or self._outcome.action != "update"

    def _after_write(self, write: ObjectWrite, live: Manifest, is_new: bool) -> Manifest:
        live = write.after_create(live)
        if is_new and self._replacer.may_have_orphans(self._decision):
            live, notes = self._replacer.take_over_orphans(write, live)
            self._outcome.reason = "; ".join([self._outcome.reason, *notes])
        return live

    def _catch_up(self) -> _Write:
        """Remove the differences that an object still has once its interrupted write is done."""
        live = self._writer.read(self._decision.type, self._decision.key)
        if live is None:
            raise DeletedError
        write = self._for_update(live)
        write.needs_more = True
        comparison = self._compare(write, live)
        if comparison.equal:
            return write, live
        write, live = self._change_or_replace(write, comparison, live)
        self._uids.written[self._decision.key] = live["metadata"]["uid"]
        return write, live

    def _create(self) -> _Written:
        decision, write = self._decision, self._for_create()
        if self._outcome.lacks is Lacks.BACKEND:
            relax(write.prepared.body, AWAITING)
        self._add_marks(write.prepared.body)
        try:
            if self._replacer.may_have_orphans(decision):
                return self._checked(write, self._replacer.create(write))
            return self._checked(write, write.create())
        except NameTakenError as taken:
            live = taken.live
        self._uids.written[decision.key] = live["metadata"]["uid"]
        write = self._for_update(live)
        comparison = self._compare(write, live)
        if comparison.equal:
            self._outcome.action = "unchanged"
            self._outcome.reason = "it was created after planning, and matches the backup"
            return None
        if write.prepared.effects.fills_in and comparison.before_is_blank:
            return self._change(write, comparison, live)
        is_optional = not decision.candidate.asked_for or decision.relations.left_to_controller
        if is_optional or self._engine.inputs.options.existing == "skip":
            reason = "another one appeared after the plan was made, and was left alone"
            raise RejectedError("skip", reason)
        raise RejectedError("fail", CHANGED_SINCE_PLAN)

    def _add_marks(self, body: Manifest) -> None:
        if marks := self._outcome.marks:
            body["metadata"]["managedFields"] = managers_with(body, hidden_marks(body) | marks)

    def _resume(self) -> _Written:
        decision = self._decision
        live = self._writer.read(decision.type, decision.key)
        uid = self._uids.written.get(decision.key, decision.live_uid)
        if live is None or live["metadata"]["uid"] != uid:
            if self._is_rescue and live is None:
                return self._create_after_all()
            self._was_deleted()
            return None
        if (
            isinstance(decision, ResumeAndUpdate)
            and not self._outcome.written
            and decision.fingerprint != self._writer.fingerprint(decision.key, live)
        ):
            raise RejectedError("fail", CHANGED_SINCE_PLAN)
        write = self._for_create(live) if self._is_as_created else self._for_update(live)
        write.needs_more = True
        return write, live

    def _create_after_all(self) -> _Written:
        """Create a dependent that was deleted after all, in the cascade from its old owner."""
        outcome = self._outcome
        outcome.action, outcome.reason = "create", "it was deleted along with its old owner"
        outcome.state, outcome.written = "waiting", False
        return self._create()

    def _update(self, decision: Update) -> _Written:
        """Patch or replace the object, if its contents are as planned. Its status may differ."""
        live = self._writer.read(decision.type, decision.key)
        if self._is_rescue and (live is None or live["metadata"].get("deletionTimestamp")):
            return self._create_after_all()
        if live is None or live["metadata"].get("uid", "") != decision.live_uid:
            raise RejectedError("fail", CHANGED_SINCE_PLAN)
        write = self._for_update(live)
        linked = {each["uid"] for each in live["metadata"].get("ownerReferences") or ()}
        # Linking takes another write, so this write must set the pending mark.
        write.needs_more |= any(each["uid"] not in linked for each in write.owners.values())
        if decision.owners_only:
            return write, self._patch(write, clone(live), live).manifest
        comparison = self._compare(write, live)
        if comparison.equal and decision.uids_only and not decision.stale_owners:
            self._outcome.action, self._outcome.reason = "unchanged", "it is as it was saved"
            return None
        if comparison.equal and not decision.stale_owners:
            write.patch_others_first()
            return write, live
        if not comparison.equal and set(decision.fingerprints).isdisjoint(
            fingerprints(comparison, live)
        ):
            raise RejectedError("fail", CHANGED_SINCE_PLAN)
        return self._change_or_replace(write, comparison, live)

    def _change_or_replace(
        self, write: ObjectWrite, comparison: Comparison, live: Manifest
    ) -> _Write:
        try:
            return self._change(write, comparison, live)
        except _ImmutableError as error:
            fields, explanation = error.fields, error.explanation
        return self._replace(live, fields, explanation)

    def _change(self, write: ObjectWrite, comparison: Comparison, live: Manifest) -> _Write:
        """Patch the object, and check that the differences are gone."""
        write.patch_others_first()
        written, fixed = self._patch_fixing(write, updated(live, comparison), live)
        self._outcome.warnings += fixed
        if not written.is_real:
            return write, written.manifest
        live = written.manifest
        # The rules accept what they fixed only when they see it in the live object.
        remaining = self._compare(self._for_update(live) if fixed else write, live)
        checked = check_update(write.prepared.key, comparison, remaining)
        checked, stuck = self._ask_why(checked, live)
        if stuck and self._engine.inputs.options.existing == "replace":
            return self._replace(live, stuck)
        if stuck:
            self._outcome.warnings.append("--existing replace deletes and re-creates it")
        write.note(checked)
        return write, live

    def _ask_why(self, checked: Checked, live: Manifest) -> tuple[Checked, list[str]]:
        """Use a dry-run create to separate server defaults from fields that did not update.

        Returns the check with defaults counted as altered, and the paths that a create would set.
        """
        if not checked.missed:
            return checked, []
        write = self._for_create(live)
        try:
            fresh = trial_create(write, f"trial-{secrets.token_hex(4)}")
        except ApiError:
            fresh = None
        if fresh is None:
            return checked, []
        fresh["metadata"]["name"] = live["metadata"]["name"]
        comparison = self._compare(self._for_update(fresh), fresh)
        also = {path for path, _, _ in differences(comparison.before, comparison.after)}
        defaults = [each for each in checked.missed if each[0] in also and each[2] is None]
        missed = [each for each in checked.missed if each not in defaults]
        stuck = [path for path, _, _ in missed if path not in also]
        return Checked(missed, checked.altered + defaults), stuck

    def _checked(self, write: ObjectWrite, created: Manifest) -> _Write:
        write.note(check_create(write.prepared, created, self._engine))
        return write, created

    def _replace(self, live: Manifest, fields: list[str], explanation: str = "") -> _Write:
        problem, write = f"{', '.join(fields)} cannot be updated", self._for_create(live)
        # A manifest that never was in a cluster has no say about the fields that it leaves out.
        planned = None if write.prepared.uid else self._compare(self._for_update(live), live)
        if planned:
            keep_undeclared_keys(write.prepared.body, planned)
        self._replacer.check(write, live, f"{problem} ({explanation})" if explanation else problem)
        self._add_marks(write.prepared.body)
        try:
            created = self._replacer.replace(write, live)
            if planned and self._writer.takes_effect:
                self._warn_of_unplanned(planned, created)
            return self._checked(write, created)
        finally:
            if self._decision.key in self._uids.deleted:
                self._outcome.action = "replace"
                self._outcome.reason = f"{problem}, so it is deleted and re-created"

    def _warn_of_unplanned(self, planned: Comparison, created: Manifest) -> None:
        if paths := unplanned_changes(planned, self._compare(self._for_update(created), created)):
            self._outcome.warnings.append(
                f"re-creating it has also reset {some_of(paths, 10)}, which the manifest leaves "
                "out; the safety backup has the old values"
            )

    def _patch_fixing(
        self, write: ObjectWrite, wanted: Manifest, live: Manifest
    ) -> tuple[Written, list[str]]:
        """Patch the object. Also returns a warning for each refusal that a rule fixed."""
        if fields := known_immutable_fields(live, wanted):
            raise _ImmutableError(fields)
        warnings: list[str] = []
        while True:
            try:
                return self._patch(write, wanted, live), warnings
            except ApiError as error:
                if error.says_immutable:
                    raise _ImmutableError(error.fields) from error
                wanted = clone(wanted)  # It shares parts with the live object.
                if warning := write.fix(wanted, error):
                    warnings.append(warning)
                elif fields := immutable_fields(write, wanted, error):
                    said = "; ".join(cause.get("message", "") for cause in error.causes)
                    raise _ImmutableError(fields, said) from error
                else:
                    raise

    def _patch(self, write: ObjectWrite, wanted: Manifest, live: Manifest) -> Written:
        """Patch the live object into the wanted one, provided its resourceVersion is unchanged."""
        decision, prepared = self._decision, write.prepared
        wanted = {**wanted, "metadata": dict(wanted["metadata"])}
        if isinstance(decision, Update) and decision.stale_owners:
            owners = live["metadata"].get("ownerReferences") or ()
            kept = [each for each in owners if each["uid"] not in decision.stale_owners]
            wanted["metadata"]["ownerReferences"] = kept
        self._add_marks(wanted)
        manager = write.one_step_manager or mark_pending(wanted, prepared.pending_mark)
        revision = live["metadata"]["resourceVersion"]
        patch = [{"op": "add", "path": "/metadata/resourceVersion", "value": revision}]
        patch += json_patch(live, wanted)
        try:
            written = self._writer.send(
                WriteRequest("patch", write.type, prepared.key, patch, manager)
            )
        except ApiError as error:
            # The server applies a patch before it compares revisions, so it may not fit any more.
            if error.status == 422 and not error.fields and self._has_moved_on(live):
                error.is_conflict = True
            raise
        self._outcome.warnings += written.warnings
        return written

    def _has_moved_on(self, live: Manifest) -> bool:
        current = self._writer.read(self._decision.type, self._decision.key)
        revision: str = live["metadata"]["resourceVersion"]
        return current is None or current["metadata"]["resourceVersion"] != revision

    def _compare(self, write: ObjectWrite, live: Manifest) -> Comparison:
        comparison = self._engine.compare_with_live(write.prepared, live)
        if isinstance(comparison, Rejection):
            raise RejectedError(comparison.action, comparison.reason)
        return comparison

    def _for_create(self, existing: Manifest | None = None) -> ObjectWrite:
        candidate = self._decision.candidate
        manifest = candidate.manifest(self._body)
        return self._write_of(self._engine.for_create(candidate.entry.key, manifest, existing))

    def _for_update(self, live: Manifest) -> ObjectWrite:
        """Prepare an update, without the steps that follow a create.

        A live object's status belongs to its controller.
        """
        candidate = self._decision.candidate
        manifest = candidate.manifest(self._body)
        write = self._write_of(self._engine.for_compare(candidate.entry.key, manifest, live))
        effects = replace(
            write.prepared.effects, wants_status=False, waits=(), patches_afterwards=()
        )
        write.prepared = write.prepared._replace(effects=effects)
        if isinstance(self._decision, Update) and self._decision.owners_only:
            write.prepared = write.prepared._replace(managed_fields=[], status=None)
            write.new_uids = {}
        return write

    def _write_of(self, prepared: Prepared | Rejection) -> ObjectWrite:
        decision = self._decision
        if isinstance(prepared, Rejection):
            raise RejectedError(prepared.action, prepared.reason)
        if prepared.key != decision.key:
            raise RejectedError("fail", "a rule or transform gave it another name than in the plan")
        for key, (*parents, field) in prepared.effects.uid_fields:
            if key not in self._uids.written:
                raise RejectedError("fail", f"it needs the UID of {key}, which was not restored")
            holder = dig(prepared.body, *parents)
            holder[field] = self._uids.written[key] or holder[field]  # A dry run may give none.
        new_uids = self._new_uids(prepared)
        if new_uids:
            prepared = prepared._replace(body=with_uids(prepared.body, new_uids))
        awaits_owners = bool(self._uids.awaited_by(decision))
        owners = self._references(prepared.owners)
        return ObjectWrite(
            self._writer,
            self._learned,
            decision.type,
            prepared,
            owners,
            self._outcome,
            awaits_owners,
            needs_more=self._outcome.stays_pending,
            new_uids=new_uids,
        )

    def _new_uids(self, prepared: Prepared) -> dict[str, str]:
        """Return the UID that each reference should hold now, by what it may hold so far."""
        new_uids: dict[str, str] = {}
        for each in prepared.effects.new_uids:
            if each.target:
                planned = each.saved if each.is_stand_in else each.planned
                uid = self._uids.written.get(each.target) or planned
                new_uids |= {each.saved: uid, each.planned: uid}
        return new_uids

    def _references(self, saved: list[Manifest]) -> dict[str, Manifest]:
        """Return the references to the owners that exist so far, by their saved UID."""
        by_uid = {reference.get("uid", ""): reference for reference in saved}
        references = {}
        for owner in self._decision.relations.owners:
            if uid := self._uids.of(owner):
                reference = {**by_uid[owner.saved_uid], "name": owner.key.name, "uid": uid}
                served = self._learned.catalog.by_kind(owner.key.group, owner.key.kind)
                if served and split_api_version(reference["apiVersion"])[1] not in served.versions:
                    reference["apiVersion"] = served.api_version
                references[owner.saved_uid] = reference
        return references
