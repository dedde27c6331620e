"""Building a backup's details from the objects that were captured."""

from collections import Counter

from kbackup._archive.records import Details
from kbackup._base.errors import ClusterError
from kbackup._base.text import counted, some_of
from kbackup._capture.capture import Captured
from kbackup._capture.scope import Scope
from kbackup._model.selection import EXCLUDE_LABEL


def describe(
    scope: Scope, captured: Captured, counts: Counter[str], with_data: bool = False
) -> Details:
    """Return a backup's details, or raise if nothing could be read. `counts` are by type."""
    if captured.gaps and not any(each.revisions for each in captured.lists):
        advice = "If your rights cover only some namespaces, name them with -n."
        if scope.selection.filters.namespaces:
            advice = "`kubectl auth can-i --list` shows your rights in a namespace."
        raise ClusterError(f"Nothing could be read: {some_of(captured.gaps, 2)}. {advice}")
    warnings = [] if counts else [f"The backup is EMPTY. {scope.selection.why_empty()}"]
    warnings += ([] if with_data else volume_warnings(counts)) + captured.warnings
    if captured.opted_out:
        warnings.append(
            f"Left out by the label {EXCLUDE_LABEL}: {counted(captured.opted_out, 'object')}."
        )
    return Details(
        filters=scope.selection.filters,
        gaps=tuple(captured.gaps),
        unpinned=tuple(captured.unpinned),
        warnings=tuple(warnings),
    )


def volume_warnings(counts: Counter[str]) -> list[str]:
    claims = counts["persistentvolumeclaims"]
    text = f"The backup holds {counted(claims, 'claim')}, but NOT the data in the volumes."
    return [text] if claims else []
