"""Letting a rebuilt cluster go on with its predecessor's repositories."""

import contextlib
import re
from collections.abc import Sequence
from functools import cached_property

from kbackup._archive import layout
from kbackup._archive.blobs import create_key, read_key
from kbackup._archive.overview import Overview
from kbackup._archive.restores import keys_by_restore, read_restores
from kbackup._archive.series import Lineage
from kbackup._base.errors import DamagedError
from kbackup._model.results import Source, is_same_cluster
from kbackup._volumes.repositories import folder_of, is_known, repository_of
from kbackup.stores import KeyExistsError, KeyMissingError, Store


class Succession:
    """Finds the first repository of each of one cluster's namespaces."""

    def __init__(
        self, store: Store, source: Source, cluster_name: str, keys: Sequence[str]
    ) -> None:
        self._keys = keys
        self._store, self._source, self._name = store, source, cluster_name

    def first_repository(self, namespace: str) -> str:
        """Return a namespace's first repository: the cluster's own, or a predecessor's."""
        own = repository_of(self._source.id, namespace, self._keys)
        if found := self._in_use(own):
            return found
        earlier = (
            self._in_use(repository_of(id, namespace, self._keys)) for id in self._predecessors
        )
        if found := next(filter(None, earlier), ""):
            # The evidence ages out of the store, and this note does not.
            with contextlib.suppress(KeyExistsError):
                create_key(self._store, f"{folder_of(own)}continues", found.encode())
        return found or own

    def _in_use(self, repository: str) -> str:
        with contextlib.suppress(KeyMissingError, DamagedError):
            named = read_key(self._store, f"{folder_of(repository)}continues", 32).decode("latin-1")
            if re.fullmatch(layout.REPOSITORY, named):
                return named
        return repository if is_known(self._store, repository) else ""

    @cached_property
    def _predecessors(self) -> list[str]:
        """The ids under this name that were restored into this cluster, or retired for it.

        The name alone is no evidence. It may be a mistake, and movers learn the password.
        """
        if not self._name:
            return []
        lineage = Lineage(self._source, "", self._name)
        overview = Overview(self._store, lineage)
        briefs = [b for b in overview.written_under(self._name) if b.source_id != self._source.id]
        if not briefs:
            return []
        records = (
            each.started for each in read_restores(self._store, keys_by_restore(self._store))[0]
        )
        restored = {each.backup for each in records if is_same_cluster(each.cluster, self._source)}
        own = overview.id_of(lineage)
        found = (b for b in briefs if b.name in restored or overview.owner_of(b) == own)
        return list(dict.fromkeys(each.source_id for each in found))
