"""Giving a live object its owners and its field managers."""

import contextlib
import time
from collections.abc import Iterator, Mapping

from kbackup._base.retry import Budget, with_retries
from kbackup._cluster.errors import ApiError
from kbackup._kube.catalog import Catalog
from kbackup._kube.conversion.managed_fields import rename_owned_fields
from kbackup._kube.identity import Key, ResourceType, is_builtin_group, split_api_version
from kbackup._kube.manifests import Manifest, dig, kind_of
from kbackup._kube.metadata import DEFAULT_MANAGER
from kbackup._model.marks import hidden_marks, managers_with
from kbackup._restore.apply.writer import Writer, key_in
from kbackup._restore.types import Decision, Owner
from kbackup._rules.metadata import PENDING, pending_for, unmark

# An owner with many dependents is read again this often, not for each of them.
_CONFIRMED_SECONDS = 1
_CONFLICTS = Budget(tries=8, first_wait=0.005, longest_wait=0.2)


def on_conflict(error: Exception) -> Budget | None:
    """Return the retry budget of a write that another writer overtook."""
    return _CONFLICTS if isinstance(error, ApiError) and error.is_conflict else None


class DeletedError(Exception):
    """The object was deleted before the restore had finished with it."""


@contextlib.contextmanager
def unless_deleted() -> Iterator[None]:
    """Ignore a failed write to a dependent that was deleted meanwhile."""
    try:
        yield
    except DeletedError:
        pass
    except ApiError as error:
        if error.status != 404 and "metadata.uid" not in error.fields:
            raise


class KnownUids:
    """The UIDs in the target, as this run has changed them. Each key is set by one thread."""

    def __init__(self, writer: Writer, catalog: Catalog) -> None:
        self._writer, self._catalog = writer, catalog
        self._confirmed: dict[Key, tuple[str, float]] = {}
        self.written: dict[Key, str] = {}
        """The UIDs of the objects that this run has written or found."""
        self.deleted: set[Key] = set()
        """The objects that this run has deleted, whose UIDs in the plan are stale."""

    def of(self, owner: Owner) -> str:
        if owner.key in self.written:
            return self.written[owner.key]
        if owner.key in self.deleted:
            return ""
        return self._confirmed.get(owner.key, (owner.live_uid,))[0]

    def confirm_owners(self, decision: Decision) -> None:
        """Refresh the UIDs of the owners that the plan found live.

        The garbage collector deletes a dependent whose owner's UID is stale.
        """
        for owner in decision.relations.owners:
            key, now = owner.key, time.monotonic()
            type = self._catalog.by_kind(key.group, key.kind)
            if not (owner.live_uid and type) or key in self.written or key in self.deleted:
                continue
            if key not in self._confirmed or now - self._confirmed[key][1] > _CONFIRMED_SECONDS:
                metadata = dig(self._writer.read(type, key), "metadata") or {}
                uid = "" if metadata.get("deletionTimestamp") else metadata.get("uid", "")
                self._confirmed[key] = uid, now

    def awaited_by(self, decision: Decision) -> list[Key]:
        """Return the owners and other objects that do not exist yet, and whose UIDs it needs."""
        owners = [owner.key for owner in decision.relations.owners if not self.of(owner)]
        others = decision.relations.takes_uids_of
        return owners + [key for key in others if key not in self.written and key not in owners]


def link(
    writer: Writer, type: ResourceType, live: Manifest, owners: list[Manifest]
) -> tuple[Manifest, list[str]]:
    """Add references, keeping those that others have added. Returns the object and warnings."""
    unused = [live]

    def attempt() -> tuple[Manifest, list[str]]:
        current = unused.pop() if unused else writer.read(type, key_in(type, live))
        if current is None or current["metadata"].get("uid") != live["metadata"].get("uid"):
            raise DeletedError
        present = current["metadata"].get("ownerReferences") or []
        wanted, warnings = _merged(present, owners)
        if wanted == present:
            return current, warnings
        patch = {
            "ownerReferences": wanted,
            "resourceVersion": current["metadata"]["resourceVersion"],
        }
        return writer.patch_live(type, current, {"metadata": patch}), warnings

    try:
        return with_retries(attempt, on_conflict)
    except ApiError as error:
        if not (warning := unblock_owners(owners, error)):
            raise
    linked, warnings = with_retries(attempt, on_conflict)
    return linked, [warning, *warnings]


