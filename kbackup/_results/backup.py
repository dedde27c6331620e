"""A backup as a result, and a list of them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from pydantic import ConfigDict, Field

from kbackup._base.schema import Frozen
from kbackup._base.text import counted, size_text, some_of
from kbackup._base.times import now, rough_duration, timestamp
from kbackup._display.displayed import Displayed
from kbackup._display.object_tables import add_gaps
from kbackup._display.view import Row, View
from kbackup._kube.identity import kind_names
from kbackup._model.dumps import Dump
from kbackup._model.filters import Filters
from kbackup._model.results import FORBIDDEN, Gap, Source
from kbackup._model.volumes import Method, Volume


class BackupInfo(Displayed, Frozen):
    """What is known of a stored backup."""

    model_config = ConfigDict(serialize_by_alias=True)

    name: str
    store: str
    created: datetime
    object_count: int = Field(serialization_alias="objects")
    size: int
    complete: bool
    point_in_time: bool
    gaps: tuple[Gap, ...] = ()
    unpinned: tuple[str, ...] = ()
    """Types that were read at another moment than the rest."""
    volume_data: Method | None = None
    """How the data of its claims is saved, if any is."""
    volumes: tuple[Volume, ...] = ()
    """The claims whose data is saved. Empty while an encrypted backup has not been unlocked."""
    dump_count: int = 0
    dumps: tuple[Dump, ...] = ()
    """The dumps of its databases. Empty while an encrypted backup has not been unlocked."""
    source: Source
    cluster_name: str | None = None
    """What its writer called the cluster, if anything."""
    filters: Filters | None = None
    """The backup's filters, or None while an encrypted backup has not been unlocked."""
    series: str
    labels: dict[str, str] = Field(default_factory=dict)
    expires: datetime | None = None
    duration: float = 0
    encrypted: bool = False
    opens_with: tuple[str, ...] = ()
    """The public keys whose identities decrypt it, and "passphrase" if one does."""
    signed_by: str | None = None
    """The cluster of its writer key, "(identity)" or "(passphrase)". Only `trusted` proves it."""
    trusted: bool | None = None
    """Whether the caller's keys vouch for its signature, or None if they cannot tell."""
    safety: bool = False
    rescued: bool = False
    """True if it was read from the API server's past. It is never `latest`, and prune keeps it."""
    continuous: bool = False
    coverage: tuple[tuple[datetime, datetime], ...] = ()
    """For a continuous backup, the spans of time that it can restore."""
    warnings: tuple[str, ...] = ()
    damage: str | None = None
    """Why the backup cannot be read, if it cannot."""
    archived: bool = False
    """True if its record must be retrieved from an archive before it is read. `damage` names it."""
    misdated: bool = False
    """True if its record's date is ahead of the store's clock.

    `created` is then the store's time.
    """

    def __bool__(self) -> bool:
        return True

    def _summary(self) -> str:
        objects = counted(self.object_count, "object")
        return f"{self.name!r}: {objects}, {condition_of(self)}, {timestamp(self.created)}"


def condition_of(backup: BackupInfo) -> str:
    """Say in one word whether a backup is complete, partial, untrusted, damaged or archived."""
    if backup.damage:
        return "archived" if backup.archived else "damaged"
    if backup.trusted is False:
        return "untrusted"
    return "complete" if backup.complete else "partial"


def signer_text(backup: BackupInfo) -> str:
    if backup.signed_by is None:
        return ""
    doubt = {True: "", None: ", unchecked", False: ", NOT TRUSTED"}[backup.trusted]
    return backup.signed_by + doubt


Counts = Mapping[tuple[str, str, str], int]
"""Object counts by namespace, group and kind."""


