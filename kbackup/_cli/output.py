"""Results go to standard output, and everything else to standard error."""

import contextlib
import json
import logging
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import kbackup
from kbackup._base.errors import Error, Interrupted
from kbackup._base.text import counted, size_text

if TYPE_CHECKING:
    from kbackup._cli.options import OutputFlags
    from kbackup._display.view import View

log_context = threading.local()
"""Thread-local state, whose `prefix` begins each message of the thread."""


class _SeenWarnings:
    """The warnings that a person has read already, because both streams go to their terminal."""

    def __init__(self) -> None:
        self._is_terminal = False
        self._texts: set[str] = set()

    def begin(self) -> None:
        self._is_terminal = all(each and each.isatty() for each in (sys.stdout, sys.stderr))
        self._texts.clear()

    def add(self, *texts: str) -> None:
        if self._is_terminal:
            self._texts.update(texts)

    def __contains__(self, text: str) -> bool:
        return text in self._texts


# The log line is the one that stays, because some warnings cannot wait for the report.
_seen = _SeenWarnings()


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from kbackup._display.view import printable

        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, because a progress bar stands in for stderr while it is drawn.
        text = getattr(log_context, "prefix", "") + record.getMessage()
        with contextlib.suppress(OSError):  # A closed terminal must not stop a post hook.
            sys.stderr.write(f"{prefix}{printable(text)}\n")
        if record.levelno >= logging.WARNING:
            _seen.add(text)


def log_to_stderr(flags: "OutputFlags") -> None:
    _seen.begin()
    log = logging.getLogger("kbackup")
    if flags.verbose:
        log.setLevel(logging.DEBUG)
    else:
        log.setLevel(logging.ERROR if flags.quiet else logging.INFO)
    if not any(isinstance(handler, _StderrHandler) for handler in log.handlers):
        log.addHandler(_StderrHandler())


def print_view(view: "View", to_stderr: bool = False) -> None:
    """Print a view, without the notices that the terminal has shown already."""
    from rich.console import Console

    from kbackup._display.terminal import lines_of

    view = replace(view, notices=[each for each in view.notices if each not in _seen])
    _seen.add(*view.notices)
    console = Console(stderr=to_stderr, soft_wrap=True, highlight=False)
    for line in lines_of(view, console.width if console.is_terminal else None):
        if console.is_terminal:
            console.print(line)
        else:
            print(line.plain, file=console.file)


def print_data(data: Any, format: str) -> None:
    if format == "json":
        print(json.dumps(data, indent=2))
    else:
        from kbackup._kube.yaml.writing import to_yaml

        print(to_yaml(data, sort_keys=False), end="")


def print_result(result: Any, flags: "OutputFlags", summary: str | None = None) -> None:
    """Print JSON or YAML if asked to; otherwise the `summary` line, or without one a table."""
    from kbackup._display.displayed import view_of
    from kbackup._display.view import DEFAULT_ROWS, printable

    if flags.output == "name":
        print_names(_names_in(result))
    elif flags.output != "table":
        many = isinstance(result, list)
        dumps = [each.model_dump(mode="json") for each in (result if many else [result])]
        print_data(dumps if many else dumps[0], flags.output)
    elif summary is None:
        print_view(view_of(result, None if flags.verbose else DEFAULT_ROWS))
    elif not flags.quiet:
        print(printable(summary))


def print_names(names: Iterable[str]) -> None:
    from kbackup._display.view import printable

    for name in names:
        print(printable(name))


def object_name(group: str, kind: str, name: str) -> str:
    """Name an object as `kubectl get -o name` does."""
    return f"{kind.lower()}{'.' if group else ''}{group}/{name}"


def _names_in(result: Any) -> Iterable[str]:
    if isinstance(result, list):
        return (each.name for each in result)
    if isinstance(result, kbackup.Diff):
        return (object_name(each.group, each.kind, each.name) for each in result.items)
    if isinstance(result, kbackup.ClaimFiles):
        if result.claim:
            return (each.path for each in result.items)
        claims = [f"{each.namespace}/{each.claim}" for each in result.volumes]
        return [*claims, *(f"{each.namespace}/dump/{each.name}" for each in result.dumps)]
    return [result.name]


def print_outcome(
    call: Callable[[], Any],
    flags: "OutputFlags",
    summary: Callable[[Any], str | None] = lambda _: None,
) -> Any:
    """Print the result of a call, also when it comes with an error."""
    try:
        result = call()
    except (Error, Interrupted) as error:
        if error.result is not None:
            print_result(error.result, flags, summary(error.result))
        raise
    print_result(result, flags, summary(result))
    return result


def print_list_object(manifests: Iterable[dict[str, Any]], format: str) -> None:
    """Print a v1 List item by item, so that its size does not matter."""
    from kbackup._kube.yaml.writing import to_yaml

    count = 0
    if format == "json":
        print('{"apiVersion": "v1", "kind": "List", "items": [')
        for count, manifest in enumerate(manifests, 1):
            print("," if count > 1 else "", json.dumps(manifest, indent=2), sep="")
        print("]}")
        return
    print("apiVersion: v1\nkind: List")
    for count, manifest in enumerate(manifests, 1):
        if count == 1:
            print("items:")
        print(to_yaml([manifest]), end="")
    if not count:
        print("items: []")


def summary_of(backup: "kbackup.Backup") -> str:
    from kbackup._results.backup import condition_of, dumps_text, volumes_text

    is_apart = backup.unpinned or ((backup.volumes or backup.dumps) and not backup.point_in_time)
    traits = [condition_of(backup), *(["encrypted"] if backup.encrypted else [])]
    traits += ["signed"] if backup.signed_by else []
    traits += ["not point-in-time"] if is_apart else []
    contents = f"{counted(backup.object_count, 'object')}, {size_text(backup.size)}"
    contents += f"; {volumes_text(backup)}" if backup.volume_data else ""
    contents += f"; {dumps_text(backup)}" if backup.dump_count else ""
    return f"Saved {backup.name} in {backup.store}: {contents}, {', '.join(traits)}."


def problem_of(item: "kbackup.SeriesStatus") -> str:
    which = f"{item.cluster} ({item.contents})" if item.contents else item.cluster
    state = "not proven" if item.state == "drill failed" else item.state
    return f"{which} is {state}: {item.reason}"
