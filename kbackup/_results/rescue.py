"""A rescue as a result: its moment, what is lost, and how to bring that back."""

from collections import Counter
from datetime import datetime

from kbackup._base.text import counted, size_text, some_of
from kbackup._base.times import now, rough_duration, timestamp
from kbackup._display.object_tables import add_gaps, add_problems, kinds_among
from kbackup._display.view import View
from kbackup._model.results import Problem
from kbackup._results.backup import BackupInfo, condition_of

# The command is at the top, and must not scroll away.
_MOST_ROWS = 20


class RescueInfo(BackupInfo):
    """What a rescue saved, and how that differs from the cluster now."""

    revision: str
    moment: datetime | None = None
    """About when the cluster was at that revision, if that can be told."""
    chosen: str
    """Why that revision was chosen."""
    missing: tuple[Problem, ...] = ()
    """The objects that exist at that revision and not now."""
    changed: tuple[Problem, ...] = ()
    """The objects that have been written since, and have no controller."""
    restore_command: str


def rescue_view(rescue: RescueInfo, limit: int | None) -> View:
    when = ""
    if rescue.moment:
        when = f"{timestamp(rescue.moment)} ({rough_duration(now() - rescue.moment)} ago), "
    kinds = kinds_among(rescue.missing)
    by_kind = Counter(kinds[each.group, each.kind] for each in rescue.missing)
    saved = f"{counted(rescue.object_count, 'object')}, {size_text(rescue.size)}"
    changed = f"{counted(len(rescue.changed), 'object')}; --existing update takes them back too"
    facts = {
        "moment": f"{when}{rescue.chosen} (revision {rescue.revision})",
        "saved": f"{saved}{', encrypted' if rescue.encrypted else ''}, in {rescue.store}",
        "deleted since": some_of((f"{n:,} {kind}" for kind, n in by_kind.most_common()), 8)
        or "nothing",
        "changed since": changed if rescue.changed else "",
        "restore with": rescue.restore_command,
    }
    view = View(f"Rescued {rescue.name}", condition_of(rescue), limit=limit and _MOST_ROWS)
    view.facts = [(name, value) for name, value in facts.items() if value]
    view.add_notices(rescue.warnings)
    add_gaps(view, rescue.gaps)
    add_problems(view, "There, and not now", rescue.missing)
    add_problems(view, "Changed since", rescue.changed)
    return view
