"""Reading objects' metadata at the revisions that the API server still has."""

import itertools
from collections.abc import Iterable
from functools import cached_property

from kbackup._base.threads import map_each
from kbackup._capture.revision import Counter, list_revision
from kbackup._capture.scope import Scope
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import METADATA_ONLY, name_selector, pages
from kbackup._kube.identity import ResourceType
from kbackup._kube.metadata import Metadata, metadata_of
from kbackup._rescue.search import AT_ONCE, first_where


def _is_compacted(answer: object) -> bool:
    return isinstance(answer, ApiError) and answer.is_compacted


class Revisions:
    """The revisions of one counter, as far as the caller may list them."""

    def __init__(self, scope: Scope, counter: Counter) -> None:
        self.scope, self.counter, self.present = scope, counter, counter.revision

    def shares_counter(self, type: ResourceType) -> bool:
        return type.id in self.counter.sharing or type.id == self.counter.reference.id

    def places(self, type: ResourceType) -> list[str]:
        """Return the namespaces in which to list a type, or [""] for one list of all."""
        one_by_one = self.scope.lists_one_by_one or not self.scope.knows_every_wanted_namespace
        return (self.scope.wanted_namespaces if type.namespaced and one_by_one else []) or [""]

    def metadata(
        self,
        type: ResourceType,
        revision: int | None,
        name: str = "",
        *,
        places: Iterable[str] | None = None,
        most_pages: int | None = None,
    ) -> list[Metadata]:
        """List a type at a revision, or at the present for None. A refusal is raised."""
        query = {"fieldSelector": name and name_selector(name)}
        found = []
        for place in self.places(type) if places is None else places:
            listed = pages(
                self.scope.client.transport,
                type,
                place,
                revision=str(revision or ""),
                query=query,
                accept=METADATA_ONLY,
            )
            for page in itertools.islice(listed, most_pages):
                found += [metadata_of(body) for _, body in page.objects]
        return found

    @cached_property
    def oldest(self) -> int:
        """The oldest revision at which every type can be listed.

        The watch cache answers for some types a while after etcd was compacted.
        """
        suspects = [type for type in self.scope.catalog if self.shares_counter(type)]
        oldest, type = 1, self.counter.reference
        while oldest <= self.present:
            oldest = self.oldest_of(type, oldest)
            if oldest > self.present or not (suspects := self._compacted_at(oldest, suspects)):
                break
            oldest, type = oldest + 1, suspects[0]
        return oldest

    def forget_oldest(self) -> None:
        self.__dict__.pop("oldest", None)

    def oldest_of(self, type: ResourceType, low: int = 1) -> int:
        """Return the oldest revision at which one type can be listed."""

        def is_kept(revision: int) -> bool:
            return not _is_compacted(list_revision(self.scope, type, str(revision)))

        return first_where(is_kept, low, self.present, AT_ONCE)

    def _compacted_at(self, revision: int, types: list[ResourceType]) -> list[ResourceType]:
        answers = map_each(
            lambda type: list_revision(self.scope, type, str(revision)),
            types,
            self.scope.client.concurrency,
        )
        return [type for type, answer in zip(types, answers, strict=True) if _is_compacted(answer)]
