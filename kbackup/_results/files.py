"""A claim's saved files as a result."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import PlainSerializer, SkipValidation, computed_field

from kbackup._base.schema import Frozen
from kbackup._base.text import counted, size_text, with_bytes_escaped
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.object_tables import add_gaps
from kbackup._display.view import Row, View
from kbackup._model.containers import has_named, refuse_truth
from kbackup._model.dumps import Dump
from kbackup._model.results import Gap, all_accepted
from kbackup._model.volumes import Volume
from kbackup._results.backup import add_dumps, add_volumes

FileType = Literal["file", "folder", "link", "special"]


_WithPaths = Annotated[SkipValidation[str], PlainSerializer(with_bytes_escaped, when_used="json")]


# A model would take four times the memory, and a claim can have millions of files.
@dataclass(frozen=True, slots=True)
class SavedFile:
    """One file, folder or link of a claim. A `special` one is a device, a pipe or a socket."""

    path: _WithPaths
    """From the claim's root. Bytes that are not UTF-8 are as `os.fsdecode` gives them."""
    type: FileType
    size: int
    """For a folder, the bytes of all files below it."""
    files: int
    """How many regular files it is, or has below it."""
    mode: int
    """The saved permissions, such as 0o644."""
    modified: datetime | None


class ClaimFiles(Displayed, Frozen):
    """The files that were listed or fetched. If nothing was named, it has only what can be."""

    backup: str
    claim: str | None = None
    """As `namespace/name`, or `namespace/dump/name`."""
    path: _WithPaths = ""
    files: int = 0
    """How many regular files lie at `path` or below it."""
    size: int = 0
    fetched: _WithPaths | None = None
    """The local file or folder that was made."""
    items: tuple[SavedFile, ...] = ()
    """What a folder holds, or else the one file or folder that was asked for."""
    volumes: tuple[Volume, ...] = ()
    """The claim that was named, or else every claim whose data the backup has."""
    dumps: tuple[Dump, ...] = ()
    """The same for dumps."""
    gaps: tuple[Gap, ...] = ()
    warnings: tuple[_WithPaths, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return all_accepted(self.gaps)

    def __contains__(self, wanted: object) -> bool:
        return has_named(self.items, wanted, "path")

    def __bool__(self) -> bool:
        refuse_truth(self, "`.complete` or `.items`")

    def _summary(self) -> str:
        if self.claim is None:
            dumps = f", and {counted(len(self.dumps), 'dump')}" if self.dumps else ""
            return f"{self.backup} has the data of {counted(len(self.volumes), 'claim')}{dumps}"
        amount = f"{counted(self.files, 'file')}, {size_text(self.size)}"
        if self.fetched:
            return f"Fetched {amount}, to {with_bytes_escaped(self.fetched)}"
        return f"{self.claim} in {self.backup}: {amount}"

    def _view(self, limit: int | None) -> View:
        view = View(self._summary(), "" if self.complete else "partial", limit=limit)
        if self.claim is None:
            add_volumes(view, self.volumes, "")
            add_dumps(view, self.dumps)
        elif self.fetched:
            view.facts = [("from", f"{self.claim} in {self.backup}")]
        else:
            view.add_table("", ("modified (utc)", "size", "files", "path"), self.items, _row)
        add_gaps(view, self.gaps, "Gaps: not in the backup")
        view.add_notices(map(with_bytes_escaped, self.warnings))
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        if self.claim is None:
            return attribute_rows(self.volumes, *Volume.model_fields)
        rows = (
            (with_bytes_escaped(e.path), e.type, e.size, e.files, e.mode, e.modified)
            for e in self.items
        )
        return ("path", "type", "size", "files", "mode", "modified"), rows


def _row(item: SavedFile) -> Row:
    modified = f"{item.modified:%Y-%m-%d %H:%M}" if item.modified else "?"
    if item.type == "folder":
        return Row(
            (modified, size_text(item.size), f"{item.files:,}", f"{with_bytes_escaped(item.path)}/")
        )
    size = size_text(item.size) if item.type == "file" else item.type
    return Row((modified, size, "", with_bytes_escaped(item.path)))
