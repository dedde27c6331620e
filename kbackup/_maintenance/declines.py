"""Finding the backup before a decline, which may take many small steps to become a loss."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

from kbackup._archive.volume_sizes import is_data
from kbackup._backups.shrinkage.series import KEEP_AFTER_LOSS, OVERALL, Summary, largest, peaks
from kbackup._backups.shrinkage.thresholds import (
    DECLINE_OF_DATA,
    DECLINE_OF_NAMESPACE,
    DECLINE_OVERALL,
    has_lost_data,
    has_shrunk,
)
from kbackup._base.times import timestamp


def before_declines(
    newest_first: Sequence[Summary], present: datetime, least_share: float = 0
) -> dict[int, str]:
    """Map the fullest recent backups of a series that has since declined to why each is kept."""
    newest = next((each for each in newest_first if each.contents.complete), None)
    if newest is None:
        return {}
    recent = [
        each
        for each in newest_first
        if each.created < newest.created and present - each.created <= KEEP_AFTER_LOSS
    ]
    fallen, fullest = {}, {}
    for place, (before, at) in peaks(recent, newest).items():
        left = newest.count(place)
        if left is not None and _is_decline(place, before, left, least_share):
            fallen[place], fullest[place] = before - left, recent[at].created
    dates = {fullest[place] for place in largest(fallen)}
    return {
        at: "it is the fullest backup before a decline, so it stays until "
        + timestamp(each.created + KEEP_AFTER_LOSS)
        for at, each in enumerate(newest_first)
        if each.created in dates
    }


def _is_decline(place: str, before: int, left: int, least_share: float) -> bool:
    threshold = DECLINE_OVERALL if place == OVERALL else DECLINE_OF_NAMESPACE
    if is_data(place):
        threshold = DECLINE_OF_DATA
        if has_lost_data(before, left):
            return True
    return has_shrunk(before, left, threshold._replace(share=max(threshold.share, least_share)))


def not_comparable(newest_first: Sequence[Summary], present: datetime) -> dict[int, str]:
    """Map the backups whose volume data cannot be compared with the next to why each is kept."""
    ends = {
        at: later.created + KEEP_AFTER_LOSS
        for at, (later, each) in enumerate(pairwise(newest_first), 1)
        if each.data is None or (each.data and not _has_same_names(each, later))
    }
    return {
        at: "its volume data cannot be compared with the next backup's, so it stays until "
        + timestamp(end)
        for at, end in ends.items()
        if present <= end
    }


def _has_same_names(one: Summary, other: Summary) -> bool:
    return other.data is not None and one.encrypted == other.encrypted
