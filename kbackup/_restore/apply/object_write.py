"""The requests that create or update one object, and finish it."""

from dataclasses import dataclass, field

from kbackup._base.threads import poll
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import Key, ResourceType
from kbackup._kube.manifests import Manifest, decode, dig, each
from kbackup._restore.apply.owners import link, patch_live, restore_field_managers
from kbackup._restore.plan.planner import Blueprint
from kbackup._rules.context import Verdict
from kbackup._rules.engine import Prepared
from kbackup._rules.metadata import lone_manager, mark_pending, pending_for

# Controllers answer within a second. Where there is none, waiting longer helps nobody.
_WAIT_SECONDS = 10


@dataclass
class Write:
    """One object on its way into the cluster."""

    type: ResourceType
    prepared: Prepared
    owners: dict[str, Manifest]
    """References to the owners that exist so far, by their saved UID."""
    awaits_owners: bool = False
    wants_status: bool = False
    needs_more: bool = False
    """The caller has further writes of its own."""
    warnings: list[str] = field(default_factory=list)

    @property
    def one_step_manager(self) -> str | None:
        later = self.awaits_owners or self.wants_status or self.needs_more
        if later or self.prepared.context.patches_afterwards:
            return None
        return lone_manager(self.prepared.managed_fields)


class Occupied(Exception):
    """Another's object has the name."""

    def __init__(self, live: Manifest) -> None:
        super().__init__("another object has its name")
        self.live = live


class Writer:
    def __init__(self, blueprint: Blueprint) -> None:
        self.client: Client = blueprint.client
        self.timeout = blueprint.options.timeout.total_seconds()
        self._blueprint = blueprint
        self._may_write_status: dict[tuple[str, str], bool] = {}
        self._waits_in_vain: set[str] = set()
        self._patched: set[Key] = set()

    def read(self, type: ResourceType, key: Key) -> Manifest | None:
        return self.client.get(type, key.namespace, key.name)

    def begin(
        self,
        type: ResourceType,
        prepared: Prepared,
        owners: dict[str, Manifest],
        awaits_owners: bool,
    ) -> Write:
        asked = prepared.context.wants_status or type.id in self._blueprint.status_types
        if prepared.status is not None and not type.has_status:
            prepared.body["status"] = prepared.status  # Without the subresource it is plain data.
        wants_status = bool(asked and prepared.status and type.has_status)
        return Write(type, prepared, owners, awaits_owners, wants_status)

    def create(self, write: Write, dry_run: bool = False) -> Manifest:
        """Raises Occupied if the name is taken, unless by an earlier try of this very create."""
        prepared = write.prepared
        if prepared.context.requires_status:
            self._check_status_rights(write)
        for key, operations in () if dry_run else prepared.context.patches_first:
            self._patch_first(key, operations)
        if write.owners:
            prepared.body["metadata"]["ownerReferences"] = list(write.owners.values())
        manager = write.one_step_manager or mark_pending(prepared.body, prepared.uid)
        while True:
            try:
                answer = self.client.create(write.type, prepared.body, manager, dry_run)
            except ApiError as refusal:
                if live := self._after_refusal(write, refusal):
                    return live
            else:
                write.warnings += answer.warnings
                return decode(answer.body)

    def _after_refusal(self, write: Write, refusal: ApiError) -> Manifest | None:
        """Returns the object if it was created after all, and None to try again."""
        prepared = write.prepared
        # Admission and allocation come before the check for the name, and hide its error.
        try:
            live = self.read(write.type, prepared.key)
        except ApiError:
            live = None
        if live and live["metadata"].get("deletionTimestamp"):
            self.await_deletion(write.type, prepared.key)
        elif live and (refusal.after_lost_answer or pending_for(live) == prepared.uid):
            return live
        elif live:
            raise Occupied(live)
        elif "object is being deleted" not in refusal.message:
            self.mend(write, refusal)
        return None

    def mend(self, write: Write, refusal: ApiError) -> None:
        for mend in write.prepared.context.menders:
            if warning := mend(write.prepared.body, refusal.message):
                write.warnings.append(warning)
                return
        raise refusal

    def await_deletion(self, type: ResourceType, key: Key) -> None:
        def is_gone() -> bool:
            return not dig(self.read(type, key), "metadata", "deletionTimestamp")

        if poll(is_gone, self.timeout):
            return
        live = self.read(type, key)
        held = [
            c.get("message") for c in each(live, "status", "conditions") if c["status"] == "True"
        ]
        causes = held if type.id == "namespaces" else dig(live, "metadata", "finalizers")
        detail = f" ({'; '.join(map(str, causes))})" if causes else ""
        raise Verdict("fail", f"it is still being deleted after {self.timeout:g} s{detail}")

    def _check_status_rights(self, write: Write) -> None:
        key = write.prepared.key
        place = write.type.id, key.namespace
        if place not in self._may_write_status:
            try:
                self.client.patch(
                    write.type, key.namespace, key.name, {}, status=True, dry_run=True
                )
                self._may_write_status[place] = True
            except ApiError as refusal:
                self._may_write_status[place] = refusal.status != 403
        if not self._may_write_status[place]:
            resource = write.type.resource
            raise Verdict(
                "skip", f"without the right to patch {resource}/status it would run again"
            )

    def _patch_first(self, key: Key, operations: list[Manifest]) -> None:
        type = self._blueprint.preparer.around.live.catalog.by_kind(key.group, key.kind)
        assert type
        if key in self._patched:
            return
        try:
            self.client.patch(type, key.namespace, key.name, operations)
        except ApiError as refusal:
            if refusal.status != 422:
                raise
            if not refusal.after_lost_answer:
                raise Verdict("fail", f"{key} has changed since the plan; plan again") from None
        self._patched.add(key)

    def set_going(self, write: Write, live: Manifest) -> Manifest:
        """What must follow the create at once: the status, the rules' patches and their waits."""
        context = write.prepared.context
        if write.wants_status:
            status = _renumbered(write.prepared, live["metadata"].get("generation"))
            try:
                live = patch_live(self.client, write.type, live, {"status": status}, status=True)
            except ApiError as refusal:
                if context.requires_status or refusal.is_transient or refusal.status == 404:
                    raise
                write.warnings.append(f"its status could not be restored: {refusal}")
        for patch in context.patches_afterwards:
            live = patch_live(self.client, write.type, live, patch)
        for condition, meaning in context.waits:
            seconds = (
                0 if write.type.id in self._waits_in_vain else min(_WAIT_SECONDS, self.timeout)
            )
            key = write.prepared.key
            if not poll(lambda: condition(self.read(write.type, key) or {}), seconds):  # noqa: B023
                self._waits_in_vain.add(write.type.id)
                write.warnings.append(f"it was not yet {meaning} when the restore went on")
        return live

    def finish(self, write: Write, live: Manifest) -> None:
        """References go in a patch of their own, or the restorer would come to own that field."""
        marked = pending_for(live) is not None or not write.one_step_manager
        live, warnings = link(self.client, write.type, live, list(write.owners.values()))
        write.warnings += warnings
        if marked:
            uids = {saved: reference["uid"] for saved, reference in write.owners.items()}
            managers = write.prepared.managed_fields
            write.warnings += restore_field_managers(self.client, write.type, live, managers, uids)


def _renumbered(prepared: Prepared, generation: int | None) -> Manifest:
    """Generations start again, so "observed" must be said in the new numbers."""
    status = prepared.status or {}
    for part in (status, *each(status, "conditions")):
        if "observedGeneration" in part and generation:
            was_current = part["observedGeneration"] == prepared.generation
            part["observedGeneration"] = generation if was_current else 0
    return status
