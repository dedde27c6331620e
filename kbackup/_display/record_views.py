"""Views of the records that restores leave."""

from collections.abc import Sequence

from kbackup._base.times import timestamp
from kbackup._display.view import Row, View
from kbackup._kube.identity import kind_name
from kbackup._model.results import VERBS, Action, RestoreInfo


def restores_view(restores: Sequence[RestoreInfo], limit: int | None) -> View:
    def row(each: RestoreInfo) -> Row:
        who = (each.name, each.outcome, timestamp(each.started), each.user, each.cluster.name)
        return Row((*who, _subject(each), _counts(each)))

    view = View("" if restores else "No restore has left a record here.", limit=limit)
    columns = ("name", "outcome", "started", "by", "cluster", "of", "objects")
    view.add_table("", columns, restores, row, toned_column=1)
    return view


def restore_view(restore: RestoreInfo, limit: int | None) -> View:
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
    first = sorted(restore.items, key=lambda item: item.action not in ("fail", "delete", "replace"))
    view.add_table(
        "Objects", ("action", "kind", "namespace", "name", "reason"), first, row, toned_column=0
    )
    return view


def _subject(restore: RestoreInfo) -> str:
    return f"undo of {restore.undoes}" if restore.undoes else restore.backup


def _counts(restore: RestoreInfo) -> str:
    counts = (
        (verb, restore.counts.get(verb)) for verb in VERBS if verb not in ("unchanged", "skip")
    )
    return ", ".join(f"{count:,} {verb}" for verb, count in counts if count) or "-"
