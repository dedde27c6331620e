"""Giving a live object its owners and its field managers."""

from collections.abc import Mapping

from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import Key, ResourceType, split_api_version
from kbackup._kube.manifests import Manifest, decode, dig, kind_of
from kbackup._rules.metadata import PENDING, unmark, with_owner_uids

TRIES_ON_CONFLICT = 8


def patch_live(
    client: Client, type: ResourceType, live: Manifest, patch: Manifest, status: bool = False
) -> Manifest:
    """A merge patch that cannot land on a later object of the same name."""
    metadata = live["metadata"]
    guarded = {**patch, "metadata": {**patch.get("metadata", {}), "uid": metadata["uid"]}}
    namespace, name = metadata.get("namespace", ""), metadata["name"]
    return decode(client.patch(type, namespace, name, guarded, status=status).body)


def link(
    client: Client, type: ResourceType, live: Manifest, owners: list[Manifest]
) -> tuple[Manifest, list[str]]:
    """Add references, keeping those that others have added. Returns the object and warnings."""
    for tries_left in reversed(range(TRIES_ON_CONFLICT)):
        metadata = live["metadata"]
        present = metadata.get("ownerReferences") or []
        wanted, warnings = _merged(present, owners)
        if wanted == present:
            break
        patch = {"ownerReferences": wanted, "resourceVersion": metadata["resourceVersion"]}
        try:
            return patch_live(client, type, live, {"metadata": patch}), warnings
        except ApiError as refusal:
            if refusal.status != 409 or not tries_left:
                raise
            current = client.get(type, metadata.get("namespace", ""), metadata["name"])
            if dig(current, "metadata", "uid") != metadata["uid"] or current is None:
                raise ApiError(404, b"it was deleted") from None
            live = current
    return live, warnings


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
    client: Client,
    type: ResourceType,
    live: Manifest,
    managed_fields: list[Manifest],
    owner_uids: Mapping[str, str],
) -> list[str]:
    """The last patch: the saved field managers return, and the pending mark goes."""
    patch: Manifest = {}
    if dig(live, "metadata", "annotations", PENDING) is not None:
        patch["annotations"] = {PENDING: None}
    unmark(live)
    managers = with_owner_uids(managed_fields, owner_uids) or live["metadata"].get("managedFields")
    for entry in managers or ():
        if split_api_version(entry.get("apiVersion", ""))[1] not in (type.version, *type.versions):
            entry["apiVersion"] = type.api_version  # The server drops what it cannot convert.
    if managers:
        patch["managedFields"] = managers
    result = patch_live(client, type, live, {"metadata": patch})
    if managed_fields and not result["metadata"].get("managedFields"):
        return ["its field managers could not be restored; a conversion webhook may be down"]
    return []
