"""Deleting an object to create it again, without losing it or its dependents."""

import contextlib
from collections.abc import Collection
from dataclasses import replace

from kbackup._base.retry import Budget, with_retries
from kbackup._base.text import counted, some_of
from kbackup._base.threads import uninterrupted
from kbackup._cluster.errors import ApiError, UnreachableError
from kbackup._cluster.listing import Found
from kbackup._kube.controllers import ADOPTED
from kbackup._kube.identity import NAMESPACE, Key, is_builtin_group
from kbackup._kube.manifests import Manifest, clone, dig, kind_of
from kbackup._kube.pods import is_finished
from kbackup._kube.references import PRIORITY_CLASS
from kbackup._kube.selectors import Selector
from kbackup._kube.types.constants import ENDPOINTS, STATEFUL_SETS
from kbackup._restore.apply.dependents import Dependents
from kbackup._restore.apply.object_write import NameTakenError, ObjectWrite
from kbackup._restore.apply.owners import DeletedError, KnownUids
from kbackup._restore.apply.statefulset import StatefulPods
from kbackup._restore.apply.writer import WriteRequest
from kbackup._restore.lockout import Caller
from kbackup._restore.outcomes import Outcome
from kbackup._restore.survey import tied_type
from kbackup._restore.types import Decision, RestorePlan
from kbackup._rules.context import RejectedError, Rejection
from kbackup._rules.engine import RuleEngine
from kbackup._rules.metadata import SERVER_FIELDS
from kbackup.rules import Phase

_HELD_BY_THE_OLD_ONE = ("already allocated", "HealthCheck NodePort", "already marked as default")
_TRANSIENT = Budget(tries=7)


def _if_transient(error: Exception) -> Budget | None:
    return _TRANSIENT if isinstance(error, ApiError) and error.is_transient else None


def is_held_by_the_old_one(error: ApiError) -> bool:
    """Return whether a trial create may have failed only because the old object still exists."""
    return any(text in error.message for text in _HELD_BY_THE_OLD_ONE)


def trial_create(
    write: ObjectWrite, name: str, replaced: Manifest | None = None
) -> Manifest | None:
    """Dry-run a create, fixing refusals as a real one would.

    Return the server's answer, or None if the name is taken.
    """
    body = clone(write.body_to_create())
    body["metadata"]["name"] = name
    if write.type.qualified_kind == PRIORITY_CLASS and dig(replaced, "globalDefault"):
        body.pop("globalDefault", None)  # Its refusal would hide that of a policy or a webhook.
    while True:
        try:
            request = WriteRequest("create", write.type, write.prepared.key, body)
            return write.writer.try_out(request).manifest
        except ApiError as error:
            # The name is checked last, so everything else has passed.
            if error.status == 409:
                return None
            if not write.fix(body, error):
                raise


def known_immutable_fields(live: Manifest, wanted: Manifest) -> list[str]:
    """Return the fields of an update that cannot change, and that the server is not asked about.

    It may abort the connection when a Service is made headless, instead of refusing that.
    """
    specs = [each.get("spec") or {} for each in (live, wanted)]
    if kind_of(live) != "Service" or any(spec.get("type") == "ExternalName" for spec in specs):
        return []
    was_headless, is_headless = (spec.get("clusterIP") == "None" for spec in specs)
    return ["spec.clusterIP"] if was_headless != is_headless else []


def immutable_fields(write: ObjectWrite, wanted: Manifest, error: ApiError) -> list[str]:
    """Return the fields of a refused update that the server accepts in a new object.

    No cause tells an immutable field from an invalid value, and each kind words it differently.
    So the very object that the update would have left is tried as a create.
    """
    if not error.is_invalid:
        return []
    metadata = {n: v for n, v in wanted["metadata"].items() if n not in SERVER_FIELDS}
    body = {**wanted, "metadata": metadata}
    try:
        write.writer.try_out(WriteRequest("create", write.type, write.prepared.key, body))
    except ApiError as refusal:
        if refusal.is_transient:
            raise
        # A quota and the name are checked after validation. Any other refusal may hide its result.
        if refusal.status != 409 and "exceeded quota" not in refusal.message:
            return []
    return error.fields


