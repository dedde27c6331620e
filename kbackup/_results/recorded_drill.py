"""A drill as its record in the store tells it."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from kbackup._archive.drills import Scope
from kbackup._base.schema import Frozen
from kbackup._base.text import counted
from kbackup._base.times import rough_duration, timestamp
from kbackup._display.view import Row, View

SCOPES = {
    "whole": "of the whole backup",
    "part": "of a part of a backup",
    "old": "of an old backup",
    "untrusted": "of a backup that is not trusted",
}


class RecordedDrill(Frozen):
    """The record of one drill. `Drill` explains the fields that it shares."""

    record: str
    date: datetime
    passed: bool
    live: bool
    scope: Scope
    checked: bool = False
    backup: str = ""
    digest: str = ""
    problems: tuple[str, ...] = ()
    """Why it failed, in phrases that name no object."""
    exercised: tuple[str, ...] = ()
    never_tried: tuple[str, ...] = ()
    not_exercised: int = 0
    """How many objects were left untested in some way, as webhooks are in a sandbox."""
    time_to_recover: float | None = None
    data_age: float | None = None
    signed_by: str | None = None
    trusted: bool | None = None
    """Whether the caller's keys vouch for its signature, or None if they cannot tell."""
    doubt: str = ""
    """Why the record proves nothing, such as a wrong signature. Empty if it can be believed."""

    @property
    def about_scope(self) -> str:
        return SCOPES[self.scope]


def seconds_text(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds:.1f}s" if seconds < 10 else rough_duration(timedelta(seconds=seconds))


def never_tried_text(phrases: Sequence[str], objects: int) -> str:
    return ", ".join(
        [*phrases, *([f"all or part of {counted(objects, 'object')}"] if objects else [])]
    )


def add_drills(
    view: View, drills: Sequence[tuple[tuple[str, ...], RecordedDrill]], *first: str
) -> None:
    """Add a table of drills, each after its own cells for the `first` columns."""

    def row(item: tuple[tuple[str, ...], RecordedDrill]) -> Row:
        own, drill = item
        outcome = "passed" if drill.passed else "failed"
        signer = drill.signed_by or "-"
        cells = (
            "unproven" if drill.doubt and drill.passed else outcome,
            timestamp(drill.date),
            "live" if drill.live else "sandbox",
            drill.scope,
            seconds_text(drill.time_to_recover),
            seconds_text(drill.data_age),
            f"{signer}, unchecked" if drill.signed_by and drill.trusted is None else signer,
        )
        notes = {
            "Failed": ", ".join(drill.problems),
            "Exercised": ", ".join(drill.exercised),
            "Never tried": never_tried_text(drill.never_tried, drill.not_exercised),
        }
        note = " ".join(f"{name}: {text}." for name, text in notes.items() if text)
        doubts = [f"Its record proves nothing: {drill.doubt}."] if drill.doubt else []
        return Row((*own, *cells), doubts, note=note)

    columns = (*first, "result", "date", "kind", "scope", "recovery", "data age", "signed by")
    view.add_table("Drills", columns, drills, row, toned_column=len(first))
