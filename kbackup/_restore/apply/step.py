"""Carrying out one step of a plan."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kbackup._cluster.errors import ApiError
from kbackup._kube.fields import merge_patch
from kbackup._kube.identity import Key, split_api_version
from kbackup._kube.manifests import Manifest, decode
from kbackup._model.results import Verb
from kbackup._restore.apply.object_write import Occupied, Write, Writer
from kbackup._restore.apply.owners import TRIES_ON_CONFLICT
from kbackup._restore.apply.replace import Replacer
from kbackup._restore.plan.planner import Blueprint
from kbackup._restore.plan.select import saved_manifest
from kbackup._restore.types import Owner, Step
from kbackup._rules.context import Verdict
from kbackup._rules.engine import Comparison
from kbackup._rules.metadata import mark_pending

_OVERTAKEN = "it has changed since the plan was made, and was left alone; plan again"


@dataclass(slots=True)
class Standing:
    """How far a step has come. It survives from one try to the next."""

    action: Verb
    reason: str
    written: bool = False
    going: bool = False
    """Everything is done that does not wait for an owner."""
    finished: bool = False
    warnings: list[str] = field(default_factory=list)


class Executor:
    def __init__(self, blueprint: Blueprint, dry_run: bool = False) -> None:
        self.blueprint, self.dry_run = blueprint, dry_run
        self.preparer = blueprint.preparer
        self.writer = Writer(blueprint)
        self.uids: dict[Key, str] = {}
        """Of the objects that this run has written or met."""
        self.replacer = Replacer(blueprint, self.writer, self.uids)

    def uid_of(self, owner: Owner) -> str:
        planned = "" if owner.key in self.replacer.deleted else owner.live_uid
        return self.uids.get(owner.key, planned)

    def missing_owners(self, step: Step) -> list[Key]:
        return [owner.key for owner in step.owners if not self.uid_of(owner)]

    def execute(self, step: Step, body: bytes, standing: Standing) -> None:
        _Execution(self, step, body, standing).run()


class _Execution:
    def __init__(self, executor: Executor, step: Step, body: bytes, standing: Standing) -> None:
        self.executor, self.step, self.standing = executor, step, standing
        self.blueprint, self.writer = executor.blueprint, executor.writer
        self.replacer = executor.replacer
        self.saved: Callable[[], Manifest] = lambda: saved_manifest(step, body)

    def run(self) -> None:
        step, standing = self.step, self.standing
        if standing.written or step.resumes:
            written = self._resume()
        elif standing.action == "update":
            written = self._update()
        else:
            written = self._create()
        if written is None or self.executor.dry_run:
            standing.finished = True
            return
        write, live = written
        standing.written = True
        self.executor.uids[step.key] = live["metadata"].get("uid", "")
        try:
            self._follow_up(write, live)
        except ApiError as refusal:
            if refusal.status != 404:
                raise
            write.warnings.append("the cluster deleted it straight away")
            standing.finished = True

    def _follow_up(self, write: Write, live: Manifest) -> None:
        standing = self.standing
        if not standing.going:
            live = self.writer.set_going(write, live)
            if standing.action != "update" and self.replacer.may_have_orphans(self.step):
                live, notes = self.replacer.take_over_orphans(write, live)
                standing.reason = "; ".join([standing.reason, *notes])
            standing.going = True
        if not write.awaits_owners:
            self.writer.finish(write, live)
            standing.finished = True

    def _write(self, existing: Manifest | None = None, comparing: bool = False) -> Write:
        step = self.step
        prepared = self.executor.preparer.prepare(
            step.entry.key, self.saved(), existing, comparing=comparing
        )
        if prepared.key != step.key:
            raise Verdict("fail", "a transform gave it another name than in the plan")
        awaits_owners = bool(step.owners and self.executor.missing_owners(step))
        write = self.writer.begin(
            step.type, prepared, self._references(prepared.owners), awaits_owners
        )
        write.warnings = self.standing.warnings
        return write

    def _references(self, saved: list[Manifest]) -> dict[str, Manifest]:
        by_uid = {reference.get("uid", ""): reference for reference in saved}
        references = {}
        for owner in self.step.owners:
            if uid := self.executor.uid_of(owner):
                reference = {**by_uid[owner.saved_uid], "name": owner.key.name, "uid": uid}
                served = self.executor.preparer.around.live.catalog.by_kind(*owner.key[:2])
                if served and split_api_version(reference["apiVersion"])[1] not in served.versions:
                    reference["apiVersion"] = served.api_version
                references[owner.saved_uid] = reference
        return references

    def _resume(self) -> tuple[Write, Manifest] | None:
        live = self.writer.read(self.step.type, self.step.key)
        if live is None or live["metadata"]["uid"] != self.executor.uids.get(
            self.step.key, self.step.live_uid
        ):
            self.standing.warnings.append("it was deleted before the restore had finished with it")
            return None
        updated = self.standing.action == "update"
        write = self._write(live, comparing=updated)
        write.needs_more = True
        return self._as_update(write) if updated else write, live

    def _create(self) -> tuple[Write, Manifest] | None:
        write = self._write()
        try:
            return write, self._post(write)
        except Occupied as occupied:
            live = occupied.live
        self.executor.uids[self.step.key] = live["metadata"]["uid"]
        write, comparison = self._compare(live)
        if comparison.equal:
            self.standing.action, self.standing.reason = "unchanged", "it is there by now, as saved"
        elif write.prepared.context.fills_in and comparison.live_is_blank:
            return write, self._patch(write, comparison, live)
        elif self.blueprint.options.existing == "skip" or self.step.shared or self.step.subordinate:
            raise Verdict(
                "skip", "another one appeared after the plan was made, and was left alone"
            )
        else:
            raise Verdict("fail", _OVERTAKEN)
        return None

    def _post(self, write: Write) -> Manifest:
        if self.replacer.may_have_orphans(self.step) and not self.executor.dry_run:
            return self.replacer.create(write)
        return self.writer.create(write, self.executor.dry_run)

    def _compare(self, live: Manifest) -> tuple[Write, Comparison]:
        write = self._as_update(self._write(live, comparing=True))
        return write, self.executor.preparer.compare(write.prepared, live)

    @staticmethod
    def _as_update(write: Write) -> Write:
        """A live object's status is its controller's business."""
        write.prepared.body.pop("status", None)
        write.wants_status = False
        write.prepared.context.waits = write.prepared.context.patches_afterwards = ()
        return write

    def _update(self) -> tuple[Write, Manifest] | None:
        """Status changes all the time, so it is the contents that must be as they were planned."""
        for tries_left in reversed(range(TRIES_ON_CONFLICT)):
            live = self.writer.read(self.step.type, self.step.key)
            if live is None or live["metadata"].get("uid", "") != self.step.live_uid:
                raise Verdict("fail", _OVERTAKEN)
            write, comparison = self._compare(live)
            if comparison.equal:
                return write, live
            if comparison.live_digest != self.step.live_digest:
                raise Verdict("fail", _OVERTAKEN)
            try:
                return self._patch_or_replace(write, comparison, live)
            except ApiError as refusal:
                if refusal.status != 409 or not tries_left:
                    raise
        return None

    def _patch_or_replace(
        self, write: Write, comparison: Comparison, live: Manifest
    ) -> tuple[Write, Manifest] | None:
        try:
            return write, self._patch(write, comparison, live)
        except ApiError as refusal:
            if not refusal.is_immutable_field:
                raise
            write = self._write(live)
            self.replacer.check(write, live, refusal)
            fields = ", ".join(refusal.fields)
        reason = f"{fields} cannot be updated, so it is deleted and re-created"
        try:
            return None if self.executor.dry_run else (write, self.replacer.replace(write, live))
        finally:
            if self.executor.dry_run or self.step.key in self.replacer.deleted:
                self.standing.action, self.standing.reason = "replace", reason

    def _patch(self, write: Write, comparison: Comparison, live: Manifest) -> Manifest:
        patch = merge_patch(comparison.live, comparison.saved)
        patch.setdefault("metadata", {})["resourceVersion"] = live["metadata"]["resourceVersion"]
        prepared, key = write.prepared, self.step.key
        manager = write.one_step_manager or mark_pending(prepared.body, prepared.uid, patch)
        answer = self.writer.client.patch(
            write.type,
            key.namespace,
            key.name,
            patch,
            manager=manager,
            dry_run=self.executor.dry_run,
        )
        write.warnings += answer.warnings
        return decode(answer.body)
