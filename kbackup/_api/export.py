"""Exporting a backup as a folder of manifests."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Unpack

from pydantic import Field, computed_field

from kbackup._api.stored_backup import Backup, snapshot_of
from kbackup._archive.objects import StoredObjects
from kbackup._base.errors import DamagedError, PartialError
from kbackup._base.schema import Frozen, validate_options
from kbackup._base.text import counted, some_of
from kbackup._base.times import Moment
from kbackup._compare.normalize import preparer_for
from kbackup._display.backup_views import add_gaps
from kbackup._display.displayed import Displayed
from kbackup._display.progress import ProgressOption, reporting
from kbackup._display.restore_views import add_problems, add_skipped
from kbackup._display.view import Row, View
from kbackup._export.absence import why_kept
from kbackup._export.folder import ExportFolder, path_for
from kbackup._kube.identity import Entry
from kbackup._kube.yaml_writing import to_yaml
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.objects import checked_manifest
from kbackup._model.progress import Meter
from kbackup._model.redaction import is_secret
from kbackup._model.results import Gap, Problem, identify
from kbackup._model.selection import Selection
from kbackup._rules.context import Verdict
from kbackup._rules.exported import exported
from kbackup._rules.registry import RuleRegistry

log = logging.getLogger("kbackup")

_SECRET = "it is a Secret; --show-secrets exports it"


class Export(Displayed, Frozen):
    """What an export wrote, and what it left out."""

    folder: str
    files: tuple[str, ...]
    removed: tuple[str, ...]
    """Files of an earlier export whose objects are gone, or are no longer to be applied."""
    kept: dict[str, str] = Field(default_factory=dict)
    """Files of an earlier export that were neither written nor removed, each with the reason."""
    left_out: tuple[Problem, ...]
    failures: tuple[Problem, ...] = ()
    """Objects that a rule failed on, or that are damaged."""
    warnings: tuple[Problem, ...] = ()
    """Objects for which applying the file differs from a restore."""
    gaps: tuple[Gap, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return not self.failures and all(gap.accepted for gap in self.gaps)

    def _summary(self) -> str:
        return f"{counted(len(self.files), 'file')} in {self.folder}"

    def _view(self, limit: int | None) -> View:
        view = View(f"Exported {self._summary()}", "" if self.complete else "partial", limit=limit)
        view.facts = [("removed", some_of(self.removed))] if self.removed else []
        add_problems(view, "Check before applying", self.warnings)
        add_problems(
            view, "Secrets left out", [each for each in self.left_out if each.reason == _SECRET]
        )
        add_skipped(view, [each for each in self.left_out if each.reason != _SECRET])
        view.add_table(
            "Kept from an earlier export", ("file", "because"), list(self.kept.items()), Row
        )
        add_problems(view, "Failures", self.failures)
        add_gaps(view, self.gaps, "Gaps: not in the backup")
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return ("file",), ((path,) for path in self.files)


def export(
    backup: Backup,
    folder: str | os.PathLike[str],
    *,
    at: Moment | None = None,
    show_secrets: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    **filters: Unpack[FilterArguments],
) -> Export:
    """Write one clean YAML file for each object, and remove the files of objects that are gone."""
    snapshot = snapshot_of(backup, at)
    selection = snapshot.selection(validate_options(Filters, filters))
    entries = list(snapshot.select(selection))
    if not entries:
        log.warning("%s", selection.why_empty())
    exporter = _Exporter(snapshot, selection, folder, show_secrets)
    with reporting(progress) as callback, Meter(callback, "export", len(entries)) as meter:
        result = exporter.run(entries, meter)
    if exporter.damage:
        raise DamagedError(f"{exporter.damage} The other objects were exported.", result)
    if not (result.complete or allow_partial):
        causes = [f"{each.key}: {each.reason}" for each in result.failures]
        causes += [f"the backup lacks {gap}" for gap in result.gaps if not gap.accepted]
        raise PartialError(f"The export is partial: {some_of(causes, 3)}.", result)
    return result


class _Exporter:
    def __init__(
        self,
        snapshot: StoredObjects,
        selection: Selection,
        folder: str | os.PathLike[str],
        show_secrets: bool,
    ) -> None:
        self._snapshot, self._selection, self._show_secrets = snapshot, selection, show_secrets
        self._folder, self._out = os.fspath(folder), ExportFolder(Path(folder).expanduser())
        self._preparer = preparer_for(snapshot, RuleRegistry())
        self._left_out: list[Problem] = []
        self._failures: list[Problem] = []
        self._warnings: list[Problem] = []
        self._keep_because: dict[str, str] = {}
        """By path, for selected objects that got no file. With "", an earlier file is removed."""
        self.damage: DamagedError | None = None

    def run(self, entries: list[Entry], meter: Meter) -> Export:
        self._out.open([_path(entry) for entry in entries])
        for entry, body in self._snapshot.read(entries, self._lose):
            try:
                self._write(entry, body)
            except DamagedError as error:
                self._lose([entry], error)
            except Verdict as verdict:
                if verdict.action == "fail":
                    self._fail(entry, verdict.reason)
                else:
                    self._leave_out(entry, verdict.reason, keep_because="")
            meter.advance()
        reasons = {path: self._why_kept(path, content) for path, content in self._out.unwritten()}
        kept = {path: reason for path, reason in reasons.items() if reason}
        removed = [path for path in reasons if path not in kept]
        self._out.close(removed, kept)
        return Export(
            folder=self._folder,
            files=tuple(sorted(self._out.written)),
            removed=tuple(removed),
            kept=kept,
            left_out=tuple(self._left_out),
            failures=tuple(self._failures),
            warnings=tuple(self._warnings),
            gaps=tuple(filter(self._selection.touches, self._snapshot.details.gaps)),
        )

    def _write(self, entry: Entry, body: bytes) -> None:
        key = entry.key
        manifest, warnings = exported(key, checked_manifest(entry, body), self._preparer)
        if is_secret(key) and not self._show_secrets:
            self._leave_out(entry, _SECRET, keep_because="only --show-secrets brings it up to date")
            return
        self._out.write(_path(entry), to_yaml(manifest), private=is_secret(key))
        self._warnings += [Problem(**identify(key), reason=warning) for warning in warnings]

    def _leave_out(self, entry: Entry, reason: str, keep_because: str) -> None:
        self._left_out.append(Problem(**identify(entry.key), reason=reason))
        self._keep_because[_path(entry)] = keep_because

    def _fail(self, entry: Entry, reason: str) -> None:
        self._failures.append(Problem(**identify(entry.key), reason=reason))
        self._keep_because[_path(entry)] = "its object could not be exported"

    def _lose(self, entries: list[Entry], error: DamagedError) -> None:
        self.damage = self.damage or error
        for entry in entries:
            self._fail(entry, str(error))

    def _why_kept(self, path: str, content: bytes) -> str:
        if path in self._keep_because:
            return self._keep_because[path]
        return why_kept(path, content, self._snapshot, self._selection)


def _path(entry: Entry) -> str:
    return path_for(entry.key, entry.type.id)
