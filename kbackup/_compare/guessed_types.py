"""An import's objects, under the resource names that the other side of a diff knows."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from kbackup._base.errors import UsageError
from kbackup._kube.catalog import Catalog, is_glob
from kbackup._kube.identity import Entry, Key, ResourceType, is_builtin_group
from kbackup._model.filters import Filters
from kbackup._model.objects import ObjectSet, RetypedObjects


def with_real_plurals(
    objects: ObjectSet, filters: Filters, known: Callable[[], Catalog]
) -> tuple[ObjectSet, Filters]:
    """Correct the plurals that an import had to guess, in its objects and in a diff's filters.

    `known` is called only if there is a custom type that neither discovery nor a CRD described.
    """
    custom = (type for type in objects.types if not is_builtin_group(type.group))
    guessed = [type for type in custom if objects.imported and not type.verbs]
    catalog = known() if guessed else Catalog(())
    names = {
        type: replace(type, resource=real.resource, aliases=real.aliases)
        for type in guessed
        if (real := catalog.by_kind(type.group, type.kind)) and real.id != type.id
    }
    if not names:
        return objects, filters
    renamed = _RenamedTypes(objects, names)
    return renamed, renamed.respelt(filters)


class _RenamedTypes(RetypedObjects):
    """Gives some types other resource names. Keys and bodies do not depend on those."""

    def __init__(self, objects: ObjectSet, names: dict[ResourceType, ResourceType]) -> None:
        super().__init__(objects)
        self._new = {old.id: new for old, new in names.items()}
        self._old = {new.id: old for old, new in names.items()}
        self.catalog = Catalog(map(self._renamed, objects.catalog), objects.catalog.unavailable)
        self.filters = self.respelt(objects.filters)
        self.gaps = tuple(
            gap.model_copy(update={"resource": new.resource})
            if (new := self._new.get(gap.type_id))
            else gap
            for gap in objects.gaps
        )

    def respelt(self, filters: Filters) -> Filters:
        """Return filters that name the same types by their new names."""

        def spelt(spelling: str) -> str:
            with suppress(UsageError):
                new = self._new.get(self._objects.catalog.resolve_one(spelling).id)
                return new.id if new and not is_glob(spelling) else spelling
            return spelling

        lists = {name: getattr(filters, name) for name in ("kinds", "exclude_kinds")}
        return filters.model_copy(
            update={name: tuple(map(spelt, kinds)) for name, kinds in lists.items() if kinds}
        )

    def _renamed(self, type: ResourceType) -> ResourceType:
        return self._new.get(type.id, type)

    @property
    def types(self) -> list[ResourceType]:
        return list(map(self._renamed, self._objects.types))

    def entries(self, type: ResourceType, namespace: str | None = None) -> list[Entry]:
        if type.id not in self._old:
            return self._objects.entries(type, namespace)
        return [replace(e, type=type) for e in self._objects.entries(self._old[type.id], namespace)]

    def find(self, key: Key) -> Entry | None:
        entry = self._objects.find(key)
        return entry and replace(entry, type=self._renamed(entry.type))
