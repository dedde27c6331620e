"""Exporting a backup as a folder of manifests."""

import logging
import os
from collections.abc import Iterable
from typing import Any, Unpack

from kbackup._api.stored_backup import Backup, objects_of
from kbackup._base.arguments import checked
from kbackup._base.errors import DamagedError, PartialError
from kbackup._base.schema import validate_options
from kbackup._base.text import counted, some_of
from kbackup._base.times import Moment
from kbackup._display.displayed import Displayed
from kbackup._display.export_views import export_view
from kbackup._display.progress import ProgressOption, reporting
from kbackup._display.view import View
from kbackup._export.exporter import Exporter
from kbackup._kube.identity import Key
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.progress import Meter
from kbackup._model.results import ExportInfo

log = logging.getLogger("kbackup")


class Export(Displayed, ExportInfo):
    """What an export wrote, and what it left out."""

    _secrets: frozenset[Key] = frozenset()
    """Those of `left_out` that only `show_secrets` exports."""

    def _summary(self) -> str:
        return f"{counted(len(self.files), 'file')} in {self.folder}"

    def _view(self, limit: int | None) -> View:
        return export_view(self, self._summary(), self._secrets, limit)

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return ("file",), ((path,) for path in self.files)


@checked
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
    objects = objects_of(backup, at)
    selection = objects.selection(validate_options(Filters, filters))
    entries = list(objects.select(selection))
    if not entries:
        log.warning("%s", selection.why_empty())
    exporter = Exporter(
        objects, selection, folder, show_secrets=show_secrets, is_safety_backup=backup.safety
    )
    with reporting(progress) as callback, Meter(callback, "export", len(entries)) as meter:
        result = Export(**dict(exporter.run(entries, meter)))
    result._secrets = frozenset(exporter.secrets)
    if exporter.damage:
        raise DamagedError(f"{exporter.damage} The other objects were exported.", result)
    if not (result.complete or allow_partial):
        causes = [f"{each.key}: {each.reason}" for each in result.failures]
        causes += [f"the backup lacks {gap}" for gap in result.gaps if not gap.accepted]
        raise PartialError(f"The export is partial: {some_of(causes, 3)}.", result)
    return result
