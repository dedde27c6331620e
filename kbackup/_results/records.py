"""The records that restores leave, as results."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from kbackup._base.schema import Frozen
from kbackup._base.text import some_of
from kbackup._base.times import timestamp
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.object_tables import add_gaps
from kbackup._display.view import Row, View
from kbackup._kube.identity import kind_name
from kbackup._model.containers import NamedList, refuse_truth
from kbackup._model.results import VERBS, Action, Gap, Source


class Restore(Displayed, Frozen):
    """The record of one restore: who, when, where, and the outcome."""

    name: str
    user: str
    """The login and host name of whoever ran it."""
    started: datetime
    ended: datetime | None = None
    cluster: Source
    backup: str
    undoes: str | None = None
    """For an undo, the restore that it takes back."""
    outcome: Literal["complete", "partial", "interrupted", "unfinished"]
    """`unfinished` is still running, or was killed."""
    counts: dict[str, int] = Field(default_factory=dict)
    safety_backup: str | None = None
    encrypted: bool = False
    items: tuple[Action, ...] = ()
    """The objects that it wrote, failed to write or, if unfinished, planned to write.

    They are filled in only when the restore is asked for by name.
    """
    gaps: tuple[Gap, ...] = ()
    """The gaps of its report. The gaps and the warnings are filled in only with the items."""
    warnings: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[Action]:  # type: ignore[override]
        return iter(self._loaded_items())

    def __len__(self) -> int:
        return len(self._loaded_items())

    def __bool__(self) -> bool:
        refuse_truth(self, "`.outcome`")

    def _loaded_items(self) -> tuple[Action, ...]:
        if not (self.items or "items" in self.model_fields_set):
            raise TypeError(
                f"A listed Restore has no items. Ask for kbackup.restores(store, {self.name!r})."
            )
        return self.items

    def _summary(self) -> str:
        return f"{self.name!r}: {self.backup} into {self.cluster.name}, {self.outcome}"

    def _view(self, limit: int | None) -> View:
        return _record_view(self, limit)

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return attribute_rows(self.items, "group", "kind", "namespace", "name", "action", "reason")


class Restores(NamedList[Restore], Displayed):
    """A list of restores, newest first."""

    def _summary(self) -> str:
        return f"[{some_of(each.name for each in self)}]"

    def _view(self, limit: int | None) -> View:
        return _list_view(self, limit)

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return attribute_rows(
            self, "name", "user", "started", "ended", "backup", "undoes", "outcome"
        )


def _list_view(restores: Sequence[Restore], limit: int | None) -> View:
    def row(each: Restore) -> Row:
        who = (each.name, each.outcome, timestamp(each.started), each.user, each.cluster.name)
        return Row((*who, _subject(each), _counts(each)))

    view = View("" if restores else "No restore has left a record here.", limit=limit)
    columns = ("name", "outcome", "started", "by", "cluster", "of", "objects")
    view.add_table("", columns, restores, row, toned_column=1)
    return view


def _record_view(restore: Restore, limit: int | None) -> View:
    def row(item: Action) -> Row:
        kind = kind_name(item.group, item.kind)
        return Row((item.action, kind, item.namespace or "-", item.name, item.reason))

    view = View(restore.name, restore.outcome, limit=limit)
    view.facts = [
        ("of", _subject(restore)),
        ("by", restore.user),
        ("cluster", f"{restore.cluster.name} ({restore.cluster.server})"),
        ("started", timestamp(restore.started)),
        (
            "ended",
            timestamp(restore.ended) if restore.ended else "never: it is running, or was killed",
        ),
        ("objects", _counts(restore)),
        ("safety backup", restore.safety_backup or "none"),
    ]
    view.add_notices(restore.warnings)
    add_gaps(view, restore.gaps, "Gaps: not in the backup")
    first = sorted(restore.items, key=lambda item: item.action not in ("fail", "delete", "replace"))
    view.add_table(
        "Objects", ("action", "kind", "namespace", "name", "reason"), first, row, toned_column=0
    )
    return view


def _subject(restore: Restore) -> str:
    return f"undo of {restore.undoes}" if restore.undoes else restore.backup


def _counts(restore: Restore) -> str:
    counts = (
        (verb, restore.counts.get(verb)) for verb in VERBS if verb not in ("unchanged", "skip")
    )
    return ", ".join(f"{count:,} {verb}" for verb, count in counts if count) or "-"
