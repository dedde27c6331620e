"""What verify found, as a result."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from pydantic import computed_field

from kbackup._base.schema import Frozen
from kbackup._base.text import counted
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.view import Row, View
from kbackup._model.containers import has_named


class Verified(Frozen):
    """What verifying found for one backup. It is true if that is ok."""

    name: str
    """It is `restores/NAME/` for the damaged record of a restore, and the key for a drill's."""
    ok: bool
    decoded: bool = False
    """False if only checksums were checked, as they are without the key."""
    problems: tuple[str, ...] = ()
    archived: bool = False
    """True if the backup could not be checked, because some of its files are archived."""
    volumes: int = 0
    """How many claims' data was checked: files are read, and snapshots asked about."""
    dumps: int = 0
    """How many dumps were checked, in the same way as the objects."""
    unchecked: bool = False
    """True if the checksums are right, but the key does not fit or volume data is out of reach."""
    untrusted: bool = False
    """True if its signature is missing or wrong, so that a restore would refuse it."""
    signed: bool = False
    """True if its signature was checked, and is right."""

    def __bool__(self) -> bool:
        return self.ok


class Verification(Displayed, Frozen):
    """What verifying found, for each backup. It is true if all are ok."""

    items: tuple[Verified, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return all(item.ok for item in self.items)

    def __contains__(self, wanted: object) -> bool:
        return has_named(self.items, wanted, "name")

    def __bool__(self) -> bool:
        return self.ok

    def _summary(self) -> str:
        archived = sum(item.archived for item in self.items)
        unchecked = sum(item.unchecked for item in self.items)
        untrusted = sum(item.untrusted for item in self.items)
        damaged = sum(not item.ok for item in self.items) - archived - unchecked - untrusted
        more = f", {archived} archived" if archived else ""
        more += f", {untrusted} not trusted" if untrusted else ""
        more += f", {unchecked} not fully checked" if unchecked else ""
        folders = Counter(item.name.partition("/")[0] for item in self.items if "/" in item.name)
        for folder, count in folders.items():
            more += f", {counted(count, 'damaged record')} of {folder}"
        records = folders.total()
        return f"{counted(len(self.items) - records, 'backup')}, {damaged - records} damaged{more}"

    def _view(self, limit: int | None) -> View:
        def row(item: Verified) -> Row:
            if item.archived:
                return Row((item.name, "archived", "no"), item.problems)
            if item.untrusted:
                return Row((item.name, "untrusted", "signature"), item.problems)
            checked = "signature, " if item.signed else ""
            checked += "checksums and objects" if item.decoded else "checksums"
            checked += f", and {counted(item.volumes, 'volume')}" if item.volumes else ""
            checked += f", and {counted(item.dumps, 'dump')}" if item.dumps else ""
            status = "partial" if item.unchecked else "ok" if item.ok else "damaged"
            return Row((item.name, status, checked), item.problems)

        view = View("", limit=limit)
        worst_first = sorted(self.items, key=lambda item: item.ok)
        failed = sum(not item.ok for item in self.items)
        columns = ("name", "status", "checked")
        view.add_table("", columns, worst_first, row, toned_column=1, always=failed)
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return attribute_rows(self.items, *Verified.model_fields)
