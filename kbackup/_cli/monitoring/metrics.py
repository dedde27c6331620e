"""kbackup's Prometheus gauges."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Gauge, generate_latest, write_to_textfile
from prometheus_client.parser import text_string_to_metric_families

import kbackup
from kbackup._base.text import decode_text
from kbackup._display.view import printable

LAST_SUCCESS = "last_success_timestamp_seconds"

_HELP = {
    "last_run_timestamp_seconds": "When the last backup ended.",
    "last_run_success": "1 if the last backup was complete.",
    LAST_SUCCESS: "When the last complete backup ended.",
    "objects": "Objects in the last backup.",
    "gaps": "Gaps in the last backup.",
    "duration_seconds": "How long the last backup took.",
    "verify_last_run_timestamp_seconds": "When the last verification ended.",
    "verify_last_run_success": "1 if the last verification found all backups sound.",
    f"verify_{LAST_SUCCESS}": "When the last successful verification ended.",
    "verify_backups": "Backups that the last verification looked at.",
    "verify_failed_backups": "Those that were damaged, or could not be checked.",
    "drill_last_run_timestamp_seconds": "When the last run of drills ended.",
    "drill_last_run_success": "1 if every drill of the last run passed.",
    f"drill_{LAST_SUCCESS}": "When the last run ended in which every drill passed.",
    "drill_backups": "Backups that the last run drilled.",
    "drill_failed_backups": "Those whose drill failed, or could not be run.",
    "drill_recovery_seconds": "The longest time to recover in the last run.",
    "drill_data_age_seconds": "The age of the oldest data that the last run restored.",
    "watch_healthy": "1 if the watcher follows the cluster, and its changes reach the store.",
    "watch_covered_timestamp_seconds": "The last moment that the store is known to have.",
    "watch_objects": "Objects that the watcher follows.",
    "status_timestamp_seconds": "When the store was looked at.",
    "status_ok": "1 if every series is ok, no backup is unreadable or hidden, and no hook is owed.",
    "status_hidden_backups": "Locked backups that were deleted or overwritten.",
    "status_owed_hooks": "Pods that a backup may have left frozen.",
    "series_ok": "1 unless the series is stale, partial, damaged or missing.",
    "series_last_complete_timestamp_seconds": "When its last complete backup was taken, or 0.",
    "series_objects": "Objects in its last complete backup.",
    "series_size_bytes": "The size of its last complete backup.",
    "series_shrunk": "1 if that has lost most of the objects or volume data of a recent one.",
    "series_gaps": "Gaps in its newest backup.",
    "series_lag_seconds": "How far its watcher is behind.",
    "series_drill_ok": "1 if its drills satisfy --max-drill-age.",
    "series_drill_failed": "1 if a drill has failed, and no later pass has covered the same.",
    "series_last_drill_timestamp_seconds": "When its last drill that passed began, or 0.",
    "series_drill_recovery_seconds": "The time to recover in that drill.",
    "series_drill_data_age_seconds": "The age of the data in that drill.",
}


class Sample(NamedTuple):
    """The values of some gauges, under one set of labels. None leaves a gauge out."""

    labels: dict[str, str]
    values: dict[str, float | None]


def registry_of(samples: Iterable[Sample]) -> CollectorRegistry:
    registry, gauges = CollectorRegistry(), dict[str, Gauge]()
    for given, values in samples:
        labels = _printable(given)
        for name, value in values.items():
            if value is not None:
                if name not in gauges:
                    gauges[name] = Gauge(f"kbackup_{name}", _HELP[name], labels, registry=registry)
                (gauges[name].labels(**labels) if labels else gauges[name]).set(value)
    return registry


def _printable(labels: dict[str, str]) -> dict[str, str]:
    """Escape control characters, which the text format would pass on to a terminal."""
    return {name: printable(value) for name, value in labels.items()}


def as_text(samples: Iterable[Sample]) -> str:
    return generate_latest(registry_of(samples)).decode()


def write_file(path: Path, samples: list[Sample]) -> None:
    """Write a file for node_exporter's textfile collector, keeping each last success."""
    earlier = list(_successes_in(path))
    for labels, values in samples:
        own = (value for its_labels, value in earlier if its_labels == _printable(labels))
        values[LAST_SUCCESS] = values[LAST_SUCCESS] or next(own, 0)
    try:
        write_to_textfile(str(path), registry_of(samples))
    except OSError as error:
        raise kbackup.Error(
            f"The backup is stored, but {path} cannot be written: {error.strerror}."
        ) from None


def _successes_in(path: Path) -> Iterator[tuple[dict[str, str], float]]:
    with contextlib.suppress(OSError, ValueError):
        for family in text_string_to_metric_families(decode_text(path.read_bytes(), path)):
            if family.name == f"kbackup_{LAST_SUCCESS}":
                yield from ((sample.labels, sample.value) for sample in family.samples)


def samples_of_status(status: "kbackup.Status") -> Iterator[Sample]:
    from kbackup._results.status import DRILL_STATES

    yield Sample({}, {"status_ok": status.ok, "status_timestamp_seconds": status.time.timestamp()})
    yield Sample({}, {"status_owed_hooks": len(status.owed_hooks)})
    yield Sample({}, {"status_hidden_backups": len(status.hidden)})
    for item in status.items:
        kind = "continuous" if item.continuous else "periodic"
        drill = item.drill
        created = item.created.timestamp() if item.created else 0
        values: dict[str, float | None] = {
            "series_ok": item.state in ("ok", *DRILL_STATES),
            "series_last_complete_timestamp_seconds": created,
            "series_objects": item.objects,
            "series_size_bytes": item.size,
            "series_shrunk": item.shrunk,
            "series_gaps": item.gaps,
            "series_lag_seconds": item.lag,
            "series_drill_ok": item.drill_ok,
            "series_drill_failed": item.failed_drill is not None,
            "series_last_drill_timestamp_seconds": drill.date.timestamp() if drill else 0,
            "series_drill_recovery_seconds": drill.time_to_recover if drill else None,
            "series_drill_data_age_seconds": drill.data_age if drill else None,
        }
        yield Sample({"cluster": item.cluster, "series": item.series, "kind": kind}, values)
