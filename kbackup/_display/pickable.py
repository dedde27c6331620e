"""The `pick()` of a diff, a plan and a log."""

from typing import TYPE_CHECKING, Any

from kbackup._calls.public import public
from kbackup._model.picking import Pick

if TYPE_CHECKING:
    from kbackup import Plan
    from kbackup._display.picker import Picker
    from kbackup._display.tree import Tree


class Pickable:
    """Gives tick boxes to a result that has `only`."""

    def _choices(self) -> "Tree":
        """Return what can be ticked."""
        raise NotImplementedError

    def _plan_of_picked(self, **arguments: Any) -> "Plan":
        raise NotImplementedError

    @public
    def pick(self, *picks: Pick) -> "Picker":
        """Return tick boxes for a notebook. It needs the `notebook` extra.

        What `picks` name, as for `only`, is ticked at first.

        Example:
            picker = diff.pick()
            picker          # Tick what to bring back.
            picker.plan()   # In the next cell. `picker.code` is the call that repeats the choice.
        """
        from kbackup._display.picker import Picker, widget_class

        widget_class()  # So that a missing extra is told now, and not when the picker is drawn.
        return Picker(self, self._choices(), type(self)._plan_of_picked, picks)
