"""The one test for shrinkage, and each threshold that it is used with."""

from typing import NamedTuple


class Threshold(NamedTuple):
    """The least loss that counts: at least so many, and over a share of what there was."""

    least: int
    share: float = 0.5
    includes_share: bool = False
    """True if a loss of exactly the share counts."""


ANY = Threshold(1, 0)
OVER_HALF = Threshold(1)
"""The threshold at which restoring `latest` is refused."""
OF_BACKUP = Threshold(3)
"""The threshold for objects. It ignores the two that the cluster makes in every namespace."""
OF_LOG = Threshold(5)
OF_DATA = Threshold(1_000_000)
OF_LITTLE_DATA = Threshold(50_000, 0.9)
"""The threshold for a small claim. It is over half, because logs rotate and caches are cleared."""

# Once over half is gone, prune would have deleted the good backups long before. These shares are
# above what Pods that come and go make up, which is more in one namespace.
DECLINE_OVERALL = Threshold(OF_BACKUP.least, 0.1, includes_share=True)
DECLINE_OF_NAMESPACE = Threshold(OF_BACKUP.least, 0.25, includes_share=True)
DECLINE_OF_DATA = Threshold(OF_DATA.least, 0.1, includes_share=True)


def has_shrunk(before: int, after: int, threshold: Threshold) -> bool:
    lost, share = before - after, round(before * threshold.share, 6)
    return lost >= threshold.least and (lost >= share if threshold.includes_share else lost > share)


def has_lost_data(before: int, after: int) -> bool:
    """Return whether a claim that had so many bytes has lost most of them, or all."""
    thresholds = (ANY,) if after == 0 else (OF_DATA, OF_LITTLE_DATA)
    return any(has_shrunk(before, after, each) for each in thresholds)
