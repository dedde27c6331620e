"""The requests that create one object, and those that follow a create or an update."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kbackup._base.retry import with_retries
from kbackup._base.threads import poll
from kbackup._cluster.errors import ApiError
from kbackup._kube.catalog import Catalog
from kbackup._kube.fields import differences
from kbackup._kube.identity import Key, ResourceType
from kbackup._kube.manifests import Manifest, clone, dig, each
from kbackup._kube.normalization import respelled
from kbackup._kube.patches import json_patch
from kbackup._kube.types.constants import JOBS
from kbackup._kube.uids import with_uids
from kbackup._model.marks import CREATED_WITH, hide_marks, mark_of
from kbackup._model.redaction import shown_changes
from kbackup._restore.apply.check import Checked, check_patch, describe_altered
from kbackup._restore.apply.marks import set_mark
from kbackup._restore.apply.owners import (
    DeletedError,
    link,
    lone_manager,
    on_conflict,
    restore_field_managers,
    unblock_owners,
)
from kbackup._restore.apply.statefulset import await_first_revision
from kbackup._restore.apply.writer import Writer, WriteRequest
from kbackup._restore.outcomes import Outcome
from kbackup._rules.context import RejectedError
from kbackup._rules.engine import Prepared
from kbackup._rules.metadata import mark_pending, pending_for, without_server_fields
from kbackup._rules.update import status_for
from kbackup.rules import Refusal

# Controllers answer within a second. If no controller runs, a longer wait does not help.
_WAIT_SECONDS = 10


@dataclass
class Learned:
    """What one run has found out about the target, so as to ask or wait only once."""

    catalog: Catalog
    may_write_status: dict[tuple[str, str], bool] = field(default_factory=dict)
    waits_in_vain: set[str] = field(default_factory=set)
    patched_first: set[Key] = field(default_factory=set)
    maybe_patched: set[Key] = field(default_factory=set)
    refused_services: list[Key] | None = field(default_factory=list)
    """The refused Services, which are retried after those with fixed ports.

    Retried sooner, one could be assigned a port that another asks for. None after the retry.
    """


class NameTakenError(Exception):
    """Another object already has the name."""

    def __init__(self, live: Manifest) -> None:
        super().__init__("another object has its name")
        self.live = live


@dataclass
class ObjectWrite:
    """The writes that restore one object."""

    writer: Writer
    learned: Learned
    type: ResourceType
    prepared: Prepared
    owners: dict[str, Manifest]
    """References to the owners that exist so far, by their saved UID."""
    outcome: Outcome
    """Where to note warnings, and what did not take effect."""
    awaits_owners: bool = False
    needs_more: bool = False
    """The caller has further writes of its own."""
    given_up: list[str] = field(default_factory=list)
    """The paths changed to fix a refusal, which a warning already reports."""
    new_uids: dict[str, str] = field(default_factory=dict)
    """The UID that each reference should hold, by the one that it may hold instead."""

    @property
    def wants_status(self) -> bool:
        prepared = self.prepared
        if not (prepared.status and (prepared.effects.wants_status or prepared.status_asked_for)):
            return False
        # Without the subresource, the status is plain data and part of the create.
        return self.type.has_status or self.outcome.action == "update"

    @property
    def one_step_manager(self) -> str | None:
        """The field manager with which one write is enough, if there is one."""
        later = self.awaits_owners or self.wants_status or self.needs_more
        if later or self.prepared.effects.patches_afterwards:
            return None
        return lone_manager(self.prepared.managed_fields)

    def body_to_create(self) -> Manifest:
        prepared, body = self.prepared, self.prepared.body
        if prepared.status is not None and not self.type.has_status:
            body["status"] = prepared.status  # Without the subresource, the status is plain data.
        if prepared.first_spec:
            body["spec"] |= prepared.first_spec
        if self.owners:
            body["metadata"]["ownerReferences"] = list(self.owners.values())
        return body

    def create(self) -> Manifest:
        """Create the object.

        Raise NameTakenError if the name is taken, unless an earlier try of this write took it.
        """
        self.check_status_rights()
        self.patch_others_first()
        body = self.body_to_create()
        manager = self.one_step_manager or mark_pending(body, self.prepared.pending_mark)
        while True:
            try:
                written = self.writer.create(self.type, body, manager)
            except ApiError as error:
                if live := self._after_refusal(error):
                    return live
            else:
                self.outcome.warnings += written.warnings
                return self._with_its_marks(written.manifest)

    def _with_its_marks(self, live: Manifest) -> Manifest:
        """Give a new object back the marks that admission has removed."""
        for name in CREATED_WITH if self.writer.takes_effect else ():
            value = dig(self.prepared.body, "metadata", "annotations", name)
            if value and not mark_of(live, name):
                live = set_mark(self.writer, self.type, live, name, value)
        return live

    def patch_others_first(self) -> None:
        for key, operations in self.prepared.effects.patches_first:
            self._patch_first(key, operations)

    def note(self, checked: Checked) -> None:
        """Add what a check found to the outcome."""
        key = self.prepared.key
        self.outcome.missed += shown_changes(key, checked.missed)
        if altered := [item for item in checked.altered if item[0] not in self.given_up]:
            self.outcome.warnings.append(describe_altered(key, altered))

    def after_create(self, live: Manifest) -> Manifest:
        """Follow the create with the status, the rules' patches and their waits."""
        effects = self.prepared.effects
        if self.wants_status:
            live = self._write_status(live)
        if self.prepared.first_spec and self.writer.takes_effect:
            await_first_revision(self.writer, self.type, self.prepared.key)
        for patch in effects.patches_afterwards:
            live = self.writer.patch_live(self.type, live, patch)
            self._check_patch(patch, live)
        if self.writer.takes_effect:
            for condition, meaning in effects.waits:
                self._wait(condition, meaning)
        return live

    def finish(self, live: Manifest, keeps_mark: bool = False) -> None:
        """Link the owners, then restore the field managers and remove the pending mark.

        References go in a patch of their own, or the restorer would come to own that field.
        """
        marked = pending_for(live) is not None or not self.one_step_manager
        if self.new_uids:
            live = self._give_new_uids(live)
        if self.owners:
            live, warnings = link(self.writer, self.type, live, list(self.owners.values()))
            self.outcome.warnings += warnings
            linked = {item["uid"] for item in live["metadata"].get("ownerReferences") or ()}
            lost = [item for item in self.owners.values() if item["uid"] not in linked]
            if lost and self.writer.takes_effect:
                self.note(Checked([("metadata.ownerReferences", None, lost)], []))
        if marked and not keeps_mark:
            uids = {saved: reference["uid"] for saved, reference in self.owners.items()}
            managers = self.prepared.managed_fields
            self.outcome.warnings += restore_field_managers(
                self.writer, self.type, live, managers, uids
            )

    def _give_new_uids(self, live: Manifest) -> Manifest:
        """Patch in the UIDs of the objects that came only after this one, as in a cycle."""
        unused = [live]

        def attempt() -> Manifest:
            current = unused.pop() if unused else self.writer.read(self.type, self.prepared.key)
            if current is None or current["metadata"].get("uid") != live["metadata"].get("uid"):
                raise DeletedError
            if not (patch := json_patch(current, with_uids(current, self.new_uids))):
                return current
            revision = current["metadata"]["resourceVersion"]
            patch.append({"op": "add", "path": "/metadata/resourceVersion", "value": revision})
            request = WriteRequest("patch", self.type, self.prepared.key, patch)
            return self.writer.send(request, lambda _: current).manifest

        try:
            return with_retries(attempt, on_conflict)
        except ApiError as error:
            if not error.is_denial:
                raise
            self.outcome.warnings.append(
                f"it keeps a saved UID, as the new one was refused: {error}"
            )
            return live

    def _write_status(self, live: Manifest) -> Manifest:
        status = status_for(self.prepared, live)
        if self.type.id == "cronjobs.batch":
            self._map_active_jobs(status)
        operations: list[Manifest] = [
            {"op": "add", "path": "/metadata/uid", "value": live["metadata"]["uid"]},
            {"op": "add", "path": "/status", "value": status},
        ]
        subresource = "status" if self.type.has_status else ""
        request = WriteRequest(
            "patch", self.type, self.prepared.key, operations, subresource=subresource
        )
        earlier = {"status": live.get("status")}
        try:
            live = self.writer.send(request, lambda answer: answer | earlier).manifest
        except ApiError as error:
            if self.prepared.effects.requires_status or error.is_transient or error.status == 404:
                raise
            self.outcome.warnings.append(f"its status could not be restored: {error}")
            if self.prepared.status_asked_for:
                self.note(Checked([("status", live.get("status"), status)], []))
        else:
            self._check_patch({"status": status}, live)
        return live

    def _map_active_jobs(self, status: Manifest) -> None:
        """Point `status.active` at the restored Jobs.

        A CronJob would wait for ever for a Job with a stale UID.
        """
        namespace, active = self.prepared.key.namespace, []
        for reference in each(status, "active"):
            if job := self.writer.read(JOBS, Key.of("Job.batch", reference["name"], namespace)):
                own = {
                    name: job["metadata"][name] for name in ("namespace", "uid", "resourceVersion")
                }
                active.append(reference | own)
        status["active"] = active

    def _check_patch(self, patch: Manifest, answer: Manifest) -> None:
        if self.writer.takes_effect:
            self.note(check_patch(self.prepared.key, patch, answer))

    def _after_refusal(self, error: ApiError) -> Manifest | None:
        """Handle a refused create.

        Return the object if it was created after all, or None to try again.
        """
        prepared = self.prepared
        # Admission and allocation come before the check for the name, and hide its error.
        try:
            live = self.writer.read(self.type, prepared.key)
        except ApiError:
            live = None
        if live and live["metadata"].get("deletionTimestamp"):
            self.writer.await_deletion(self.type, prepared.key)
        elif (live and pending_for(live) == prepared.pending_mark) or (
            live and error.may_have_committed and self._is_as_sent(live)
        ):
            return live
        elif live:
            raise NameTakenError(live)
        elif "object is being deleted" not in error.message:
            waiting = self.learned.refused_services
            is_new_service = self.type.id == "services" and self.outcome.action == "create"
            if waiting is not None and is_new_service:
                waiting.append(prepared.key)
                raise error
            refused = clone(prepared.body)
            if not (warning := self.fix(prepared.body, error)):
                if self.hide_refused_marks(prepared.body, error):
                    return None
                raise error
            self.given_up += [path for path, _, _ in differences(refused, prepared.body)]
            self.outcome.warnings.append(warning)
        return None

    def _is_as_sent(self, live: Manifest) -> bool:
        """Return whether the live object came from this write's create, whose answer was lost."""
        managers = {entry.get("manager") for entry in each(live, "metadata", "managedFields")}
        sent = without_server_fields(self.prepared.body)
        has_values = not check_patch(self.prepared.key, sent, respelled(live, sent)).missed
        return has_values and (not managers or self.one_step_manager in managers)

    def fix(self, body: Manifest, error: ApiError) -> str | None:
        """Change a body that was refused, if there is a way, and return a warning that says how."""
        if warning := unblock_owners(body["metadata"].get("ownerReferences") or [], error):
            return warning
        refusal = Refusal(error.message)
        refusal.fields = tuple(error.fields)
        fixes = self.prepared.effects.on_refusal
        return next(filter(None, (fix(body, refusal) for fix in fixes)), None)

    def hide_refused_marks(self, body: Manifest, error: ApiError) -> bool:
        """Move kbackup's annotations out of a refused body, if it is accepted without them."""
        hidden = clone(body)
        if not (error.is_denial and hide_marks(hidden)):
            return False
        try:
            self.writer.try_out(WriteRequest("create", self.type, self.prepared.key, hidden))
        except ApiError:
            return False
        return hide_marks(body)

    def check_status_rights(self) -> None:
        """Skip an object that needs its status, if that may not be written."""
        if not self.prepared.effects.requires_status:
            return
        key, known = self.prepared.key, self.learned.may_write_status
        place = self.type.id, key.namespace
        if place not in known:
            try:
                self.writer.try_out(WriteRequest("patch", self.type, key, {}, subresource="status"))
                known[place] = True
            except ApiError as error:
                known[place] = error.status != 403
        if not known[place]:
            reason = f"without the right to patch {self.type.resource}/status it would run again"
            raise RejectedError("skip", reason)

    def _patch_first(self, key: Key, operations: list[Manifest]) -> None:
        if key in self.learned.patched_first:
            return
        type = self.learned.catalog.by_kind(key.group, key.kind)
        if type is None:
            raise RejectedError("fail", f"the cluster does not serve the kind of {key}")
        try:
            self.writer.send(WriteRequest("patch", type, key, operations))
        except ApiError as error:
            if error.status != 422:
                if error.may_have_committed:
                    self.learned.maybe_patched.add(key)
                raise
            if not (error.after_lost_answer or key in self.learned.maybe_patched):
                raise RejectedError(
                    "fail", f"{key} has changed since the plan; plan again"
                ) from None
        self.learned.patched_first.add(key)

    def _wait(self, condition: Callable[[Manifest], object], meaning: str) -> None:
        seconds = min(_WAIT_SECONDS, self.writer.timeout)
        if self.type.id in self.learned.waits_in_vain:
            seconds = 0
        key = self.prepared.key
        if not poll(lambda: condition(self.writer.read(self.type, key) or {}), seconds):
            self.learned.waits_in_vain.add(self.type.id)
            self.outcome.warnings.append(f"it was not yet {meaning} when the restore went on")
