"""Noticing lists of which a server returned only some pages."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import split_api_version
from kbackup._kube.manifests import Manifest, dig
from kbackup._model.results import Gap


class ListPage(NamedTuple):
    """What a list says about its own extent."""

    group: str
    kind: str
    revision: str
    """The resourceVersion, which the pages of one list share."""
    size: int
    remaining: int
    """How many objects follow it, at least."""
    where: str

    @classmethod
    def of(cls, document: Manifest, where: str) -> "ListPage":
        count = dig(document, "metadata", "remainingItemCount")
        goes_on = bool(dig(document, "metadata", "continue"))
        return cls(
            split_api_version(str(document.get("apiVersion") or ""))[0],
            str(document.get("kind") or "").removesuffix("List"),
            str(dig(document, "metadata", "resourceVersion") or ""),
            len(document["items"] or ()),
            max(count if isinstance(count, int) else 0, int(goes_on)),
            where,
        )


def gaps_between(pages: Iterable[ListPage], catalog: Catalog) -> Iterator[Gap]:
    """Yield a gap for each list whose later pages are not among these."""
    lists: dict[tuple[str, str, str], list[ListPage]] = defaultdict(list)
    for page in pages:
        lists[page.group, page.kind, page.revision or page.where].append(page)
    for parts in lists.values():
        first = max(parts, key=lambda page: (page.remaining, page.size))
        has_all = sum(page.size for page in parts) >= first.size + first.remaining
        if not has_all or all(page.remaining for page in parts):
            type = catalog.by_kind(first.group, first.kind)
            group, resource = (type.group, type.resource) if type else ("*", "*")
            reason = f"the later pages of a list ({first.where})"
            yield Gap(group=group, resource=resource, reason=reason)
