"""Removing what a retention policy does not keep."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import Any, Literal, TypedDict, Unpack

from kbackup._archive import layout
from kbackup._archive.commits import all_records
from kbackup._archive.debris import abandoned, attempts_in
from kbackup._archive.deletion import (
    delete_backup,
    delete_keys,
    hidden_versions,
    own_keys,
    refuse_locked,
)
from kbackup._archive.encryption import Keys
from kbackup._archive.files import Files
from kbackup._archive.log_pruning import choose_cut
from kbackup._archive.records import Record
from kbackup._archive.retention import Candidate, Policy, judge
from kbackup._archive.timeline import Timeline
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.view import Row, View
from kbackup._model.base import Frozen, parsed
from kbackup._model.errors import DamagedError, NotFoundError, PartialError, StoreError
from kbackup._model.times import Duration, now, timestamp
from kbackup._model.wording import counted
from kbackup.stores import KeyLockedError, Store, StoreLike, open_store


class RetentionArguments(TypedDict, total=False):
    keep_last: int | None
    keep_hourly: int | None
    keep_daily: int | None
    keep_weekly: int | None
    keep_monthly: int | None
    keep_within: Duration | None


class Pruned(Frozen):
    name: str
    action: Literal["keep", "delete", "locked", "fail"]
    reason: str
    series: str = ""
    created: datetime | None = None
    hidden_versions: int = 0
    """Files that a versioned bucket still keeps, and bills for."""


class Pruning(Displayed, Frozen):
    """What prune did with each backup, and why."""

    items: tuple[Pruned, ...]
    dry_run: bool

    def _summary(self) -> str:
        found = Counter(item.action for item in self.items)
        counts = ", ".join(f"{count:,} {action}" for action, count in sorted(found.items()))
        return (counts or "no backups") + " (dry run)" * self.dry_run

    def _view(self, limit: int | None) -> View:
        def row(item: Pruned) -> Row:
            created = timestamp(item.created) if item.created else "-"
            return Row((item.action, item.name, created, item.series[:8] or "-", item.reason))

        view = View(f"Prune: {self._summary()}", limit=limit)
        changes_first = sorted(self.items, key=lambda item: item.action == "keep")
        view.add_table(
            "",
            ("action", "name", "created", "series", "reason"),
            changes_first,
            row,
            toned_column=0,
        )
        if hidden := sum(item.hidden_versions for item in self.items):
            view.notices.append(
                f"The bucket keeps versions: {counted(hidden, 'deleted file')} remain, hidden, "
                "until a lifecycle rule removes them."
            )
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return attribute_rows(self.items, *Pruned.model_fields)


def prune(
    store: StoreLike | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    dry_run: bool = False,
    allow_partial: bool = False,
    **keep: Unpack[RetentionArguments],
) -> Pruning:
    """Delete, series by series, the backups with these labels that no rule or ttl keeps.

    The newest complete backup of a series always stays. With no rule, only expired backups and
    abandoned attempts go. It needs no key.
    """
    result = Pruning(
        items=tuple(_Pruner(open_store(store), parsed(Policy, keep), dry_run).run(labels or {})),
        dry_run=dry_run,
    )
    failures = [item for item in result.items if item.action == "fail"]
    if failures and not allow_partial:
        raise PartialError(
            f"Prune could not remove {failures[0].name}: {failures[0].reason}", result
        )
    return result


class _Pruner:
    def __init__(self, store: Store, policy: Policy, dry_run: bool) -> None:
        self._store, self._policy, self._dry_run = store, policy, dry_run

    def run(self, labels: Mapping[str, str]) -> Iterator[Pruned]:
        attempts = attempts_in(self._store)
        records, unreadable = all_records(self._store)
        series: dict[str, list[Record]] = defaultdict(list)
        for record in sorted(records, key=lambda record: record.created, reverse=True):
            if not labels.items() <= record.labels.items():
                continue
            if record.contents is None:
                yield self._trim(record)
            elif self._is_whole(record, attempts):
                series[record.series].append(record)
            else:
                yield self._entry(record, "keep", "some of its files are missing; see `verify`")
        for members in series.values():
            yield from self._thin(members)
        for each in unreadable:
            yield Pruned(name=each.name, action="keep", reason=each.reason)
        in_use = {record.prefix for record in records}
        in_use |= {f"{layout.DATA}{each.name}/" for each in unreadable}
        for prefix, keys in abandoned(self._store, attempts, in_use, not self._dry_run).items():
            entry = Pruned(
                name=prefix, action="delete", reason="an attempt that was never committed"
            )
            yield self._carry_out(entry, keys, prefix, partial(delete_keys, self._store, keys))

    def _is_whole(self, record: Record, attempts: Mapping[str, Any]) -> bool:
        """A backup with holes must not be the reason why a sound one is deleted."""
        expected = {(record.prefix + blob.name, blob.size) for blob in record.blobs}
        # It may have been committed since the attempts were listed.
        listings = (
            lambda: attempts.get(record.prefix, ()),
            lambda: self._store.list(record.prefix),
        )
        return any(
            expected <= {(each.key, each.size) for each in listing()} for listing in listings
        )

    def _thin(self, members: list[Record]) -> Iterator[Pruned]:
        candidates = [
            Candidate(r.created, bool(r.contents and r.contents.complete), r.expires)
            for r in members
        ]
        for record, (keep, reason) in zip(
            members, judge(candidates, self._policy, now()), strict=True
        ):
            entry = self._entry(record, "keep" if keep else "delete", reason)
            if keep:
                yield entry
            else:
                keys = [layout.commit_key(record.name), *own_keys(self._store, record.prefix)]
                remove = partial(delete_backup, self._store, record.name, record.attempt)
                yield self._carry_out(entry, keys, record.prefix, remove)

    def _trim(self, record: Record) -> Pruned:
        try:
            cut = choose_cut(Timeline(Files(self._store, record, Keys())), self._policy, now())
        except DamagedError as error:
            return self._entry(record, "keep", str(error))
        if cut is None:
            return self._entry(record, "keep", "it is continuous, and every stretch is needed")
        entry = self._entry(record, "delete", f"only its stretches before {timestamp(cut.before)}")
        return self._carry_out(entry, cut.keys, record.prefix, cut.make)

    def _carry_out(
        self, entry: Pruned, keys: list[str], prefix: str, remove: Callable[[], object]
    ) -> Pruned:
        try:
            if self._dry_run:
                refuse_locked(self._store, entry.name, keys)
                return entry
            remove()
        except NotFoundError:
            pass  # Another prune was quicker.
        except StoreError as error:
            action = "locked" if isinstance(error, KeyLockedError) else "fail"
            return entry.model_copy(update={"action": action, "reason": str(error)})
        hidden = hidden_versions(self._store, prefix) if prefix.endswith("/") else 0
        return entry.model_copy(update={"hidden_versions": hidden})

    @staticmethod
    def _entry(record: Record, action: Literal["keep", "delete"], reason: str) -> Pruned:
        return Pruned(
            name=record.name,
            action=action,
            reason=reason,
            series=record.series,
            created=record.created,
        )
