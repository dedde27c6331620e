"""Finishing what was captured as a backup's contents, with what must be said about them."""

from kbackup._archive.contents import ContentsWriter
from kbackup._archive.records import Contents, Details
from kbackup._base.errors import ClusterError
from kbackup._base.text import counted, some_of
from kbackup._capture.capture import Captured
from kbackup._capture.scope import Scope
from kbackup._kube.catalog import Catalog
from kbackup._model.selection import EXCLUDE_LABEL


def finish_contents(
    writer: ContentsWriter, scope: Scope, captured: Captured
) -> tuple[Contents, Details]:
    if captured.gaps and not any(each.revisions for each in captured.lists):
        raise ClusterError(
            f"Nothing could be read: {some_of(captured.gaps, 2)}. "
            "If your rights cover only some namespaces, name them with -n."
        )
    warnings = [] if writer.counts else [f"The backup is EMPTY. {scope.selection.why_empty()}"]
    warnings += volume_warnings(writer) + captured.warnings
    if captured.opted_out:
        warnings.append(
            f"Left out by the label {EXCLUDE_LABEL}: {counted(captured.opted_out, 'object')}."
        )
    details = Details(
        filters=scope.selection.filters,
        gaps=tuple(captured.gaps),
        unpinned=tuple(captured.unpinned),
        warnings=tuple(warnings),
    )
    types = Catalog([*scope.catalog, *captured.types])
    return writer.finish(details, types, point_in_time=not captured.unpinned), details


def volume_warnings(writer: ContentsWriter) -> list[str]:
    claims = writer.counts["persistentvolumeclaims"]
    text = f"The backup holds {counted(claims, 'claim')}, but NOT the data in the volumes."
    return [text] if claims else []
