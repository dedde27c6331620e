"""Judging a whole store: its series, its unreadable and hidden backups, and owed post hooks."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from fnmatch import fnmatchcase

from kbackup._archive.commits import Commit
from kbackup._archive.hints import SHORT_ID, Brief
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.overview import Overview, Wanted
from kbackup._archive.owed_hooks import Debt, left_behind, settle
from kbackup._archive.signatures import accepting
from kbackup._archive.versions import Accepts, hidden_backups
from kbackup._base.errors import NotFoundError
from kbackup._base.text import counted, some_of
from kbackup._base.times import rough_duration
from kbackup._maintenance.status import StatusReader
from kbackup._results.status import HiddenBackup, OwedHook, SeriesStatus, Status
from kbackup.stores import Store
from kbackup.stores._protocol import VersionsRefusedError


def judge_store(
    store: Store,
    keyring: Keyring,
    wanted: Wanted,
    limit: timedelta | None,
    drill_limit: timedelta | None,
    exclude: list[str],
    expect: list[str],
    clear_hooks: list[str],
) -> Status:
    """Judge each wanted series that is not excluded, after clearing the named post hooks."""
    overview = Overview(store, keyring=keyring.for_checking)
    reader = StatusReader(overview, keyring, wanted, limit, drill_limit)
    rows = reader.rows()
    owed = _owed_hooks(overview, wanted, exclude, clear_hooks)
    hidden, notices = _hidden(overview, wanted, exclude, accepting(store, overview.checking))
    included = [(brief, row) for brief, row in rows if not _is_excluded(overview, brief, exclude)]
    items, excluded = reader.worst_of_each(included), len(rows) - len(included)
    items += [
        SeriesStatus(cluster=name, series="", state="missing", reason="it has no backup")
        for name in expect
        if not any(overview.is_of(brief, name) for brief, _ in rows)
    ]
    problems = [str(each.error) for each in overview.unreadable if not each.is_archived]
    problems += about_untrusted(overview, wanted, exclude, limit)
    judged = (each for each in overview.briefs(wanted) if not _is_excluded(overview, each, exclude))
    problems += filter(None, [overview.why_unchecked(judged)])
    if not (items or problems or owed or hidden or clear_hooks):
        why = f" {counted(excluded, 'series', 'series')} left out." if excluded else ""
        raise NotFoundError(
            f"No backup{wanted} in {overview.store.url} tells of a cluster's state."
            f"{why or overview.other_clusters(wanted) or ' Is that the right bucket and prefix?'}"
            + "".join(f" {each}" for each in notices)
        )
    return Status(
        store=overview.store.url,
        time=overview.present,
        max_age=None if limit is None else limit.total_seconds(),
        max_drill_age=None if drill_limit is None else drill_limit.total_seconds(),
        period=reader.period.total_seconds(),
        items=tuple(sorted(items, key=lambda row: (row.state == "ok", row.cluster, row.contents))),
        problems=tuple(problems),
        excluded=excluded,
        owed_hooks=owed,
        hidden=hidden,
        notices=notices,
    )


def _is_excluded(overview: Overview, brief: Brief, exclude: list[str]) -> bool:
    names = (overview.name_of(brief) or brief.source_name, overview.series_of(brief)[:SHORT_ID])
    return any(
        overview.is_of(brief, each) or any(fnmatchcase(name, each) for name in names)
        for each in exclude
    )


def about_untrusted(
    overview: Overview, wanted: Wanted, exclude: list[str], limit: timedelta | None
) -> Iterator[str]:
    """Name the backups that may be planted, and the series that stopped before signing began."""
    began: dict[str | None, datetime] = {}
    going_on = set()
    for brief in overview.briefs():
        if brief.signed_since and not brief.safety:
            going_on |= {brief.series, brief.named_series or brief.series}
            for own in filter(None, (brief.cluster_name, brief.source_id)):
                began[own] = min(began.get(own, brief.signed_since), brief.signed_since)
    planted = []
    for _, brief, problem in overview.untrusted_among(wanted):
        if brief.safety or brief.imported or _is_excluded(overview, brief, exclude):
            continue
        start = began.get(brief.cluster_name or brief.source_id)
        if start is None or brief.stored >= start:
            planted.append(f"{brief.name} ({problem})")
        elif going_on.isdisjoint({brief.series, brief.named_series}):
            going_on.add(brief.series)
            age = overview.present - brief.created
            if limit is not None and age > limit:
                yield (
                    f"The series {overview.series_of(brief)[:SHORT_ID]} of "
                    f"{overview.described(brief)} has no signed backup, and {brief.name} was begun "
                    f"{rough_duration(age)} ago. If that series has ended, --exclude it."
                )
    if planted:
        yield (
            f"These backups are not trusted: {some_of(planted)}. Delete what was planted, and give "
            "each cluster its writer key."
        )


def _hidden(
    overview: Overview, wanted: Wanted, exclude: list[str], accepts: Accepts
) -> tuple[tuple[HiddenBackup, ...], tuple[str, ...]]:
    """Return the wanted backups that are locked and hidden, or a notice of why none can be seen."""
    try:
        found = hidden_backups(overview.store, accepts, with_files=True)
    except VersionsRefusedError as error:
        return (), (f"Deleted or overwritten backups were not looked for. {error}",)
    briefs = ((each, Brief.of(Commit(each.record, each.stored), 0)) for each in found)
    return tuple(
        HiddenBackup(
            name=each.name,
            cluster=overview.described(brief),
            what=each.what,
            as_of=each.as_of,
            store=each.url,
        )
        for each, brief in briefs
        if not wanted.cluster_name or overview.is_of(brief, wanted.cluster_name)
        if wanted.labels.items() <= brief.labels.items()
        if not _is_excluded(overview, brief, exclude)
    ), ()


def _owed_hooks(
    overview: Overview, wanted: Wanted, exclude: list[str], clear: list[str]
) -> tuple[OwedHook, ...]:
    """Return the owed post hooks, one for each Pod. An unreadable record may be of any cluster."""
    names = {each.source_id: overview.name_of(each) for each in overview.briefs()}
    found: dict[str, OwedHook] = {}
    for debt in _without(overview.store, left_behind(overview.store), clear):
        facts = {"cluster": "?", "backup": "?"}
        if owed := debt.record:
            name = owed.cluster_name or names.get(owed.source.id) or owed.source.name
            own = (name, owed.source.id, owed.source.id[:SHORT_ID])
            words = (*own, owed.series[:SHORT_ID], overview.series_of(owed)[:SHORT_ID])
            is_wanted = wanted.cluster_name in ("", *own)
            if not (is_wanted and wanted.labels.items() <= owed.labels.items()) or any(
                fnmatchcase(word, each) for word in words for each in exclude
            ):
                continue
            facts = {"cluster": name, "backup": owed.backup}
            facts |= {"pod": f"{owed.namespace}/{owed.pod}"} if owed.pod else {}
        found.setdefault(debt.id, OwedHook(id=debt.id, since=debt.stored.modified, **facts))
    return tuple(found.values())


def _without(store: Store, debts: list[Debt], ids: list[str]) -> list[Debt]:
    for id in sorted(set(ids) - {each.id for each in debts}):
        raise NotFoundError(f"No post hook {id!r} is owed. `kbackup status` shows their ids.")
    for debt in (each for each in debts if each.id in ids):
        settle(store, debt.stored.key)
    return [each for each in debts if each.id not in ids]