def labels_text(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


def list_view(backups: Sequence[BackupInfo], limit: int | None) -> View:
    def row(backup: BackupInfo) -> Row:
        keys = ", ".join(k if k == "passphrase" else f"{k[:12]}..." for k in backup.opens_with)
        marks = [f"encrypted to {keys}"] if keys else []
        traits = ("safety", "rescued", "continuous", "misdated")
        marks += [name for name in traits if getattr(backup, name)]
        marks += [f"volume {backup.volume_data}"] if backup.volume_data else []
        marks += [counted(backup.dump_count, "dump")] if backup.dump_count else []
        filters = [str(backup.filters)] if backup.filters and not backup.safety else []
        cells = (
            backup.name,
            condition_of(backup),
            timestamp(backup.created),
            rough_duration(now() - backup.created),
            f"{backup.object_count:,}",
            size_text(backup.size),
            (backup.signed_by and backup.cluster_name) or backup.source.name or "-",
            *([signer_text(backup) or "-"] if has_signed else []),
            "; ".join(filter(None, [*filters, *marks, labels_text(backup.labels)])),
        )
        return Row(cells, [backup.damage] if backup.damage else ())

    view = View("" if backups else "No backups", limit=limit)
    has_signed = any(each.signed_by for each in backups)
    columns = ["name", "status", "created", "age", "objects", "size", "cluster"]
    columns += ["signed by", "contents"] if has_signed else ["contents"]
    view.add_table("", tuple(columns), backups, row, toned_column=1)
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
        "signed by": signer_text(backup),
        "opens with": ", ".join(backup.opens_with),
        "volume data": volumes_text(backup),
        "dumps": dumps_text(backup),
        "excluded paths": "  ".join(
            dict.fromkeys(p for v in backup.volumes for p in v.excluded_paths)
        ),
        "point-in-time": _moment_text(backup),
        "labels": labels_text(backup.labels),
        "expires": timestamp(backup.expires) if backup.expires else "",
        "store": backup.store,
    }
    view = View(f"Backup {backup.name}", condition_of(backup), limit=limit)
    view.facts = [(name, value) for name, value in facts.items() if value]
    view.add_notices([backup.damage] if backup.damage else backup.warnings)
    add_gaps(view, backup.gaps)
    add_volumes(view, backup.volumes)
    add_dumps(view, backup.dumps)
    if counts:
        _add_counts(view, counts)
    elif counts is None and not backup.damage:
        view.notices.append(
            "Its filters, gaps and counts are encrypted. Give an identity to see them."
        )
    return view


def _moment_text(backup: BackupInfo) -> str:
    if backup.point_in_time:
        return "yes"

    def claims(*states: str | None) -> list[str]:
        return [f"{v.namespace}/{v.claim}" for v in backup.volumes if v.consistency in states]

    apart = [*claims("hooks", "crash"), *(f"{d.namespace}/dump/{d.name}" for d in backup.dumps)]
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


def add_volumes(view: View, volumes: tuple[Volume, ...], title: str = "Volumes") -> None:
    columns = ("namespace", "claim", "method", "size", "added", "consistency")
    view.add_table(title, columns, volumes, _volume_row)


def add_dumps(view: View, dumps: tuple[Dump, ...]) -> None:
    columns = ("namespace", "dump", "workload", "container", "size", "stored")
    view.add_table("Dumps", columns, dumps, _dump_row)


def dumps_text(backup: BackupInfo) -> str:
    if not backup.dump_count:
        return ""
    size = f" of {size_text(sum(each.size for each in backup.dumps))}" if backup.dumps else ""
    return counted(backup.dump_count, "dump") + size


def _dump_row(dump: Dump) -> Row:
    sizes = size_text(dump.size), size_text(dump.stored_size)
    return Row((dump.namespace, dump.name, dump.workload, dump.container, *sizes))


def _volume_row(volume: Volume) -> Row:
    sizes = size_text(volume.size), size_text(volume.bytes_added)
    warnings = () if volume.complete else ("some of its files could not be read",)
    return Row(
        (volume.namespace, volume.claim, volume.method, *sizes, volume.consistency or "?"), warnings
    )


def _add_counts(view: View, counts: Counts) -> None:
    by_namespace: dict[str, Counter[str]] = defaultdict(Counter)
    by_kind: Counter[str] = Counter()
    names = kind_names((group, kind) for _, group, kind in counts)
    for (namespace, group, kind), count in counts.items():
        by_namespace[namespace][names[group, kind]] += count
        by_kind[names[group, kind]] += count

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


def why_incomplete(backup: BackupInfo) -> str:
    """Say what a backup that was just stored lacks."""
    gaps = [gap for gap in backup.gaps if not gap.accepted]
    is_forbidden = all(gap.reason == FORBIDDEN for gap in gaps)
    hint = " Pass --skip-forbidden if that is expected." if is_forbidden else ""
    return f"The backup {backup.name!r} is stored, but lacks {some_of(gaps, 3)}.{hint}"
