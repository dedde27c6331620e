"""Backing up several clusters in one run."""

import contextlib
import hashlib
import logging
import re
from collections.abc import Callable
from typing import Any

import kbackup
from kbackup._base.errors import Error, PartialError, UsageError
from kbackup._base.text import counted, size_text, some_of
from kbackup._base.threads import run_each
from kbackup._cli.monitoring.runs import MonitoredRun
from kbackup._cli.options import ClusterFlags, OutputFlags
from kbackup._cli.output import log_context, print_data, print_names, print_view

log = logging.getLogger("kbackup")

_AT_ONCE = 6


def contexts_of(cluster: ClusterFlags, every: bool, cluster_name: str | None) -> list[str]:
    """Return the contexts that the flags name, or none if they mean just one cluster as usual."""
    if not (every or "," in (cluster.context or "")):
        return []
    from kbackup._cluster.kubeconfig import context_names

    known = context_names(cluster.kubeconfig)
    if every and cluster.context:
        raise UsageError("Give either --context or --all-contexts, not both.")
    if cluster.context in known:
        return []
    if cluster_name:
        raise UsageError("Each of several contexts is its own cluster's name. Drop --cluster-name.")
    named = known if every else [each.strip() for each in str(cluster.context).split(",")]
    if not any(named):
        raise UsageError("There is no context to back up.")
    return list(dict.fromkeys(filter(None, named)))


def name_in(context: str, contexts: list[str], name: str | None) -> str:
    """Return a backup's name for one of the contexts, which may hold any character."""
    from kbackup._archive.layout import generated_name

    def plain(text: str) -> str:
        return re.sub(r"[^A-Za-z0-9._-]", "-", text)[-50:]

    own = plain(context)
    if sum(plain(each).lower() == own.lower() for each in contexts) > 1:
        own += "-" + hashlib.sha256(context.encode(errors="replace")).hexdigest()[:6]
    return generated_name(f"backup-{own}") if name is None else f"{name}-{own}"


def run_all(
    runs: dict[str, MonitoredRun],
    take: Callable[[str], "kbackup.Backup"],
    flags: OutputFlags,
    one_by_one: bool,
) -> None:
    """Back up each context, print one table, and raise unless all are complete."""

    def run_one(context: str) -> None:
        log_context.prefix = f"{context}: "
        with contextlib.suppress(Exception):  # The run records the error.
            runs[context].call(lambda: take(context))
        log.info("%s", _status(runs[context]))
        log_context.prefix = ""

    if one_by_one:  # Only the main thread gets signals, after which post hooks must run.
        for context in runs:
            run_one(context)
    else:
        run_each(run_one, runs, _AT_ONCE)
    errors = [run.error for run in runs.values() if run.error]
    if all(
        isinstance(run.error, UsageError) and str(run.error) == str(errors[0])
        for run in runs.values()
    ):
        raise errors[0]
    _print(runs, flags)
    if failed := [f"{name} ({_status(run)})" for name, run in runs.items() if run.error]:
        message = f"{len(failed)} of {counted(len(runs), 'cluster')} got no complete backup: "
        is_partial = any(run.result for run in runs.values())
        raise (PartialError if is_partial else Error)(f"{message}{some_of(failed, 20)}.")


def _status(run: MonitoredRun) -> str:
    return "complete" if run.succeeded else "partial" if run.result else "failed"


def _print(runs: dict[str, MonitoredRun], flags: OutputFlags) -> None:
    from kbackup._display.view import Row, View

    def data(context: str, run: MonitoredRun) -> dict[str, Any]:
        backup = run.result.model_dump(mode="json") if run.result else {"complete": False}
        error = run.error and str(run.error)
        return {"cluster_name": context, "status": _status(run), "error": error} | backup

    def row(item: tuple[str, MonitoredRun]) -> Row:
        context, run = item
        backup, figures = run.result, ["-"] * 3
        if backup:
            figures = [backup.name, f"{backup.object_count:,}", size_text(backup.size)]
        cells = (context, _status(run), *figures, f"{run.seconds:.1f}s")
        return Row(cells, [str(run.error)] if run.error else ())

    if flags.output == "name":
        print_names(run.result.name for run in runs.values() if run.result)
    elif flags.output != "table":
        print_data([data(*item) for item in runs.items()], flags.output)
    elif not flags.quiet or any(run.error for run in runs.values()):
        view, columns = View("", limit=None), ("cluster", "status", "backup", "objects", "size")
        view.add_table("", (*columns, "time"), list(runs.items()), row, toned_column=1)
        print_view(view)
