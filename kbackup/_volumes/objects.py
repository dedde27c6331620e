"""Making and removing the short-lived objects that move data."""

from typing import Any

from kbackup._base.errors import Error
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import ResourceType
from kbackup._kube.manifests import Manifest, decode, dig
from kbackup._kube.types.constants import EVENTS


class VolumeError(Error):
    """One claim's data could not be moved. The text is a reason, with no capital or full stop."""

    def __init__(self, reason: str, *, began: bool = True) -> None:
        super().__init__(reason)
        self.began = began
        """False if the volume is known to be as it was."""


def create_own(
    client: Client, type: ResourceType, body: Manifest, dry_run: bool = False, strict: bool = False
) -> Manifest:
    """Create an object whose name is this caller's alone. `strict` refuses unknown fields."""
    namespace, name = body["metadata"].get("namespace", ""), body["metadata"]["name"]
    query = {"dryRun": dry_run and "All", "fieldValidation": strict and "Strict"}
    try:
        return decode(client.create(type, body, **query).body)
    except ApiError as error:
        if (
            error.is_conflict
            and error.after_lost_answer
            and (own := client.get(type, namespace, name))
        ):
            return own
        raise


def delete_own(
    client: Client, type: ResourceType, namespace: str, name: str, uid: str = ""
) -> None:
    """Delete an object and its dependents, if it is there."""
    options = {"propagationPolicy": "Background", "preconditions": {"uid": uid} if uid else None}
    try:
        client.delete(type, namespace, name, options)
    except ApiError as error:
        if error.status not in (404, 409):
            raise


def listed_if_allowed(
    client: Client, type: ResourceType, namespace: str = "", **query: Any
) -> list[Manifest] | None:
    try:
        return client.all(type, namespace, **query)
    except ApiError as error:
        if error.status != 403:
            raise
        return None


def get_if_allowed(
    client: Client, type: ResourceType, namespace: str, name: str
) -> Manifest | None:
    """Return an object by a get, or by a list if a get is forbidden, or else None."""
    try:
        return client.get(type, namespace, name)
    except ApiError as error:
        if error.status != 403:
            raise
    found = listed_if_allowed(client, type, namespace, fieldSelector=f"metadata.name={name}")
    return found[0] if found else None


def last_warning(client: Client, about: Manifest) -> str:
    """Return the newest warning Event about an object, as the end of a reason, or ""."""
    metadata = about["metadata"]
    selector = f"involvedObject.uid={metadata['uid']},type=Warning"
    try:
        events = client.all(EVENTS, metadata["namespace"], fieldSelector=selector)
    except ApiError:
        return ""
    newest = max(events, key=lambda each: each.get("lastTimestamp") or "", default=None)
    return f": {message}" if (message := dig(newest, "message")) else ""
