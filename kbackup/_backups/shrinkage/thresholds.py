"""The one test for shrinkage, and each threshold that it is used with."""

from typing import NamedTuple


class Threshold(NamedTuple):
    """How much must have gone: at least so many, and over a share of what there was."""

    least: int
    share: float = 0.5
    includes_share: bool = False
    """Exactly the share is enough."""


ANY = Threshold(1, 0)
OVER_HALF = Threshold(1)
"""Restoring `latest` is refused for this."""
OF_BACKUP = Threshold(3)
"""Every namespace holds two objects that the cluster makes, and losing those is no loss."""
OF_LOG = Threshold(5)
OF_DATA = Threshold(1_000_000)
OF_LITTLE_DATA = Threshold(50_000, 0.9)
"""Logs are rotated and caches are cleared, so a small claim must lose more than half."""

# Once over half is gone, prune would have deleted the good backups long before. These shares are
# above what Pods that come and go make up, which is more in one namespace.
DECLINE_OVERALL = Threshold(OF_BACKUP.least, 0.1, includes_share=True)
DECLINE_OF_NAMESPACE = Threshold(OF_BACKUP.least, 0.25, includes_share=True)
DECLINE_OF_DATA = Threshold(OF_DATA.least, 0.1, includes_share=True)


def has_shrunk(before: int, after: int, threshold: Threshold) -> bool:
    lost, share = before - after, round(before * threshold.share, 6)
    return lost >= threshold.least and (lost >= share if threshold.includes_share else lost > share)


def has_lost_data(before: int, after: int) -> bool:
    """Whether a claim that had so many bytes has lost most of them, or all."""
    thresholds = (ANY,) if after == 0 else (OF_DATA, OF_LITTLE_DATA)
    return any(has_shrunk(before, after, each) for each in thresholds)
