"""Putting S3's listing of versions in the order in which they were written."""

from collections.abc import Iterable
from datetime import UTC
from typing import Any
from xml.etree import ElementTree

from kbackup.stores._protocol import KeyVersion

ENTRIES = "Entries"
"""The field that `keep_order` adds to a page."""


def keep_order(http_response: Any, parsed: dict[str, Any], **_: object) -> None:
    """Join a page's versions and delete markers, by key, in the order of the answer.

    botocore splits them into two lists. AWS lists whole seconds, so only the order tells whether
    a write came before or after a deletion in the same second.
    """
    if http_response.status_code != 200:
        return
    lists = {tag: iter(parsed.get(f"{tag}s", ())) for tag in ("Version", "DeleteMarker")}
    tags = (each.tag.rpartition("}")[2] for each in ElementTree.fromstring(http_response.content))
    entries = [next(lists[tag]) | {"Tag": tag} for tag in tags if tag in lists]
    parsed[ENTRIES] = sorted(entries, key=lambda each: each["Key"])


def newest_first(key: str, entries: Iterable[dict[str, Any]]) -> list[KeyVersion]:
    """Sort one key's versions, since some services list the delete markers apart."""
    versions = [
        (
            bool(each.get("IsLatest")),
            KeyVersion(
                key,
                each.get("VersionId") or "null",
                each["LastModified"].astimezone(UTC),
                each.get("Size", 0),
                each.get("ETag", ""),
                each["Tag"] == "DeleteMarker",
            ),
        )
        for each in entries
    ]
    versions.sort(key=lambda each: (each[0], each[1].modified), reverse=True)
    return [version for _, version in versions]
