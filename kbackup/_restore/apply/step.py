"""Carrying out one decision: a create, an update, or the rest of an earlier one."""

from dataclasses import dataclass

from kbackup._base.retry import with_retries
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import split_api_version
from kbackup._kube.manifests import Manifest
from kbackup._kube.patches import merge_patch
from kbackup._restore.apply.object_write import Learned, NameTakenError, ObjectWrite
from kbackup._restore.apply.owners import DeletedError, KnownUids, on_conflict
from kbackup._restore.apply.replace import Replacer
from kbackup._restore.apply.writer import Writer, WriteRequest
from kbackup._restore.types import Decision, Outcome, Resume, Update
from kbackup._rules.comparison import Comparison
from kbackup._rules.context import RejectedError, Rejection
from kbackup._rules.engine import Prepared, RuleEngine
from kbackup._rules.metadata import mark_pending

_CHANGED_SINCE_PLAN = "it has changed since the plan was made, and was left alone; plan again"

_Written = tuple[ObjectWrite, Manifest] | None
"""The write and the server's answer, or None if nothing was left to write."""


@dataclass(frozen=True)
class Shared:
    """What all steps of one run use."""

    engine: RuleEngine
    writer: Writer
    uids: KnownUids
    learned: Learned
    replacer: Replacer


class Step:
    """One try at one decision. It records in the Outcome how far it came."""

    def __init__(self, shared: Shared, decision: Decision, body: bytes, outcome: Outcome) -> None:
        self._engine, self._uids, self._replacer = shared.engine, shared.uids, shared.replacer
        self._writer, self._learned = shared.writer.on_behalf_of(decision.key), shared.learned
        self._decision, self._body, self._outcome = decision, body, outcome

    def run(self) -> None:
        decision, outcome = self._decision, self._outcome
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
            outcome.warnings.append("the cluster deleted it straight away")
            outcome.state = "done"

    def _follow_up(self, write: ObjectWrite, live: Manifest) -> None:
        outcome = self._outcome
        if outcome.state != "awaiting_owner":
            live = write.after_create(live)
            if outcome.action != "update" and self._replacer.may_have_orphans(self._decision):
                live, notes = self._replacer.take_over_orphans(write, live)
                outcome.reason = "; ".join([outcome.reason, *notes])
            outcome.state = "awaiting_owner"
        if not write.awaits_owners:
            write.finish(live)
            outcome.state = "done"

    def _create(self) -> _Written:
        decision, write = self._decision, self._for_create()
        try:
            if self._replacer.may_have_orphans(decision):
                return write, self._replacer.create(write)
            return write, write.create()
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
            return write, self._patch(write, comparison, live)
        is_optional = not decision.candidate.asked_for or decision.relations.left_to_controller
        if is_optional or self._engine.inputs.options.existing == "skip":
            reason = "another one appeared after the plan was made, and was left alone"
            raise RejectedError("skip", reason)
        raise RejectedError("fail", _CHANGED_SINCE_PLAN)

    def _resume(self) -> _Written:
        decision = self._decision
        live = self._writer.read(decision.type, decision.key)
        uid = self._uids.written.get(decision.key, decision.live_uid)
        if live is None or live["metadata"]["uid"] != uid:
            self._outcome.warnings.append("it was deleted before the restore had finished with it")
            return None
        write = (
            self._for_update(live) if self._outcome.action == "update" else self._for_create(live)
        )
        write.needs_more = True
        return write, live

    def _update(self, decision: Update) -> _Written:
        """Patch or replace the object, if its contents are as planned. Its status may differ."""
        live = self._writer.read(decision.type, decision.key)
        if live is None or live["metadata"].get("uid", "") != decision.live_uid:
            raise RejectedError("fail", _CHANGED_SINCE_PLAN)
        write = self._for_update(live)
        comparison = self._compare(write, live)
        if comparison.equal:
            return write, live
        if comparison.before_digest != decision.live_digest:
            raise RejectedError("fail", _CHANGED_SINCE_PLAN)
        try:
            return write, self._patch(write, comparison, live)
        except ApiError as error:
            if not error.is_immutable_field:
                raise
            problem = f"{', '.join(error.fields)} cannot be updated"
        write = self._for_create(live)
        self._replacer.check(write, live, problem)
        try:
            return write, self._replacer.replace(write, live)
        finally:
            if decision.key in self._uids.deleted:
                self._outcome.action = "replace"
                self._outcome.reason = f"{problem}, so it is deleted and re-created"

    def _patch(self, write: ObjectWrite, comparison: Comparison, live: Manifest) -> Manifest:
        patch = merge_patch(comparison.before, comparison.after)
        patch.setdefault("metadata", {})["resourceVersion"] = live["metadata"]["resourceVersion"]
        prepared = write.prepared
        manager = write.one_step_manager or mark_pending(prepared.body, prepared.uid, patch)
        written = self._writer.send(WriteRequest("patch", write.type, prepared.key, patch, manager))
        write.warnings += written.warnings
        return written.manifest

    def _compare(self, write: ObjectWrite, live: Manifest) -> Comparison:
        comparison = self._engine.compare_with_live(write.prepared, live)
        if isinstance(comparison, Rejection):
            raise RejectedError(*comparison)
        return comparison

    def _for_create(self, existing: Manifest | None = None) -> ObjectWrite:
        candidate = self._decision.candidate
        manifest = candidate.manifest(self._body)
        return self._write_of(self._engine.for_create(candidate.entry.key, manifest, existing))

    def _for_update(self, live: Manifest) -> ObjectWrite:
        """Prepare a write with nothing that follows a create: a live status is its controller's."""
        candidate = self._decision.candidate
        manifest = candidate.manifest(self._body)
        write = self._write_of(self._engine.for_compare(candidate.entry.key, manifest, live))
        effects = write.prepared.effects._replace(
            wants_status=False, waits=(), patches_afterwards=()
        )
        write.prepared = write.prepared._replace(effects=effects)
        return write

    def _write_of(self, prepared: Prepared | Rejection) -> ObjectWrite:
        decision = self._decision
        if isinstance(prepared, Rejection):
            raise RejectedError(*prepared)
        if prepared.key != decision.key:
            raise RejectedError("fail", "a transform gave it another name than in the plan")
        awaits_owners = bool(self._uids.missing_owners(decision))
        owners, warnings = self._references(prepared.owners), self._outcome.warnings
        return ObjectWrite(
            self._writer, self._learned, decision.type, prepared, owners, warnings, awaits_owners
        )

    def _references(self, saved: list[Manifest]) -> dict[str, Manifest]:
        """The references to the owners that exist so far, by their saved UID."""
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
