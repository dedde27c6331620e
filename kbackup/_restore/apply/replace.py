"""Deleting an object to create it again, without losing it or its dependents."""

from kbackup._base.text import counted
from kbackup._base.threads import uninterrupted
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import NAMESPACE, Key, is_builtin_group
from kbackup._kube.manifests import Manifest, clone, dig, kind_of
from kbackup._kube.selectors import Selector
from kbackup._restore.apply.dependents import Dependents, Found
from kbackup._restore.apply.object_write import Occupied, Write, Writer
from kbackup._restore.apply.statefulset import STATEFUL_SETS, StatefulPods
from kbackup._restore.plan.planner import Blueprint
from kbackup._restore.types import Step
from kbackup._rules.context import Verdict
from kbackup._rules.engine import Preparer
from kbackup._rules.metadata import DEFAULT_MANAGER
from kbackup.rules import Phase

# What a trial create meets only because the old object is still there.
_CAUSED_BY_THE_OLD_ONE = (
    "already allocated",
    "exceeded quota",
    "HealthCheck NodePort",
    "already marked as default",
)


class Replacer:
    def __init__(self, blueprint: Blueprint, writer: Writer, uids: dict[Key, str]) -> None:
        self._blueprint, self._writer, self._uids = blueprint, writer, uids
        self._pods: dict[Key, StatefulPods] = {}
        self.dependents = Dependents(blueprint.client, blueprint.preparer.around.live.catalog)
        self.deleted: set[Key] = set()
        """The UIDs that the plan saw for these are stale."""

    def check(self, write: Write, live: Manifest, refusal: ApiError) -> None:
        """Raises a Verdict that names the immutable field and says what can be done."""
        problem, type = f"{', '.join(refusal.fields)} cannot be updated", write.type
        if reason := write.prepared.context.irreplaceable:
            raise Verdict("fail", f"{problem}, and it is never replaced: {reason}")
        if self._blueprint.options.existing != "replace":
            raise Verdict("fail", f"{problem}; --existing replace deletes and re-creates it")
        if (risk := _risk(write, live)) and type.id not in self._blueprint.selection.named_kinds:
            raise Verdict(
                "fail",
                f"{problem}. Deleting {risk} can destroy what stands behind it; "
                f"to replace it all the same, pass --kind {type.id}",
            )
        body = clone(write.prepared.body)
        body["metadata"]["ownerReferences"] = list(write.owners.values())
        try:
            self._writer.client.create(type, body, DEFAULT_MANAGER, dry_run=True)
        except ApiError as trial:
            expected = any(text in trial.message for text in _CAUSED_BY_THE_OLD_ONE)
            if trial.status != 409 and not expected:
                outcome = f"it was not deleted, as the saved one is refused: {trial}"
                raise Verdict("fail", f"{problem}, and {outcome}") from None

    def replace(self, write: Write, old: Manifest) -> Manifest:
        key = write.prepared.key
        self.dependents.note(key, old["metadata"]["uid"])
        with uninterrupted():
            self._delete(write, old)
            try:
                return self.create(write)
            except Occupied as occupied:
                self.dependents.relink(key, occupied.live["metadata"]["uid"])
                raise Verdict("fail", "it was deleted, and someone else created it first") from None
            except (ApiError, Verdict) as refusal:
                outcome = self._put_back(write, old)
                raise Verdict("fail", f"the saved one was refused: {refusal}. {outcome}") from None

    def may_have_orphans(self, step: Step) -> bool:
        """From this run's replace, or from one that was killed half-way."""
        if self._blueprint.options.existing != "replace" or step.phase == Phase.DEFINITIONS:
            return False
        namespace = self._blueprint.arrangement.by_key.get(Key.of(NAMESPACE, step.key.namespace))
        return namespace is None or namespace.action != "create"

    def create(self, write: Write) -> Manifest:
        key = write.prepared.key
        write.needs_more = key in self.deleted or self.dependents.await_owner(key)
        if pods := self._pods_of(write):
            write.needs_more |= pods.hold_orphans(write.prepared.body)
        return self._writer.create(write)

    def take_over_orphans(self, write: Write, live: Manifest) -> tuple[Manifest, list[str]]:
        """Returns the object, and notes on what was done."""
        relinked = self.dependents.relink(write.prepared.key, live["metadata"]["uid"])
        notes = [f"{counted(len(relinked), 'dependent')} relinked"] if relinked else []
        write.warnings += _strays(live, relinked)
        pods = self._pods_of(write)
        if pods and write.needs_more and (relinked or pods.is_held(live)):
            live, note, warning = pods.release(live)
            notes.append(note)
            write.warnings += [warning] if warning else []
        return live, notes

    def _pods_of(self, write: Write) -> StatefulPods | None:
        """Made from the body before holding the Pods alters it."""
        if write.type.id != STATEFUL_SETS:
            return None
        writer, prepared = self._writer, write.prepared
        pods = StatefulPods(writer.client, write.type, prepared.body, writer.timeout)
        return self._pods.setdefault(prepared.key, pods)

    def _delete(self, write: Write, old: Manifest) -> None:
        key, uid = write.prepared.key, old["metadata"]["uid"]
        try:
            self._writer.client.delete_alone(write.type, old)
        except ApiError as refusal:
            live = dig(self._writer.read(write.type, key), "metadata") or {}
            is_going = live.get("deletionTimestamp") or live.get("uid") != uid
            if not (refusal.after_lost_answer and is_going):
                self.dependents.relink(key, uid)
                raise
        self.deleted.add(key)
        self._writer.await_deletion(write.type, key)

    def _put_back(self, refused: Write, old: Manifest) -> str:
        key, mapped = refused.prepared.key, self._blueprint.preparer
        preparer = Preparer.plain(mapped.around.saved, mapped.around.live, mapped.rulebook)
        owners = {each["uid"]: each for each in old["metadata"].get("ownerReferences") or ()}
        self._pods.pop(key, None)
        try:
            prepared = preparer.prepare(key, clone(old), old)
            if refused.type.id == "services":
                prepared.body["spec"] = old["spec"]  # With the addresses that it had.
            write = self._writer.begin(refused.type, prepared, owners, awaits_owners=False)
            live = self._writer.set_going(write, self.create(write))
            self._uids[key] = live["metadata"]["uid"]
            self._writer.finish(write, self.take_over_orphans(write, live)[0])
        except (ApiError, Occupied, Verdict) as failure:
            return f"The old one could NOT be put back ({failure}); the safety backup has it"
        return "The old one was put back"


def _risk(write: Write, live: Manifest) -> str:
    if not is_builtin_group(write.type.group):
        return "a custom resource"
    if write.type.id == "services" and dig(live, "spec", "type") == "LoadBalancer":
        return "a LoadBalancer Service"
    return "an object with finalizers" if live["metadata"].get("finalizers") else ""


def _strays(owner: Manifest, relinked: list[Found]) -> list[str]:
    """A controller lets go of what its new selector does not match."""
    if kind_of(owner) not in ("Deployment.apps", "DaemonSet.apps", "ReplicaSet.apps"):
        return []
    selector = Selector.from_manifest(dig(owner, "spec", "selector") or {})
    selected = (
        (t.kind, live["metadata"]) for t, live in relinked if t.id in ("replicasets.apps", "pods")
    )
    return [
        f"{kind} {metadata['name']} does not match the saved selector, and stays unowned"
        for kind, metadata in selected
        if not selector.matches(metadata.get("labels") or {})
    ]
