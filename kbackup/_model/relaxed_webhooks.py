"""Letting a webhook fail open for a while.

The configuration itself records which webhooks were relaxed, so that any later run can close them.
"""

from kbackup._kube.backends import fails_closed
from kbackup._kube.manifests import Manifest, dig, drop, each

BYPASSED = "kbackup.io/bypassed-webhooks"
"""Marks a live configuration that `--bypass-webhook` has relaxed."""
AWAITING = "kbackup.io/webhooks-awaiting-backend"
"""Marks a restored configuration whose backend has not answered yet."""


def relaxed_in(configuration: Manifest | None, mark: str) -> list[str]:
    """Name the webhooks that are relaxed under a mark."""
    return list(
        filter(None, (dig(configuration, "metadata", "annotations", mark) or "").split(","))
    )


def relax(configuration: Manifest, mark: str) -> None:
    """Set the failure policy to Ignore. A webhook that answers is still obeyed."""
    names = relaxed_in(configuration, mark)
    for webhook in filter(fails_closed, each(configuration, "webhooks")):
        webhook["failurePolicy"] = "Ignore"
        names.append(webhook["name"])
    if names:
        metadata = configuration["metadata"]
        value = ",".join(dict.fromkeys(names))
        metadata["annotations"] = {**(metadata.get("annotations") or {}), mark: value}


def close(configuration: Manifest, mark: str) -> None:
    """Take back what `relax` did."""
    names = relaxed_in(configuration, mark)
    for webhook in each(configuration, "webhooks"):
        if webhook.get("name") in names:
            webhook["failurePolicy"] = "Fail"
    drop(configuration, "metadata", "annotations", mark)