def unblock_owners(references: list[Manifest], error: ApiError) -> str | None:
    """Drop blockOwnerDeletion if the server refused that, and return a warning."""
    if "cannot set blockOwnerDeletion" not in error.message:
        return None
    blocking = [reference.pop("blockOwnerDeletion", None) for reference in references]
    if not any(blocking):
        return None
    return "it is linked without blockOwnerDeletion, which needs rights on its owner's finalizers"


def _merged(present: list[Manifest], owners: list[Manifest]) -> tuple[list[Manifest], list[str]]:
    merged, warnings = list(present), []
    for owner in owners:
        if any(each["uid"] == owner["uid"] for each in merged):
            continue
        # A reference to an earlier object of the same name is stale.
        merged = [e for e in merged if (kind_of(e), e["name"]) != (kind_of(owner), owner["name"])]
        rival = next((each for each in merged if each.get("controller")), None)
        if rival and owner.get("controller"):
            controller = Key.of(kind_of(rival), rival["name"])
            warnings.append(f"{controller} took control of it before its owner")
            owner = {**owner, "controller": False}
        merged.append(owner)
    return merged, warnings


def restore_field_managers(
    writer: Writer,
    type: ResourceType,
    live: Manifest,
    managed_fields: list[Manifest],
    owner_uids: Mapping[str, str],
) -> list[str]:
    """Send the last patch, which brings the saved managers back and removes the pending mark."""
    patch: Manifest = {}
    if dig(live, "metadata", "annotations", PENDING) is not None:
        patch["annotations"] = {PENDING: None}
    marks, was_marked = hidden_marks(live), pending_for(live) is not None
    unmark(live)
    managers = _with_owner_uids(managed_fields, owner_uids) or live["metadata"].get("managedFields")
    for entry in managers or ():
        if split_api_version(entry.get("apiVersion", ""))[1] not in (type.version, *type.versions):
            entry["apiVersion"] = type.api_version  # The server drops what it cannot convert.
            if is_builtin_group(type.group):
                rename_owned_fields(entry, type.kind)
    managers = managers_with({**live, "metadata": {"managedFields": managers}}, marks)
    if managers or was_marked:
        patch["managedFields"] = managers or [{}]  # An empty list changes nothing.
    try:
        result = writer.patch_live(type, live, {"metadata": patch})
    except ApiError as error:
        if not error.is_denial or "metadata.uid" in error.fields:
            raise
        return [
            "it is restored, but lacks its field managers and stays marked as unfinished, "
            f"because the last patch was refused: {error}"
        ]
    if managed_fields and writer.takes_effect and not result["metadata"].get("managedFields"):
        return ["its field managers could not be restored; a conversion webhook may be down"]
    return []


def lone_manager(managed_fields: list[Manifest]) -> str | None:
    """Return the manager with which one write gives the saved ownership, if there is one."""
    entries = [entry for entry in managed_fields if entry.get("subresource") != "status"]
    if not entries:
        return DEFAULT_MANAGER
    only, *others = entries
    plain = only.get("operation") == "Update" and not only.get("subresource")
    return (only.get("manager") or DEFAULT_MANAGER) if plain and not others else None


def _with_owner_uids(managed_fields: list[Manifest], uids: Mapping[str, str]) -> list[Manifest]:
    """Map the UIDs by which managers own references, in keys like k:{"uid":"..."}."""
    keys = {f'k:{{"uid":"{old}"}}': f'k:{{"uid":"{new}"}}' for old, new in uids.items()}
    for entry in managed_fields:
        if owned := dig(entry, "fieldsV1", "f:metadata", "f:ownerReferences"):
            mapped = {keys.get(key, key): v for key, v in owned.items() if key in (".", *keys)}
            entry["fieldsV1"]["f:metadata"]["f:ownerReferences"] = mapped
    return managed_fields
