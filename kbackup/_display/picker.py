"""Ticking the part of a diff, a plan or a log that is wanted."""

import sys
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from kbackup._base.errors import UsageError, missing_extra
from kbackup._base.text import counted
from kbackup._display.html import to_html
from kbackup._display.only_call import call_of, picks_for
from kbackup._display.ticks import Ticks
from kbackup._display.tree import Tree
from kbackup._display.view import View

if TYPE_CHECKING:
    from kbackup import Plan

_LONGEST_CALL_SHOWN = 20_000


class Picker:
    """Tick boxes over a diff, a plan or a log. It writes nothing to the cluster."""

    def __init__(
        self, result: Any, tree: Tree, plan_of: Callable[..., "Plan"], picks: tuple[Any, ...]
    ) -> None:
        self._result, self._tree, self._plan_of = result, tree, plan_of
        self._ticks = Ticks(tree)
        self._widget: Any = None
        if picks:
            items = result.only(*picks).items
            same, keys = set(map(id, items)), {item.key for item in items}
            self._ticks.ticked = {
                at
                for at, each in enumerate(tree.root.findings)
                if (id(each.item) in same if each.is_event else each.item.key in keys)
            }

    @property
    def picked(self) -> Any:
        """The diff, plan or log of only what is ticked now."""
        if not self._ticks.ticked:
            raise UsageError("Nothing is ticked. Tick something in the picker, and try again.")
        return self._result.only(picks_for(self._ticks.findings, self._ticks.ticked).matches)

    @property
    def code(self) -> str:
        """The `only(...)` call that picks the same without a widget, or "" if nothing is ticked."""
        arguments = picks_for(self._ticks.findings, self._ticks.ticked).arguments
        return call_of(_variable_of(self._result), arguments) if arguments else ""

    def plan(self, **arguments: Any) -> "Plan":
        """Return the plan for what is ticked now, and for what that needs.

        The arguments are those of `Diff.plan`, or for a log those of `kbackup.plan_revert`.
        """
        return self._plan_of(self.picked, **arguments)

    def __repr__(self) -> str:
        return f"<Picker {self._summary()}>"

    def _summary(self) -> str:
        return f"{len(self._ticks.ticked):,} of {len(self._ticks.findings):,} ticked"

    def _state(self) -> dict[str, Any]:
        code = self.code
        if (rest := len(code) - _LONGEST_CALL_SHOWN) > 0:
            # It is left unclosed, so that a copy cannot run and pick too little.
            code = f"{code[:_LONGEST_CALL_SHOWN]}\n… {counted(rest, 'more character')} in .code"
        return {
            "title": self._tree.title,
            "summary": self._summary(),
            "rows": self._ticks.rows(),
            "code": code,
        }

    def _receive(self, _widget: Any, message: Any, _buffers: Any) -> None:
        self._ticks.handle(message)
        self._widget.state = self._state()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """Show the widget, and a still picture of it wherever no kernel runs."""
        if self._widget is None:
            self._widget = widget_class()(state=self._state())
            self._widget.on_msg(self._receive)
        still = View(f"{self._tree.title}: {self._summary()}")
        still.facts = [("repeat with", " ".join(self.code.split()))] if self._ticks.ticked else []
        still.notices = ["The tick boxes appear when this cell runs in a notebook."]
        still.tree = Tree("What can be ticked", self._tree.root)
        bundle, _metadata = self._widget._repr_mimebundle_()
        return {**bundle, "text/plain": repr(self), "text/html": to_html(still)}


def _variable_of(result: object) -> str:
    """Return what the notebook calls a result, or else the usual name for one of its class."""
    shell = ipython.get_ipython() if (ipython := sys.modules.get("IPython")) else None
    variables = dict(shell.user_ns if shell else vars(sys.modules["__main__"]))
    names = (name for name, value in variables.items() if value is result and name.isidentifier())
    usual = type(result).__name__.lower()
    # On another result, such as the one before a `without`, the same call could pick more.
    fallback = f"unnamed_{usual}" if usual in variables else usual
    return next((name for name in names if name[0] != "_"), fallback)


@cache
def widget_class() -> Any:
    """Return the widget that draws a picker's state, or say which extra it needs."""
    try:
        from anywidget import AnyWidget
        from traitlets import Dict
    except ImportError:
        raise missing_extra("pick()", "notebook") from None

    class PickerWidget(AnyWidget):  # type: ignore[misc]
        _esm = files(__package__).joinpath("picker.js").read_text("utf-8")
        _css = files(__package__).joinpath("picker.css").read_text("utf-8")
        state = Dict().tag(sync=True)

    return PickerWidget
