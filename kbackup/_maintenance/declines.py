"""Finding the backup before a decline, which may take many small steps to become a loss."""

from collections.abc import Sequence
from datetime import datetime

from kbackup._base.times import timestamp
from kbackup._maintenance.losses import (
    FEWEST_LOST,
    KEEP_AFTER_LOSS,
    MOST_NAMESPACES,
    OVERALL,
    Summary,
)

# Once over half is gone, prune would have deleted the good backups long before. The shares are
# above what Pods that come and go make up, which is more in one namespace.
_SHARE_OVERALL = 0.1
_SHARE_OF_NAMESPACE = 0.25


def before_declines(
    newest_first: Sequence[Summary], present: datetime, least_share: float = 0
) -> dict[int, str]:
    """The fullest recent backups of a series that has since declined, and why each stays."""
    newest = next((each for each in newest_first if each.contents.complete), None)
    if newest is None:
        return {}
    peaks: dict[str, tuple[int, int]] = {}
    for at, each in enumerate(newest_first):
        if each.created < newest.created and present - each.created <= KEEP_AFTER_LOSS:
            for place, count in each.counts_comparable_with(newest).items():
                if count > peaks.get(place, (0, 0))[0]:
                    peaks[place] = count, at
    declines = []
    for place, (before, at) in peaks.items():
        share = max(_SHARE_OVERALL if place == OVERALL else _SHARE_OF_NAMESPACE, least_share)
        left = newest.count(place)
        if left is not None and before - left >= max(FEWEST_LOST, round(before * share, 6)):
            declines.append((before - left, at))
    return {
        at: "it is the fullest backup before a decline, so it stays until "
        + timestamp(newest_first[at].created + KEEP_AFTER_LOSS)
        for _, at in sorted(declines, reverse=True)[:MOST_NAMESPACES]
    }
