"""Exporting a backup as a folder of manifests."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Unpack

from kbackup._api.saved import Backup, snapshot_of
from kbackup._archive.releases import selection_in
from kbackup._archive.snapshot import checked_manifest
from kbackup._compare.folder import ExportFolder, path_for
from kbackup._compare.normalising import preparer_for
from kbackup._display.backup_views import add_gaps
from kbackup._display.displayed import Displayed
from kbackup._display.progress import ProgressOption, reporting
from kbackup._display.restore_views import add_problems, add_skipped
from kbackup._display.view import View
from kbackup._model.base import Frozen, parsed
from kbackup._model.errors import PartialError
from kbackup._model.events import Meter
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.identity import Key
from kbackup._model.manifests import LAST_APPLIED, Manifest, drop
from kbackup._model.results import Gap, Problem, identify
from kbackup._model.secrecy import is_secret
from kbackup._model.times import Moment
from kbackup._model.wording import counted, some_of
from kbackup._model.yaml_writing import to_yaml
from kbackup._recovery.context import Verdict
from kbackup._recovery.metadata import essence
from kbackup._recovery.preparation import Preparer
from kbackup._recovery.rulebook import RuleBook

log = logging.getLogger("kbackup")

_NOISE = (
    LAST_APPLIED,
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
)
_SECRET = "it is a Secret; --show-secrets exports it"


class Export(Displayed, Frozen):
    """What an export wrote, and what it left out."""

    folder: str
    files: tuple[str, ...]
    removed: tuple[str, ...]
    """Files of an earlier export whose objects are not in this one."""
    left_out: tuple[Problem, ...]
    gaps: tuple[Gap, ...]

    def _summary(self) -> str:
        return f"{counted(len(self.files), 'file')} in {self.folder}"

    def _view(self, limit: int | None) -> View:
        view = View(f"Exported {self._summary()}", limit=limit)
        view.facts = [("removed", some_of(self.removed))] if self.removed else []
        add_problems(
            view, "Secrets left out", [each for each in self.left_out if each.reason == _SECRET]
        )
        add_skipped(view, [each for each in self.left_out if each.reason != _SECRET])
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
    """Write one clean YAML file for each object, and remove an earlier export's stale ones."""
    snapshot = snapshot_of(backup, at)
    selection = selection_in(snapshot, parsed(Filters, filters))
    entries, preparer = list(snapshot.select(selection)), preparer_for(snapshot, RuleBook())
    if not entries:
        log.warning("%s", selection.why_empty())
    out, left_out = ExportFolder(Path(folder).expanduser()), []
    out.open([path_for(entry.key, entry.type.id) for entry in entries])
    with reporting(progress) as callback, Meter(callback, "export", len(entries)) as meter:
        for entry, body in snapshot.read(entries):
            try:
                clean = _clean(entry.key, checked_manifest(entry, body), preparer, show_secrets)
                out.write(path_for(entry.key, entry.type.id), to_yaml(clean), is_secret(entry.key))
            except Verdict as verdict:
                left_out.append(Problem(**identify(entry.key), reason=verdict.reason))
            meter.advance()
    gaps = tuple(filter(selection.touches, snapshot.details.gaps))
    partial = not all(gap.accepted for gap in gaps)
    result = Export(
        folder=os.fspath(folder),
        removed=tuple(out.close(keep_stale=partial)),
        files=tuple(sorted(out.written)),
        left_out=tuple(left_out),
        gaps=gaps,
    )
    if partial and not allow_partial:
        raise PartialError(
            f"The export is partial, because the backup lacks {some_of(gaps, 3)}.", result
        )
    return result


def _clean(key: Key, manifest: Manifest, preparer: Preparer, show_secrets: bool) -> Manifest:
    prepared = preparer.prepare(key, manifest)
    if prepared.context.subordinate:
        raise Verdict("skip", "its controller makes it")
    if is_secret(key) and not show_secrets:
        raise Verdict("skip", _SECRET)
    for annotation in _NOISE:
        drop(prepared.body, "metadata", "annotations", annotation)
    return essence(prepared.body)
