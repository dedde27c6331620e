"""Carrying out one step of a plan."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kbackup._cluster.refusals import Refusal
from kbackup._model.fields import merge_patch
from kbackup._model.identity import Key, ResourceType
from kbackup._model.manifests import Manifest, clone, decode, dig
from kbackup._model.parallel import uninterrupted
from kbackup._model.results import Verb
from kbackup._model.selectors import Selector
from kbackup._model.wording import counted
from kbackup._recovery.context import Verdict
from kbackup._recovery.dependents import Dependents
from kbackup._recovery.drafting import saved_manifest
from kbackup._recovery.metadata import mark_pending
from kbackup._recovery.ownership import TRIES_ON_CONFLICT
from kbackup._recovery.planning import Blueprint
from kbackup._recovery.preparation import Comparison, Preparer
from kbackup._recovery.replacement import check_replaceable
from kbackup._recovery.stateful_pods import STATEFUL_SETS, StatefulPods
from kbackup._recovery.steps import Step
from kbackup._recovery.writing import Occupied, Write, Writer
from kbackup.rules import Phase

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
        self.dependents = Dependents(blueprint.client, self.preparer.around.live.catalog)
        self.uids: dict[Key, str] = {}
        """Of the objects that this run has written or met."""

    def missing_owners(self, step: Step) -> list[Key]:
        return [o.key for o in step.owners if not (o.live_uid or o.key in self.uids)]

    def execute(self, step: Step, body: bytes, standing: Standing) -> None:
        _Execution(self, step, body, standing).run()


class _Execution:
    def __init__(self, executor: Executor, step: Step, body: bytes, standing: Standing) -> None:
        self.executor, self.step, self.standing = executor, step, standing
        self.blueprint, self.writer = executor.blueprint, executor.writer
        self.saved: Callable[[], Manifest] = lambda: saved_manifest(step, body)

    def run(self) -> None:
        step, standing = self.step, self.standing
        if standing.written or step.resumes:
            written = self._resume()
        elif step.action == "update":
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
        except Refusal as refusal:
            if refusal.status != 404:
                raise
            write.warnings.append("the cluster deleted it straight away")
            standing.finished = True

    def _follow_up(self, write: Write, live: Manifest) -> None:
        standing = self.standing
        if not standing.going:
            live = self.writer.set_going(write, live)
            if self._may_have_orphans:
                live = self._take_over_orphans(write, live)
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
            if uid := self.executor.uids.get(owner.key) or owner.live_uid:
                reference = {**by_uid[owner.saved_uid], "name": owner.key.name, "uid": uid}
                served = self.executor.preparer.around.live.catalog.by_kind(*owner.key[:2])
                if served and reference["apiVersion"].rpartition("/")[2] not in served.versions:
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
        if self._may_have_orphans and not self.executor.dry_run:
            write.needs_more = (
                self.standing.action == "replace"
                or self.executor.dependents.await_owner(self.step.key)
            )
            if write.type.id == STATEFUL_SETS:
                write.needs_more |= self._stateful_pods().hold_orphans(write.prepared.body)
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
            except Refusal as refusal:
                if refusal.status != 409 or not tries_left:
                    raise
        return None

    def _patch_or_replace(
        self, write: Write, comparison: Comparison, live: Manifest
    ) -> tuple[Write, Manifest] | None:
        try:
            return write, self._patch(write, comparison, live)
        except Refusal as refusal:
            if not refusal.is_immutable_field:
                raise
            write = self._write(live)
            check_replaceable(self.blueprint, write, live, refusal)
            reason = (
                f"{', '.join(refusal.fields)} cannot be updated, so it is deleted and re-created"
            )
        replaced = None if self.executor.dry_run else self._replace(write, live)
        self.standing.action, self.standing.reason = "replace", reason
        return (write, replaced) if replaced else None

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

    def _replace(self, write: Write, live: Manifest) -> Manifest:
        key, dependents = self.step.key, self.executor.dependents
        dependents.note(key, live["metadata"]["uid"])
        with uninterrupted():
            try:
                self.writer.client.delete_alone(write.type, live)
            except Refusal as refusal:
                if not (refusal.after_lost_answer and self._is_going(live)):
                    dependents.relink(key, live["metadata"]["uid"])
                    raise
            self.standing.action = "replace"
            self.writer.await_deletion(write.type, key)
            try:
                return self._post(write)
            except Occupied as occupied:
                dependents.relink(key, occupied.live["metadata"]["uid"])
                raise Verdict("fail", "it was deleted, and someone else created it first") from None
            except (Refusal, Verdict) as refusal:
                cause = refusal.reason if isinstance(refusal, Verdict) else refusal
                raise Verdict(
                    "fail", f"the saved one was refused: {cause}. {self._put_back(live)}"
                ) from None

    def _is_going(self, old: Manifest) -> bool:
        live = self.writer.read(self.step.type, self.step.key)
        ending = dig(live, "metadata", "deletionTimestamp")
        return bool(ending) or dig(live, "metadata", "uid") != old["metadata"]["uid"]

    def _put_back(self, old: Manifest) -> str:
        around = self.executor.preparer.around
        owners = {each["uid"]: each for each in old["metadata"].get("ownerReferences") or ()}
        try:
            preparer = Preparer.plain(around.saved, around.live, self.executor.preparer.rulebook)
            prepared = preparer.prepare(self.step.key, clone(old), old)
            if self.step.type.id == "services":
                prepared.body["spec"] = old["spec"]
            write = self.writer.begin(self.step.type, prepared, owners, awaits_owners=False)
            pods = self._stateful_pods(old) if self.step.type.id == STATEFUL_SETS else None
            held = pods and pods.hold_orphans(prepared.body)
            live = self.writer.set_going(write, self.writer.create(write))
            self.executor.dependents.relink(self.step.key, live["metadata"]["uid"])
            self.writer.finish(write, pods.release(live)[0] if pods and held else live)
        except (Refusal, Occupied, Verdict) as failure:
            return f"The old one could NOT be put back ({failure}); the safety backup has it"
        self.executor.uids[self.step.key] = live["metadata"]["uid"]
        return "The old one was put back"

    @property
    def _may_have_orphans(self) -> bool:
        """From this run's replace, or from one that was killed half-way."""
        if self.blueprint.options.existing != "replace" or self.standing.action == "update":
            return False
        namespace = self.blueprint.arrangement.by_key.get(
            Key.of("Namespace", self.step.key.namespace)
        )
        in_new_namespace = namespace is not None and namespace.action == "create"
        return self.step.phase > Phase.DEFINITIONS and not in_new_namespace

    def _stateful_pods(self, manifest: Manifest | None = None) -> StatefulPods:
        saved = manifest or self._write().prepared.body
        return StatefulPods(self.writer.client, self.step.type, saved, self.writer.timeout)

    def _take_over_orphans(self, write: Write, live: Manifest) -> Manifest:
        relinked = self.executor.dependents.relink(self.step.key, live["metadata"]["uid"])
        notes = [f"{counted(len(relinked), 'dependent')} relinked"] if relinked else []
        write.warnings += _strays(live, relinked)
        if write.type.id == STATEFUL_SETS and write.needs_more:
            pods = self._stateful_pods()
            if relinked or pods.is_held(live):
                live, note, warning = pods.release(live)
                notes.append(note)
                write.warnings += [warning] if warning else []
        self.standing.reason = "; ".join([self.standing.reason, *notes])
        return live


def _strays(owner: Manifest, relinked: list[tuple[ResourceType, Manifest]]) -> list[str]:
    """A controller lets go of what its new selector does not match."""
    if owner["kind"] not in ("Deployment", "DaemonSet", "ReplicaSet"):
        return []
    selector = Selector.from_manifest(dig(owner, "spec", "selector") or {})
    return [
        f"{type.kind} {live['metadata']['name']} does not match the saved selector, and stays unowned"
        for type, live in relinked
        if type.kind in ("ReplicaSet", "Pod")
        and not selector.matches(live["metadata"].get("labels") or {})
    ]
