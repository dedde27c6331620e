"""The ways in which every result can be shown."""

from collections.abc import Iterable
from typing import Any

from kbackup._base.errors import missing_extra
from kbackup._calls.public import public
from kbackup._display.errors import draw_results_of_errors
from kbackup._display.view import DEFAULT_ROWS, View, printable
from kbackup._model.containers import ItemContainer

# No error can have a result before this module is imported.
draw_results_of_errors()


class Displayed(ItemContainer):
    """Gives a result its repr, text, rich, HTML and DataFrame forms."""

    def _summary(self) -> str:
        raise NotImplementedError

    def _view(self, limit: int | None) -> View:
        raise NotImplementedError

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        """Return the column names, and the rows."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {printable(self._summary())}>"

    def __str__(self) -> str:
        from kbackup._display.terminal import lines_of

        return "\n".join(line.plain for line in lines_of(self._view(DEFAULT_ROWS)))

    def __rich__(self) -> Any:
        from rich.console import Group

        from kbackup._display.terminal import lines_of

        return Group(*lines_of(self._view(DEFAULT_ROWS)))

    def _repr_html_(self) -> str:
        from kbackup._display.html import to_html

        return to_html(self._view(DEFAULT_ROWS))

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(repr(self))

    @public
    def to_dataframe(self) -> Any:
        """Return every row, as a pandas DataFrame.

        Example:
            kbackup.diff(backup).to_dataframe().groupby("kind").size()
        """
        try:
            import pandas
        except ImportError:
            raise missing_extra("to_dataframe()", "pandas") from None
        columns, rows = self._rows()
        return pandas.DataFrame(list(rows), columns=list(columns))


def attribute_rows(
    items: Iterable[object], *names: str
) -> tuple[Iterable[str], Iterable[list[Any]]]:
    return names, ([getattr(item, name) for name in names] for item in items)


def view_of(result: Displayed, limit: int | None) -> View:
    """Lay a result out, with at most `limit` rows in a table."""
    return result._view(limit)
