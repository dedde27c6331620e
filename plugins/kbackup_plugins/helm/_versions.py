"""A release whose manifests name an API version that the target no longer serves.

Helm reads the last manifest before it upgrades, rolls back or uninstalls, and stops at such a one.
"""

import re
from typing import NamedTuple

from kbackup.rules import Manifest, RestoreContext, dig, rule
from kbackup_plugins.helm._manifests import rendered_objects, replace_objects
from kbackup_plugins.helm._records import UNREADABLE, is_record, label, pack, unpack

# Kubernetes has removed only alpha and beta versions. Most manifests need no parsing.
_UNSTABLE_VERSION = re.compile(r"/v\d+(?:alpha|beta)\d")


class _Changes(NamedTuple):
    converted: list[str]
    """The API versions that were replaced."""
    dropped: list[str]
    """The objects that were taken out."""


@rule("Secret", "ConfigMap", stage="rewrite")
def convert_release_record(record: Manifest, restore: RestoreContext) -> None:
    """Convert the objects in a revision's manifests, as the restore does the real ones."""
    if not is_record(record):
        return
    try:
        release = unpack(record)
        changes = _convert(release, restore)
    except UNREADABLE:
        return
    if any(changes):
        record["data"]["release"] = pack(release, record["kind"])
    if changes.converted:
        restore.note(f"its manifests are converted from {', '.join(sorted({*changes.converted}))}")
    for name in changes.dropped if label(record, "status") == "deployed" else ():
        restore.warn(f"{name} has no successor, so it is taken out; the chart must not render it")


@rule("Secret", "ConfigMap")
def ignore_conversion(record: Manifest, restore: RestoreContext) -> None:
    """In a diff, take a record for the same as one that differs only by its conversion."""
    other = restore.counterpart
    if not (other and restore.side == "stored" and is_record(record) and is_record(other)):
        return
    own, others = record["data"]["release"], other["data"]["release"]
    try:
        if own != others and _meaning(record, restore) == _meaning(other, restore):
            record["data"]["release"] = min(own, others)
    except UNREADABLE:
        return


def converted_release(record: Manifest, restore: RestoreContext) -> Manifest:
    """Return the release that a record holds, in the API versions of the target."""
    release = unpack(record)
    _convert(release, restore)
    return release


def _meaning(record: Manifest, restore: RestoreContext) -> Manifest:
    """Return a converted release, with its objects in place of their text."""
    release = converted_release(record, restore)
    for part in (release, *(release.get("hooks") or ())):
        part["manifest"] = rendered_objects(part.get("manifest") or "")
    return release


def _convert(release: Manifest, restore: RestoreContext) -> _Changes:
    changes = _Changes([], [])

    def convert(manifest: Manifest) -> Manifest | None:
        result = restore.converted(manifest)
        if result is None:
            changes.dropped.append(f"{manifest['kind']} {dig(manifest, 'metadata', 'name')}")
        elif result is not manifest:
            changes.converted.append(manifest["apiVersion"])
        return result

    hooks = release.get("hooks") or []
    for part in (release, *hooks):
        if _UNSTABLE_VERSION.search(part.get("manifest") or ""):
            part["manifest"] = replace_objects(part["manifest"], convert)
    if changes.dropped:  # Helm fails on a hook that has no object.
        hooks[:] = [hook for hook in hooks if rendered_objects(hook["manifest"])]
    return changes
