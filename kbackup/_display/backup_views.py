"""Views of backups and of lists of them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from kbackup._base.text import counted, size_text, some_of
from kbackup._base.times import now, rough_duration, timestamp
from kbackup._display.view import Row, View
from kbackup._model.results import BackupInfo, Gap
from kbackup._model.volumes import Volume

Counts = Mapping[tuple[str, str], int]
"""By namespace and kind."""


def status_of(backup: BackupInfo) -> str:
    if backup.damage:
        return "archived" if backup.archived else "damaged"
    return "complete" if backup.complete else "partial"


def labels_text(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


def add_gaps(view: View, gaps: Sequence[Gap], title: str = "Gaps: could not be read") -> None:
    def row(gap: Gap) -> Row:
        reason = f"{gap.reason} (accepted)" if gap.accepted else gap.reason
        return Row((gap.type_id, gap.namespace or "-", reason))

    worst_first = sorted(gaps, key=lambda gap: gap.accepted)
    unaccepted = sum(not gap.accepted for gap in gaps)
    view.add_table(title, ("type", "namespace", "reason"), worst_first, row, always=unaccepted)


def list_view(backups: Sequence[BackupInfo], limit: int | None) -> View:
    def row(backup: BackupInfo) -> Row:
        traits = ("encrypted", "safety", "rescued", "continuous", "misdated")
        marks = [name for name in traits if getattr(backup, name)]
        marks += [f"volume {backup.volume_data}"] if backup.volume_data else []
        filters = [str(backup.filters)] if backup.filters and not backup.safety else []
        cells = (
            backup.name,
            status_of(backup),
            timestamp(backup.created),
            rough_duration(now() - backup.created),
            f"{backup.object_count:,}",
            size_text(backup.size),
            backup.source.name or "-",
            "; ".join(filter(None, [*filters, *marks, labels_text(backup.labels)])),
        )
        return Row(cells, [backup.damage] if backup.damage else ())

    view = View("" if backups else "No backups", limit=limit)
    columns = ("name", "status", "created", "age", "objects", "size", "cluster", "contents")
    view.add_table("", columns, backups, row, toned_column=1)
    return view


def backup_view(backup: BackupInfo, counts: Counts | None, limit: int | None) -> View:
    source = backup.source
    ranges = (f"{timestamp(start)} to {timestamp(end)}" for start, end in backup.coverage)
    objects = f"{backup.object_count:,} in {size_text(backup.size)}"
    facts = {
        "created": f"{timestamp(backup.created)} ({rough_duration(now() - backup.created)} ago)",
        "covers": some_of(ranges),
        "source": " ".join(filter(None, (source.name, source.server, source.version))),
        "filters": "what a restore changed" if backup.safety else str(backup.filters or ""),
        "objects": f"{objects}, encrypted" if backup.encrypted else objects,
        "volume data": volumes_text(backup),
        "excluded paths": "  ".join(
            dict.fromkeys(p for v in backup.volumes for p in v.excluded_paths)
        ),
        "point-in-time": _moment_text(backup),
        "labels": labels_text(backup.labels),
        "expires": timestamp(backup.expires) if backup.expires else "",
        "store": backup.store,
    }
    view = View(f"Backup {backup.name}", status_of(backup), limit=limit)
    view.facts = [(name, value) for name, value in facts.items() if value]
    view.add_notices([backup.damage] if backup.damage else backup.warnings)
    add_gaps(view, backup.gaps)
    columns = ("namespace", "claim", "method", "size", "added", "consistency")
    view.add_table("Volumes", columns, backup.volumes, _volume_row)
    if counts is not None:
        _add_counts(view, counts)
    return view


def _moment_text(backup: BackupInfo) -> str:
    if backup.point_in_time:
        return "yes"

    def claims(*states: str | None) -> list[str]:
        return [f"{v.namespace}/{v.claim}" for v in backup.volumes if v.consistency in states]

    apart = claims("hooks", "crash")
    reasons = {
        "read at another revision": backup.unpinned,
        "read while in use": claims("none"),
        "saved one after another": apart if len(apart) > 1 else (),
        "not known of": claims(None),
    }
    return "; ".join(["no", *(f"{why}: {some_of(of)}" for why, of in reasons.items() if of)])


def volumes_text(backup: BackupInfo) -> str:
    if not backup.volumes:
        return backup.volume_data or ""
    size, added = (
        sum(getattr(v, name) for v in backup.volumes) for name in ("size", "bytes_added")
    )
    what = f"{backup.volume_data} of {counted(len(backup.volumes), 'claim')}, {size_text(size)}"
    return f"{what} ({size_text(added)} added)" if backup.volume_data == "files" else what


def _volume_row(volume: Volume) -> Row:
    sizes = size_text(volume.size), size_text(volume.bytes_added)
    warnings = () if volume.complete else ("some of its files could not be read",)
    return Row(
        (volume.namespace, volume.claim, volume.method, *sizes, volume.consistency or "?"), warnings
    )


def _add_counts(view: View, counts: Counts) -> None:
    by_namespace: dict[str, Counter[str]] = defaultdict(Counter)
    by_kind: Counter[str] = Counter()
    for (namespace, kind), count in counts.items():
        by_namespace[namespace][kind] += count
        by_kind[kind] += count

    def row(item: tuple[str, Counter[str]]) -> Row:
        namespace, kinds = item
        parts = (f"{count:,} {kind}" for kind, count in kinds.most_common())
        return Row(
            (
                namespace or "(cluster)",
                f"{kinds.total():,}",
                some_of(parts, 6 if view.limit else len(kinds)),
            )
        )

    columns = ("namespace", "objects", "kinds")
    view.add_table("By namespace", columns, sorted(by_namespace.items()), row)
    view.add_table(
        f"By kind ({counted(len(by_kind), 'kind')})",
        ("kind", "objects"),
        by_kind.most_common(),
        lambda item: Row((item[0], f"{item[1]:,}")),
        folded=True,
    )
