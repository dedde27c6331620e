"""Choosing the backup that `latest` stands for."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from kbackup._archive.hints import Brief
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.log.reader import EARLIEST, LATEST, Timeline
from kbackup._archive.overview import Overview, Untrusted, Wanted, why_ambiguous
from kbackup._archive.reader import BackupReader
from kbackup._archive.series import Earlier
from kbackup._archive.signatures import how_to_accept
from kbackup._archive.versions import Hidden
from kbackup._backups.hidden import hidden_among
from kbackup._backups.listing import ListedBackup, describe_backups, unreadable_in
from kbackup._backups.named import about_earlier_log
from kbackup._backups.shrinkage.series import (
    Summary,
    earlier_backups,
    loss_warnings,
    new_losses,
    predecessors,
)
from kbackup._base.errors import Error, NotFoundError, SignatureError, StoreError
from kbackup._base.text import some_of
from kbackup._base.threads import in_background
from kbackup._base.times import timestamp
from kbackup._results.backup import BackupInfo, condition_of
from kbackup.stores import Store

_MOST_LOSS_WARNINGS = 3


@dataclass(frozen=True)
class Latest:
    """The newest complete backup that is no safety backup, and was not rescued."""

    reader: BackupReader
    warnings: tuple[str, ...]
    ambiguity: str
    """Why restoring it needs an explicit choice, if the store holds several series or clusters."""
    earlier: tuple[Earlier, ...]
    """The backups that tell whether it has shrunk, newest first."""


def newest_of(overview: Overview, members: list[Brief]) -> Iterator[Brief]:
    """Yield a series' candidates: every log, the newest backup and the newest complete one.

    Every log counts, because its date is not in its record.
    """
    yield from (each for each in members if each.continuous)
    periodic = [each for each in members if not each.continuous]
    yield from predecessors(periodic)
    yield from predecessors(each for each in periodic if not overview.is_misdated(each))


def find_latest(
    store: Store, wanted: Wanted, keyring: Keyring, at: datetime | None = None
) -> Latest:
    """Choose among the trusted backups. `allow_unsigned` counts only if there is none of those.

    With `at`, only the backups count that were taken by then, and the logs that cover that moment.
    """
    until = at or LATEST
    _ = keyring.trusted_keys  # Its files are read once, before two threads need them.
    looking = in_background(lambda: hidden_among(store, wanted, keyring))
    overview = Overview(store, keyring=keyring)
    if keyring.allow_unsigned and all(each.safety for each in overview.briefs(wanted)):
        overview = Overview(store)
    briefs: list[Brief] = []

    def choose() -> Iterator[Brief]:
        ordinary = (each for each in overview.briefs(wanted) if not each.safety)
        briefs[:] = (b for b in ordinary if b.continuous or overview.date_of(b) <= until)
        for members in overview.by_series(briefs).values():
            for own in overview.by_owner(members).values():
                yield from newest_of(overview, own)

    listed = describe_backups(overview, overview.commits(choose), keyring)
    listed, uncovering = _covering(listed, at) if at else (listed, {})
    briefs = [each for each in briefs if each.name not in uncovering]
    unreadable = [each for each in unreadable_in(overview) if each.info.created <= until]
    # A log's date and status are not in its record.
    known = {info.name: info for info, _ in (*listed, *unreadable)}
    complete = [(info, reader) for info, reader in listed if reader and info.complete]
    if not complete:
        error = _none_complete(overview, wanted, _statuses(overview, briefs, known), at)
        raise type(error)(f"{error} {_hidden_after(looking(), EARLIEST, until)}".strip())
    by_name = {each.name: each for each in briefs}
    newest, reader = min(
        complete, key=lambda pair: (pair[0].misdated, overview.is_retired(by_name[pair[0].name]))
    )
    for each in overview.unreadable:
        if each.read_failed and each.stored > newest.created:
            raise StoreError(f"{each.name!r} may be the latest backup. {each.error}")
    own = by_name[newest.name]
    series = overview.by_series(briefs)[overview.series_of(own)]
    warnings = [
        *_passed_over(overview, newest, briefs, known),
        *_untrusted_after(overview, wanted, newest, until),
        *_other_clusters(overview, own, [by_name[info.name] for info, _ in listed]),
    ]
    if at and (begun := [name for name, start in uncovering.items() if start <= at]):
        warnings.append(
            f"Taking {newest.name}, and passing over continuous backups that do not cover "
            f"{timestamp(at)}: {some_of(begun)}."
        )
    # Labels do not tell which of the clusters is meant.
    name, unlabelled = overview.written_as(own), overview.briefs(Wanted(wanted.cluster_name))
    if shared := overview.about_shared_name(name, unlabelled):
        warnings.append(f"'latest' is {own.name}. {shared}")
    if newest.continuous:
        warnings += about_earlier_log(reader, [r for _, r in listed if r])
    else:
        warnings += losses_since(overview, reader, series)
    if hidden := _hidden_after(looking(), newest.created, until):
        hidden = f"'latest' is {own.name}, but may not be the last. {hidden}"
        warnings.append(hidden)
    ambiguity = hidden or why_ambiguous("latest", name, shared)
    ambiguity = ambiguity or _ambiguity(overview, listed, by_name) or _unchecked(reader, briefs)
    earlier = earlier_backups(overview, own, newest.created, reader.record.losses or ())
    return Latest(reader, tuple(warnings), ambiguity, earlier)


def _covering(
    listed: list[ListedBackup], at: datetime
) -> tuple[list[ListedBackup], dict[str, datetime]]:
    """Set apart the logs that lack the moment, each with its start.

    If nothing else is complete they stay, because reading one tells which moments it has.
    """
    lacking = {
        info.name: reader.record.created
        for info, reader in listed
        if reader and info.continuous and not Timeline(reader).covers(at)
    }
    rest = [each for each in listed if each.info.name not in lacking]
    return (rest, lacking) if any(each.info.complete for each in rest) else (listed, {})


def _none_complete(
    overview: Overview, wanted: Wanted, others: list[str], at: datetime | None
) -> Error:
    later = [b for b in overview.briefs(wanted) if at and not b.safety and b.created > at]
    when = f" at or before {timestamp(at)}" if at else ""
    more = f" There are: {some_of(others)}." if others else overview.other_clusters(wanted)
    if later:
        more += f" The first after that is {later[-1].name}, of {timestamp(later[-1].created)}."
    if rescued := [each.name for each in overview.briefs(wanted) if each.rescued]:
        more += f" A rescued backup is never the latest; name it: {some_of(rescued)}."
    if untrusted := overview.untrusted_among(wanted):
        return SignatureError(
            f"No complete backup{wanted} in {overview.store.url}{when} is trusted.{more} These "
            f"are not: {_with_problems(untrusted)}. {how_to_accept(untrusted[0].record.signature)}"
        )
    return NotFoundError(f"No complete backup{wanted} in {overview.store.url}{when}.{more}")


def _hidden_after(hidden: list[Hidden], moment: datetime, until: datetime) -> str:
    """Tell of the newest backup that someone has taken away, as kbackup never does."""
    for each in hidden:
        record = each.record
        if (
            not record.safety
            and record.created <= until
            and (record.created > moment or not record.contents)
        ):
            return (
                f"The locked backup {each.name!r} was tampered with: {each.what}. Name a backup, "
                f"or read that one with --store {shlex.quote(each.url)}"
            )
    return ""


def _with_problems(untrusted: Iterable[Untrusted]) -> str:
    return some_of(f"{each.record.name} ({each.problem})" for each in untrusted)


def _untrusted_after(
    overview: Overview, wanted: Wanted, newest: BackupInfo, until: datetime
) -> Iterator[str]:
    untrusted = overview.untrusted_among(wanted)
    others = (each for each in untrusted if not each.brief.safety and each.brief.created <= until)
    if newer := _with_problems(each for each in others if each.brief.stored > newest.created):
        yield f"Taking {newest.name}, and passing over newer backups that are not trusted: {newer}."


def _unchecked(reader: BackupReader, briefs: list[Brief]) -> str:
    """Object to a plain `latest` among signed backups, since no missing key would stop it."""
    record = reader.record
    if record.recipients or reader.keyring.allow_unsigned or not reader.verdict.problem:
        return ""
    if not any(each.signed_since for each in briefs):
        return ""
    return (
        f"'latest' is {record.name}, which anyone could have put there: the store has signed "
        "backups, and you gave no key that checks them. Give --identity, --trust or the "
        "passphrase, or name the backup."
    )


def _statuses(
    overview: Overview, briefs: Iterable[Brief], known: dict[str, BackupInfo]
) -> list[str]:
    """Name these backups and the known ones, each with what is wrong with it, newest first."""
    found = {
        each.name: (overview.date_of(each), "misdated" if overview.is_misdated(each) else "partial")
        for each in briefs
    }
    for name, info in known.items():
        found[name] = info.created, "misdated" if info.misdated else condition_of(info)
    newest_first = sorted(found.items(), key=lambda item: item[1], reverse=True)
    return [f"{name} ({status})" for name, (_, status) in newest_first]


def _passed_over(
    overview: Overview, newest: BackupInfo, briefs: list[Brief], known: dict[str, BackupInfo]
) -> list[str]:
    if newest.misdated:
        return [newest.warnings[-1]]
    newer = (b for b in briefs if b.name not in known and overview.date_of(b) > newest.created)
    known = {name: info for name, info in known.items() if info.created > newest.created}
    if passed := _statuses(overview, newer, known):
        return [f"Taking {newest.name}, and passing over newer: {some_of(passed)}."]
    return []


def _other_clusters(overview: Overview, own: Brief, candidates: list[Brief]) -> Iterator[str]:
    cluster = overview.described(own)
    if others := sorted({overview.described(each) for each in candidates} - {cluster}):
        yield (
            f"'latest' is {own.name}, of the cluster {cluster}. The store also has backups of "
            f"{some_of(others, 12)}; choose with --cluster-name."
        )


def losses_since(overview: Overview, reader: BackupReader, series: list[Brief]) -> list[str]:
    """Warn of each earlier backup in the store that has many objects that this one lacks."""
    earlier = {
        each.name: each
        for each in series
        if each.created < reader.record.created
        and not (each.continuous or overview.is_misdated(each))
    }
    if not earlier:
        return []
    summary = Summary.of(reader).with_counts()
    if summary.losses is None:
        commits = overview.commits(
            lambda: predecessors(each for each in overview.briefs() if each.name in earlier)
        )
        readers = (BackupReader(overview.store, c.record, reader.keyring) for c in commits)
        losses = new_losses(summary, [Summary.of(each).with_counts() for each in readers])
    else:
        dates = {each.created for each in earlier.values()} if summary.losses else set()
        losses = [loss for loss in summary.losses if loss.created in dates]
    return loss_warnings(summary, losses)[:_MOST_LOSS_WARNINGS]


def _ambiguity(overview: Overview, listed: list[ListedBackup], briefs: dict[str, Brief]) -> str:
    by_series: dict[tuple[str, str], BackupInfo] = {}
    for info, reader in sorted(listed, key=lambda each: not each.info.complete):
        if reader:
            brief = briefs[info.name]
            by_series.setdefault((overview.series_of(brief), overview.owner_of(brief)), info)
    if len(by_series) == 1:
        return ""
    named = (_described(each, overview.described(briefs[each.name])) for each in by_series.values())
    return (
        f"'latest' is ambiguous, because the store holds {len(by_series)} series: "
        f"{some_of(named, 20)}. Name one of these backups, or narrow them with --cluster-name "
        "or --label."
    )


def _described(backup: BackupInfo, cluster: str) -> str:
    data = f", with volume {backup.volume_data}" if backup.volume_data else ""
    return f"{backup.name} ({cluster}, {backup.filters or 'encrypted'}{data})"
