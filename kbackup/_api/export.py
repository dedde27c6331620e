"""Exporting a backup as a folder of manifests."""

import logging
import os
from threading import Event
from typing import Unpack

from kbackup._api.stored_backup import Backup, opened_of
from kbackup._base.errors import DamagedError, PartialError
from kbackup._base.schema import validate_options
from kbackup._base.text import some_of
from kbackup._base.times import Moment, parse_optional
from kbackup._calls.public import public
from kbackup._display.progress import ProgressOption, reporting
from kbackup._export.exporter import Exporter
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.progress import Meter
from kbackup._model.unmatched import unmatched_warnings
from kbackup._results.export import Export

log = logging.getLogger("kbackup")


@public
def export(
    backup: Backup,
    folder: str | os.PathLike[str],
    *,
    at: Moment | None = None,
    show_secrets: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
    **filters: Unpack[FilterArguments],
) -> Export:
    """Write one clean YAML file for each object, and remove the files of objects that are gone.

    Example:
        kbackup.export(kbackup.open(store, "nightly"), "manifests", namespaces="shop")

    Args:
        folder: Where to write the files. It may hold an earlier export.
    """
    opened, moment = opened_of(backup).chosen_for(parse_optional(at))
    objects = opened.at(moment)
    selection = objects.selection(validate_options(Filters, filters))
    entries = list(objects.select(selection))
    for warning in unmatched_warnings(objects, selection) if entries else [selection.why_empty()]:
        log.warning("%s", warning)
    exporter = Exporter(
        objects, selection, folder, show_secrets=show_secrets, is_safety_backup=opened.info.safety
    )
    with reporting(progress) as callback, Meter(callback, "export", len(entries)) as meter:
        result = exporter.run(entries, meter)
    result = result.model_copy(update={"backup_warnings": objects.warnings})
    if exporter.damage:
        raise DamagedError(f"{exporter.damage} The other objects were exported.", result)
    if not (result.complete or allow_partial):
        causes = [f"{each.key}: {each.reason}" for each in result.failures]
        causes += [f"the backup lacks {gap}" for gap in result.gaps if not gap.accepted]
        raise PartialError(f"The export is partial: {some_of(causes, 3)}.", result)
    return result
