"""Choosing among a store's backups by cluster, series and label, while reading few records."""

import contextlib
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple, Protocol

from kbackup._archive.clock import is_ahead, store_time
from kbackup._archive.commits import (
    FAILURES_IN_AN_OUTAGE,
    Commit,
    UnreadableCommit,
    commit_keys,
    read_commits,
)
from kbackup._archive.envelope import digest
from kbackup._archive.hints import SHORT_ID, Brief, is_start_of_id, read_hints, write_hints
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.owners import Owners, Retirement, cluster_id, read_retirements
from kbackup._archive.records import Record
from kbackup._archive.series import Lineage
from kbackup._archive.signatures import is_known_as_signed, judge_backup
from kbackup._base.errors import StoreError, suggestion
from kbackup._base.text import some_of
from kbackup._base.threads import in_background
from kbackup._base.times import now
from kbackup.stores import Store
from kbackup.stores._view import PastStore

# The hints are written again once this many records are not in them.
_MOST_UNHINTED = 6


@dataclass(frozen=True)
class Wanted:
    """The criteria that select backups. An empty field matches all."""

    cluster_name: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        """Describe the cluster and labels, for use in an error message."""
        labels = ",".join(f"{key}={value}" for key, value in self.labels.items())
        of = f" of the cluster {self.cluster_name!r}" if self.cluster_name else ""
        return f"{of} labelled {labels}" if labels else of


class _InSeries(Protocol):
    @property
    def series(self) -> str: ...

    @property
    def named_series(self) -> str | None: ...

    @property
    def cluster_name(self) -> str | None: ...


class Untrusted(NamedTuple):
    """A backup whose signature is missing or wrong, and why."""

    record: Record
    brief: Brief
    problem: str


class _KnownNames(NamedTuple):
    """The name that each cluster id has, and the named form of each series, where that is clear."""

    clusters: dict[str, str | None]
    series: dict[str, str | None]

    @classmethod
    def of(cls, named: list[Brief]) -> "_KnownNames":
        return cls(
            _if_unique({(each.source_id, each.cluster_name) for each in named}),
            _if_unique({(each.series, each.named_series) for each in named if each.named_series}),
        )