class Replacer:
    """Replaces objects, and finishes what an interrupted replace left."""

    def __init__(
        self,
        plan: RestorePlan,
        engine: RuleEngine,
        named_kinds: Collection[str],
        dependents: Dependents,
        uids: KnownUids,
    ) -> None:
        self._plan, self._engine, self._named_kinds = plan, engine, named_kinds
        self._dependents, self._uids = dependents, uids
        self._is_allowed = engine.inputs.options.existing == "replace"
        self._pods: dict[Key, StatefulPods] = {}

    def check(self, write: ObjectWrite, live: Manifest, problem: str) -> None:
        """Fail the object unless it may be replaced, and say what can be done."""
        type = write.type
        if reason := write.prepared.effects.never_replaced_because:
            raise RejectedError("fail", f"{problem}, and it is never replaced: {reason}")
        if not self._is_allowed:
            raise RejectedError("fail", f"{problem}; --existing replace deletes and re-creates it")
        if (risk := _risk(write, live)) and type.id not in self._named_kinds:
            raise RejectedError(
                "fail",
                f"{problem}. Deleting {risk} can destroy what stands behind it; "
                f"to replace it all the same, pass --kind {type.id}",
            )
        caller = Caller(write.writer.client, self._engine, self._plan.changed_objects())
        if obstacle := _obstacle(write, live, caller):
            raise RejectedError("fail", f"{problem}, and it was not deleted, because {obstacle}")

    def replace(self, write: ObjectWrite, old: Manifest) -> Manifest:
        """Delete the old object and create the saved one. If that is refused, put the old back."""
        key, writer = write.prepared.key, write.writer
        try:
            self._dependents.note(writer, key, old["metadata"]["uid"])
        except ApiError:
            with contextlib.suppress(ApiError):
                self._dependents.relink(writer, key, old["metadata"]["uid"])
            raise
        if unread := self._dependents.unread(key.namespace):
            write.outcome.warnings.append(
                f"if it owned any {some_of(unread, 3)}, which cannot be listed, they are unowned"
            )
        with uninterrupted():
            self._delete(write, old)
            try:
                return with_retries(lambda: self.create(write), _if_transient)
            except NameTakenError as taken:
                self._dependents.relink(writer, key, taken.live["metadata"]["uid"])
                reason = "someone else created it first"
            except (ApiError, RejectedError) as error:
                reason = f"the saved one was refused: {error}. {self._put_back(write, old)}"
        raise RejectedError("fail", reason)

    def may_have_orphans(self, decision: Decision) -> bool:
        """Return whether a replace, in this run or a killed one, may have orphaned dependents."""
        if not self._is_allowed or decision.relations.phase == Phase.DEFINITIONS:
            return False
        namespace = self._plan.by_key.get(Key.of(NAMESPACE, decision.key.namespace))
        return namespace is None or namespace.action != "create"

    def create(self, write: ObjectWrite) -> Manifest:
        """Create an object that may have orphans."""
        key = write.prepared.key
        write.needs_more |= key in self._uids.deleted or bool(self._dependents.awaiting(key))
        if pods := self._pods_of(write):
            write.needs_more |= pods.hold_orphans(write.prepared.body)
        return write.create()

    def take_over_orphans(self, write: ObjectWrite, live: Manifest) -> tuple[Manifest, list[str]]:
        """Link the orphans to the new object. Return the object, and notes on what was done."""
        relinked = self._dependents.relink(
            write.writer, write.prepared.key, live["metadata"]["uid"]
        )
        notes = [f"{counted(len(relinked), 'dependent')} relinked"] if relinked else []
        _note_strays(live, relinked, write.outcome)
        pods = self._pods_of(write)
        if (
            pods
            and write.needs_more
            and write.writer.takes_effect
            and (relinked or pods.is_held(live))
        ):
            live, note, problem = pods.release(live)
            notes.append(note)
            if problem:
                write.outcome.unfinished.append(problem)
        return live, notes

    def _pods_of(self, write: ObjectWrite) -> StatefulPods | None:
        """Return the StatefulPods of a StatefulSet, or None for another kind.

        The first one is kept, because holding the Pods alters the body.
        """
        if write.type.id != STATEFUL_SETS.id:
            return None
        pods = StatefulPods(write.writer, write.type, write.prepared)
        return self._pods.setdefault(write.prepared.key, pods)

    def _delete(self, write: ObjectWrite, old: Manifest) -> None:
        writer, key, uid = write.writer, write.prepared.key, old["metadata"]["uid"]
        try:
            writer.delete(write.type, old)
        except UnreachableError:
            write.outcome.warnings.append("its deletion got no answer, so it may be gone")
            raise
        except ApiError as error:
            live = dig(writer.read(write.type, key), "metadata") or {}
            is_going = live.get("deletionTimestamp") or live.get("uid") != uid
            if not (error.may_have_committed and is_going):
                self._dependents.relink(writer, key, uid)
                raise
        except RejectedError:
            self._dependents.relink(writer, key, uid)
            raise
        self._uids.deleted.add(key)
        writer.await_deletion(write.type, key)

    def _put_back(self, refused: ObjectWrite, old: Manifest) -> str:
        """Create the old object again, and say how that went."""
        key = refused.prepared.key
        owners = {each["uid"]: each for each in old["metadata"].get("ownerReferences") or ()}
        self._pods.pop(key, None)
        try:
            prepared = self._engine.plain().for_create(key, clone(old), old)
            if isinstance(prepared, Rejection):
                raise RejectedError(prepared.action, prepared.reason)
            if refused.type.id == "services":
                prepared.body["spec"] = old["spec"]  # Keep the Service's old addresses.
            write = replace(
                refused,
                prepared=prepared,
                owners=owners,
                outcome=Outcome("create", ""),
                awaits_owners=False,
            )
            live = write.after_create(self.create(write))
            self._uids.written[key] = live["metadata"]["uid"]
            write.finish(self.take_over_orphans(write, live)[0])
        except (ApiError, NameTakenError, RejectedError, DeletedError) as failure:
            return f"The old one could NOT be put back ({failure}); the safety backup has it"
        return "The old one was put back"


