"""Handing a cluster's backups to the one that was built in its place."""

from collections.abc import Sequence

from kbackup._archive.hints import SHORT_ID
from kbackup._archive.overview import Overview
from kbackup._archive.owners import Retirement
from kbackup._base.errors import NotFoundError, UsageError
from kbackup._base.text import some_of


def plan_retirements(overview: Overview, name: str, ids: Sequence[str]) -> list[Retirement]:
    """Plan to retire the clusters with these id prefixes, in favour of the other with the name."""
    if not name:
        raise UsageError("--retire needs the --cluster-name that the old and new cluster share.")
    briefs = overview.written_under(name)
    retiring = set()
    for id in ids:
        found = [each for each in briefs if each.has_id(id)]
        if not found:
            known = some_of(dict.fromkeys(each.cluster_id[:SHORT_ID] for each in briefs), 20)
            raise NotFoundError(
                f"No cluster with the id {id!r} has backups under the name {name!r}. "
                f"These have: {known or 'none'}."
            )
        retiring |= {overview.owner_of(each) for each in found if not overview.is_retired(each)}
    if not retiring:
        return []
    newest = {owner: own[0] for owner, own in overview.by_owner(briefs).items()}
    staying = [owner for owner in newest if owner not in retiring]
    if len(staying) != 1:
        left = some_of((each[:SHORT_ID] for each in staying), 20) or "none"
        raise UsageError(
            f"Exactly one cluster must remain under the name {name!r}, to take over the backups. "
            f"These would remain: {left}."
        )
    successor = newest[staying[0]]
    named = (
        b for b in overview.briefs() if b.cluster_id == successor.cluster_id and b.cluster_name
    )
    present = next(named, successor).cluster_name
    # A log is dated by its start, and may well be running still.
    if present not in (name, None) and not successor.continuous:
        raise UsageError(
            f"The cluster {successor.cluster_id[:SHORT_ID]} now writes as {present!r}, so it has "
            f"not replaced {name!r}. If it got that name by mistake, delete its backups under it."
        )
    for last in (newest[owner] for owner in retiring):
        if overview.date_of(last) > overview.date_of(successor):
            raise UsageError(
                f"The cluster {last.cluster_id[:SHORT_ID]} took {last.name} after the last backup "
                f"of {successor.cluster_id[:SHORT_ID]}, so it was not replaced by that cluster. "
                f"If it got the name {name!r} by mistake, delete its backups."
            )
    return [
        Retirement(
            cluster_name=name, id=id, successor=staying[0], until=overview.date_of(newest[id])
        )
        for id in sorted(retiring)
    ]
