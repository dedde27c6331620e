"""Reporting how backups, verifications and drills ended."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import kbackup
from kbackup._base.errors import Error
from kbackup._cli.options import AlertFlags

T = TypeVar("T")


@dataclass
class MonitoredRun:
    """One call, and how it ended."""

    labels: dict[str, str]
    """The labels of its metrics.

    They are known beforehand, so that a failure replaces a success.
    """
    result: Any = None
    error: BaseException | None = None
    succeeded: bool = False
    seconds: float = 0
    ended: float = field(default_factory=time.time)

    def call(self, work: Callable[[], T]) -> T:
        started = time.monotonic()
        try:
            self.result = result = work()
        except BaseException as error:
            self.error, self.result = error, getattr(error, "result", None)
            raise
        finally:
            self.seconds, self.ended = time.monotonic() - started, time.time()
        self.succeeded = True
        return result

    def values(self, prefix: str = "") -> dict[str, float | None]:
        ended = round(self.ended, 3)
        return {
            f"{prefix}last_run_timestamp_seconds": ended,
            f"{prefix}last_run_success": self.succeeded,
            f"{prefix}last_success_timestamp_seconds": ended if self.succeeded else None,
        }


def labels_for(cluster: str, labels: Mapping[str, str], otherwise: str) -> dict[str, str]:
    return {"cluster": cluster, "schedule": labels.get("schedule") or otherwise}


@contextlib.contextmanager
def reporting_backups(
    runs: list[MonitoredRun], alerts: AlertFlags, file: str | None
) -> Iterator[None]:
    """Report the backups' outcome, however the block ends."""

    def values_of(run: MonitoredRun) -> dict[str, float | None]:
        backup: kbackup.Backup | None = run.result
        return run.values() | {
            "objects": backup.object_count if backup else 0,
            "gaps": len(backup.gaps) if backup else 0,
            "duration_seconds": round(run.seconds, 3),
        }

    def report() -> None:
        _alert("backup", runs, values_of, alerts)
        if file is not None:
            from kbackup._cli.monitoring.metrics import Sample, write_file

            write_file(Path(file), [Sample(r.labels, values_of(r)) for r in runs])

    alerts.check()
    try:
        yield
    except BaseException:
        with contextlib.suppress(Error):  # The backup's own failure matters more.
            report()
        raise
    report()


@contextlib.contextmanager
def reporting_verification(run: MonitoredRun, alerts: AlertFlags) -> Iterator[None]:
    def values_of(run: MonitoredRun) -> dict[str, float | None]:
        items = () if run.result is None else run.result.items
        failed = sum(not item.ok for item in items)
        counts: dict[str, float | None] = {"verify_backups": len(items)}
        return run.values("verify_") | counts | {"verify_failed_backups": failed}

    alerts.check()
    try:
        yield
    finally:
        _alert("verify", [run], values_of, alerts)


@contextlib.contextmanager
def reporting_drills(run: MonitoredRun, alerts: AlertFlags, report: str | None) -> Iterator[None]:
    """Send the alerts and write the report, however the block ends."""

    def values_of(run: MonitoredRun) -> dict[str, float | None]:
        drills = list(run.result) if isinstance(run.result, kbackup.Drills) else []
        drills += [run.result] if isinstance(run.result, kbackup.Drill) else []
        return run.values("drill_") | {
            "drill_backups": len(drills),
            "drill_failed_backups": sum(not each for each in drills),
            "drill_recovery_seconds": max((e.time_to_recover or 0 for e in drills), default=None),
            "drill_data_age_seconds": max((e.data_age or 0 for e in drills), default=None),
        }

    alerts.check()
    try:
        yield
    finally:
        _alert("drill", [run], values_of, alerts)
        if report is not None and isinstance(run.result, kbackup.Drill | kbackup.Drills):
            run.result.write_report(report)


def _alert(
    command: str,
    runs: list[MonitoredRun],
    values_of: Callable[[MonitoredRun], dict[str, float | None]],
    alerts: AlertFlags,
) -> None:
    if alerts == AlertFlags():
        return
    from kbackup._cli.monitoring import metrics, sending

    for run in runs if alerts.push_gateway else ():
        sending.push(str(alerts.push_gateway), command, metrics.Sample(run.labels, values_of(run)))
    if alerts.ping and all(run.succeeded for run in runs):
        sending.ping(alerts.ping)