def _obstacle(write: ObjectWrite, live: Manifest, caller: Caller) -> str:
    """Return why the saved object could not be created after deleting the old one, or ""."""
    if caller.loses_access(write.type, live, None):
        return "the right to create it again may come from this very binding; ask an administrator"
    try:
        key = write.prepared.key
        if tied_type(key, live) == "endpoints" and write.writer.read(ENDPOINTS, key):
            return "Kubernetes would delete its hand-written Endpoints too"
        if refusal := _refusal_of_any_change(write):
            return f"the server lets nothing change in it, so its deletion would not end: {refusal}"
        write.check_status_rights()
        trial_create(write, write.prepared.key.name, live)
    except RejectedError as error:
        return error.rejection.reason
    except ApiError as error:
        if "exceeded quota" in error.message:
            # A quota learns of a deletion only later, and another object may take the room.
            return (
                f"a quota has no room for it beside the old one; raise that for a moment: {error}"
            )
        if not is_held_by_the_old_one(error):
            return f"the saved one is refused: {error}"
    return ""


def _refusal_of_any_change(write: ObjectWrite) -> ApiError | None:
    """Return why even an empty patch is invalid. The garbage collector ends a deletion with one."""
    try:
        write.writer.try_out(WriteRequest("patch", write.type, write.prepared.key, {}))
    except ApiError as error:
        return error if error.is_invalid else None
    return None


def _risk(write: ObjectWrite, live: Manifest) -> str:
    if not is_builtin_group(write.type.group):
        return "a custom resource"
    if write.type.id == "services" and dig(live, "spec", "type") == "LoadBalancer":
        return "a LoadBalancer Service"
    return "an object with finalizers" if live["metadata"].get("finalizers") else ""


def _note_strays(owner: Manifest, relinked: list[Found], outcome: Outcome) -> None:
    """Report the dependents that the new selector does not match, which end up unowned."""
    if kind_of(owner) not in ("Deployment.apps", "DaemonSet.apps", "ReplicaSet.apps", "Job.batch"):
        return
    selector = Selector.from_manifest(dig(owner, "spec", "selector") or {})
    for type, live in relinked:
        metadata = live["metadata"]
        if type.id in ADOPTED and not selector.matches(metadata.get("labels") or {}):
            stray = f"{type.kind} {metadata['name']} does not match the saved selector"
            if (type.id == "pods" and not is_finished(live)) or dig(live, "spec", "replicas"):
                outcome.unfinished.append(f"{stray}, and keeps running unowned; delete it")
            else:
                outcome.warnings.append(f"{stray}, and stays unowned")
