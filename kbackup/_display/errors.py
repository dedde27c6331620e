"""Drawing an error's result under its traceback in a notebook."""

import sys
from typing import Any

from kbackup._base.errors import Error, Interrupted
from kbackup._display.progress import in_notebook


def draw_results_of_errors() -> None:
    """Have the notebook, if this is one, draw the result of each error that ends a cell.

    An event is used because a notebook has only one `set_custom_exc`, which may be the user's.
    """
    if in_notebook():
        sys.modules["IPython"].get_ipython().events.register("post_run_cell", _after_cell)


def _after_cell(outcome: Any) -> None:
    error = getattr(outcome, "error_in_exec", None)
    if isinstance(error, Error | Interrupted) and hasattr(error.result, "_repr_html_"):
        from IPython.display import display

        hint = "This is the error's result. To keep it: import sys; result = sys.last_value.result"
        page = f'{error.result._repr_html_()}<div style="font-size:12px">{hint}</div>'
        bundle = {"text/html": page, "text/plain": f"{error.result}\n\n{hint}"}
        display(bundle, raw=True)  # type: ignore[no-untyped-call]