class Overview:
    """The backups that a store lists, each known by a hint or by its record.

    A backup without a cluster name goes under the name that its cluster has in other backups.
    `writer` is a cluster that may have no backup yet, and `retiring` is what is not stored yet.

    With a `keyring` whose keys sign this store, a backup that is not trusted is only in
    `untrusted`. Hints are not signed and could hide a backup, so all records are then read. With
    `by_hints`, the caller accepts that risk, and knows that the store must be signed.
    """

    def __init__(
        self,
        store: Store,
        writer: Lineage | None = None,
        retiring: Sequence[Retirement] = (),
        *,
        keyring: Keyring | None = None,
        by_hints: bool = False,
    ) -> None:
        self.store, self._writer, self._retiring = store, writer, retiring
        self._keyring = keyring if keyring and keyring.trusted_keys.has_keys else None
        self._by_hints = by_hints
        self._uses_hints = by_hints or not self._keyring
        hinting = in_background(lambda: read_hints(store) if self._uses_hints else ([], []))
        self._keys = keys = commit_keys(store)
        hints, self._hint_files = hinting()
        self._briefs = {each.name: each for each in hints if each.describes(keys.get(each.name))}
        self._outdated = len(hints) - len(self._briefs)
        self._hinted = len(self._briefs)
        self._commits: dict[str, Commit] = {}
        self.unreadable: list[UnreadableCommit] = []
        self.untrusted: list[Untrusted] = []
        self._read([name for name in keys if name not in self._briefs])
        self._learn_names()

    @property
    def names(self) -> Iterable[str]:
        return self._keys

    @property
    def checking(self) -> Keyring | None:
        """The keyring, if signatures are being checked with it."""
        keyring = self._keyring
        return (
            keyring
            if keyring and (self._by_hints or is_known_as_signed(self.store, keyring))
            else None
        )

    def why_unchecked(self, briefs: Iterable[Brief]) -> str:
        """Say that the caller gave a key, and yet none of these signed backups can be checked."""
        signed = [each.name for each in briefs if each.signed_since]
        if self.checking or not (self._keyring and signed):
            return ""
        return (
            f"Your key or passphrase has signed nothing in this store, so it cannot check "
            f"{some_of(signed, 3)}. Give the right one or a --trust file, or pass --allow-unsigned."
        )

    def untrusted_among(self, wanted: Wanted) -> list["Untrusted"]:
        """Return the backups that are not trusted, and claim to be wanted ones, newest first."""
        found = (
            each
            for each in self.untrusted
            if wanted.labels.items() <= each.brief.labels.items()
            and (not wanted.cluster_name or self.is_of(each.brief, wanted.cluster_name))
        )
        return sorted(found, key=lambda each: each.brief.stored, reverse=True)

    @cached_property
    def present(self) -> datetime:
        if isinstance(self.store, PastStore):
            return min(self.store.as_of, now())
        # Only the store can tell whether this machine's clock is behind, or a writer's was ahead.
        newest = max((key.modified for key in self._keys.values()), default=now())
        return store_time(self.store) if is_ahead(newest, now()) else now()

    def briefs(self, wanted: Wanted = Wanted()) -> list[Brief]:
        """Return the wanted backups, newest first."""
        found: Iterable[Brief] = self._briefs.values()
        if wanted.labels:
            found = (each for each in found if wanted.labels.items() <= each.labels.items())
        if name := wanted.cluster_name:
            found = (each for each in found if self.is_of(each, name))
        return sorted(found, key=self.date_of, reverse=True)

    def commits(self, choose: Callable[[], Iterable[Brief]]) -> list[Commit]:
        """Read the chosen records. If one is not as hinted, the choice is made again."""
        while True:
            names = list(dict.fromkeys(each.name for each in choose()))
            if self._read([name for name in names if name not in self._commits]):
                return [self._commits[name] for name in names]
            self._learn_names()

    def still_listed(self, briefs: Iterable[Brief]) -> list[Brief]:
        """Return these backups, without those that turned out to be deleted or unreadable."""
        return [self._briefs[each.name] for each in briefs if each.name in self._briefs]

    def forget_records(self) -> None:
        self._commits.clear()

    def is_misdated(self, brief: Brief) -> bool:
        if brief.created <= brief.stored <= self.present:
            return False
        return is_ahead(brief.created, min(brief.stored, self.present))

    def date_of(self, brief: Brief) -> datetime:
        return min(brief.stored, self.present) if self.is_misdated(brief) else brief.created

    def series_of(self, backup: _InSeries) -> str:
        series = self._claimed_series(backup)
        if series not in self._disputed_series:
            return series
        # A writer key cannot choose its cluster's name, but it can choose a series.
        name = self.name_of(backup) if isinstance(backup, Brief) else backup.cluster_name
        return digest(f"{series}/{name}".encode())[:16] if name else series

    def _claimed_series(self, backup: _InSeries) -> str:
        known = self._names_for(backup).series
        return backup.named_series or known.get(backup.series) or backup.series

    def _names_for(self, backup: _InSeries) -> "_KnownNames":
        """Return the names that a backup without one may take.

        A writer key can copy any cluster's id, so it lends no name to what another key has signed.
        """
        is_signed = isinstance(backup, Brief) and backup.signed_since and not backup.safety
        return self._vouched_names if is_signed else self._names

    def by_series(self, briefs: Iterable[Brief]) -> dict[str, list[Brief]]:
        found = defaultdict(list)
        for each in briefs:
            found[self.series_of(each)].append(each)
        return found

    def name_of(self, brief: Brief) -> str | None:
        if brief.cluster_name:
            return brief.cluster_name
        name = self._names_for(brief).clusters.get(brief.source_id)
        # One wrongly named backup must not give that name to all of its cluster's backups.
        return None if name in self._shared_names else name

    def in_series(self, *series: str) -> list[Brief]:
        """Return the backups of these series, newest first."""
        found = (each for each in self._briefs.values() if self.series_of(each) in series)
        return sorted(found, key=self.date_of, reverse=True)

    def written_as(self, brief: Brief) -> str | None:
        """Return the cluster name that `backup` or `watch` used, even if a context gave it."""
        if brief.safety or brief.imported:
            return None
        return brief.cluster_name or self._context_names.get(brief.source_id)

    def written_under(self, name: str) -> list[Brief]:
        """Return the backups that were taken of a cluster with this name, newest first."""
        found = (b for b in self._briefs.values() if self.written_as(b) == name)
        return sorted(found, key=self.date_of, reverse=True)

    def owner_of(self, brief: Brief) -> str:
        """Return the id of a backup's cluster, or of its successor if that cluster is retired."""
        if brief.imported:  # Only its series tells where it is from.
            return ""
        if (name := self._goes_by(brief.cluster_name, brief.source_id)) in self._with_several_ids:
            return self._owners.owner(name, brief.cluster_id, self.date_of(brief))
        return brief.cluster_id

    def id_of(self, writer: Lineage) -> str:
        """Return the id that `owner_of` will give for the next backup of this cluster."""
        name = self._goes_by(writer.cluster_name, writer.source.id)
        return self._owners.writer(name, cluster_id(writer.source))

    def is_retired(self, brief: Brief) -> bool:
        name = self._goes_by(brief.cluster_name, brief.source_id)
        return self.owner_of(brief) not in ("", self._owners.writer(name, brief.cluster_id))

    def by_owner(self, briefs: Iterable[Brief]) -> dict[str, list[Brief]]:
        found = defaultdict(list)
        for each in briefs:
            found[self.owner_of(each)].append(each)
        return found

    def about_shared_name(self, name: str | None, newest_first: Iterable[Brief]) -> str:
        """Return a warning if these backups have the name but come from several clusters."""
        if name not in self._shared_names:
            return ""
        owners = self.by_owner(b for b in newest_first if self.written_as(b) == name)
        if len(owners) < 2:
            return ""
        listed = some_of((described_by_id(id, own[0]) for id, own in owners.items()), 10)
        return f"{len(owners)} clusters have backups under the name {name!r}: {listed}."

    def cluster_of(self, brief: Brief) -> str:
        """Return the value of --cluster-name that selects only this backup's cluster."""
        return self.name_of(brief) or brief.source_id[:SHORT_ID]

    def described(self, brief: Brief) -> str:
        return self.name_of(brief) or f"{brief.source_name} (id {self.cluster_of(brief)})"

    def is_of(self, brief: Brief, name: str) -> bool:
        """Return whether the name matches the backup's cluster name or the start of its id.

        A cluster without a name is matched by its context.
        """
        if (self.name_of(brief) or brief.source_name) == name or brief.has_id(name):
            return True
        # A tenant's backup has another id than its administrator's.
        goes_by = self._goes_by(brief.cluster_name, brief.source_id)
        has_others = goes_by in self._with_several_ids
        return has_others and is_start_of_id(name, self._owners.writer(goes_by, brief.cluster_id))

    def other_clusters(self, wanted: Wanted) -> str:
        """List the store's clusters if the wanted name matches none.

        The text starts with a space.
        """
        briefs = self.briefs()
        if not wanted.cluster_name or not briefs or self.briefs(Wanted(wanted.cluster_name)):
            return ""
        known = sorted({self.described(each) for each in briefs})
        return f" It has backups of: {some_of(known, 20)}.{suggestion(wanted.cluster_name, known)}"

    def save_hints(self) -> None:
        """Write the hints again, if enough has changed."""
        newest = max((key.modified for key in self._keys.values()), default=now())
        # A name could still be used again within the same tick of the store's clock as the newest.
        known = (*self._briefs.values(), *(each.brief for each in self.untrusted))
        settled = [each for each in known if each.stored < newest]
        is_due = len(settled) - self._hinted >= _MOST_UNHINTED or self._outdated > self._hinted
        if is_due and self._uses_hints:
            write_hints(self.store, settled, self._hint_files)

    def _read(self, names: list[str]) -> bool:
        """Read these records, and return whether all were as hinted."""
        hinted = {name: self._briefs.pop(name, None) for name in names}
        for each in read_commits(self.store, [(n, self._keys[n].modified) for n in names]):
            if isinstance(each, UnreadableCommit):
                self.unreadable.append(each)
            else:
                name = each.record.name
                self._commits[name] = each
                self._briefs[name] = Brief.of(each, self._keys[name].size)
        self._set_untrusted_apart([name for name in names if name in self._briefs])
        failed = [each for each in self.unreadable if each.read_failed]
        if failed and len(failed) >= min(len(self._keys), FAILURES_IN_AN_OUTAGE):
            raise failed[0].error
        return all(self._briefs.get(name) == brief for name, brief in hinted.items())

    def _set_untrusted_apart(self, names: list[str]) -> None:
        if self._keyring is None:
            return
        # All are judged first, since one signature shows that the store must be signed.
        verdicts = [judge_backup(self.store, self._keyring, self._commits[n].record) for n in names]
        for name, verdict in zip(names, verdicts, strict=True):
            if verdict.problem and self.checking:
                record, brief = self._commits.pop(name).record, self._briefs.pop(name)
                self.untrusted.append(Untrusted(record, brief, verdict.problem))

    def _learn_names(self) -> None:
        named = [each for each in self._briefs.values() if each.cluster_name]
        self._names = _KnownNames.of(named)
        self._vouched_names = _KnownNames.of([each for each in named if not each.by_writer_key])
        self._cluster_names = self._names.clusters
        signed = (each for each in self._briefs.values() if each.signed_since and not each.safety)
        claims = {
            (
                self._claimed_series(e),
                e.cluster_name or self._names_for(e).clusters.get(e.source_id) or "",
            )
            for e in (*named, *signed)
        }
        self._disputed_series = {s for s, name in _if_unique(set(claims)).items() if name is None}
        given = {each.cluster_name for each in (*named, self._writer) if each}
        # A cluster that goes by its context shares that name with one that is given it.
        self._context_names = {
            each.source_id: each.source_name
            for each in self._briefs.values()
            if each.source_name in given and each.source_id not in self._cluster_names
        }
        self._learn_owners()

    def _learn_owners(self) -> None:
        """Work out which cluster owns each backup.

        Retirements are read only if a name has several ids.
        """
        one_of_each = {
            (e.cluster_name, e.source_id, e.source_fingerprint, e.source_root_ca): e
            for e in self._briefs.values()
            if not e.imported
        }
        writers = [(each.cluster_name, each.source) for each in one_of_each.values()]
        writers += [(self._writer.cluster_name, self._writer.source)] if self._writer else []
        sources = defaultdict(list)
        for name, source in writers:
            sources[self._goes_by(name, source.id)].append(source)
        several = {name: own for name, own in sources.items() if len(set(map(cluster_id, own))) > 1}
        self._with_several_ids = several.keys()
        self._owners = Owners(several, self._retirements if several else ())
        named = (
            (e for e in self._briefs.values() if self.written_as(e) in several) if several else ()
        )
        owners = _if_unique({(str(self.written_as(each)), self.owner_of(each)) for each in named})
        self._shared_names = {name for name, owner in owners.items() if owner is None}

    @cached_property
    def _retirements(self) -> list[Retirement]:
        return [*dict(read_retirements(self.store, self.checking)).values(), *self._retiring]

    def _goes_by(self, cluster_name: str | None, source_id: str) -> str:
        known = self._cluster_names.get(source_id) or self._context_names.get(source_id)
        return cluster_name or known or source_id


def described_by_id(id: str, newest: Brief) -> str:
    return f"id {id[:SHORT_ID]} ({newest.source_server}, last in {newest.name})"


def how_to_settle(name: str | None) -> str:
    """Return advice on what to do when several clusters share one name."""
    return (
        "If one has the name by mistake, delete its backups. If the cluster was rebuilt, run "
        f"`kbackup prune --cluster-name {shlex.quote(str(name))} --retire OLD_ID`."
    )


def why_ambiguous(what: str, name: str | None, shared: str) -> str:
    """Return why `what` cannot be restored, given what `about_shared_name` says."""
    return shared and (
        f"{what!r} is ambiguous. {shared} Give the id of the one that you mean as --cluster-name. "
        f"{how_to_settle(name)}"
    )


def _if_unique(pairs: set[tuple[str, str | None]]) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for key, value in pairs:
        found[key] = None if key in found else value
    return found


def refresh_hints(store: Store) -> None:
    with contextlib.suppress(StoreError):
        Overview(store).save_hints()
