"""A set of objects, with those of the `extensions` group under the groups that they moved to."""

from collections.abc import Callable

from msgspec.structs import replace

from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._kube.moved_kinds import OLD_GROUP, current_group
from kbackup._model.objects import ObjectSet, RetypedObjects


def with_moved_kinds(objects: ObjectSet, served: Callable[[], Catalog]) -> ObjectSet:
    """Return the objects under the keys that they have in a cluster which serves these types.

    `served` is called only if any object is in the old group.
    """
    old = [type for type in objects.types if current_group(type.group, type.kind) != type.group]
    catalog = served() if old else Catalog(())
    found = {type: catalog.by_kind(current_group(type.group, type.kind), type.kind) for type in old}
    moves = {type: new for type, new in found.items() if new}
    return MovedObjects(objects, moves) if moves else objects


class MovedObjects(RetypedObjects):
    """Gives objects their new keys. Their bodies stay as saved, and name the old API version.

    Where both groups have an object, it is one object, and the new group's form is used.
    """

    def __init__(self, objects: ObjectSet, moves: dict[ResourceType, ResourceType]) -> None:
        super().__init__(objects)
        self._old = {new.id: old for old, new in moves.items()}
        self._new = {new.id: new for new in moves.values()}
        self._new |= {type.id: type for type in objects.types if type.id in self._new}
        self.catalog = Catalog([*objects.catalog, *self._new.values()], objects.catalog.unavailable)
        groups = {old.id: new.group for old, new in moves.items()}
        self.gaps = tuple(
            gap.model_copy(update={"group": groups.get(gap.type_id, gap.group)})
            for gap in objects.gaps
        )

    @property
    def types(self) -> list[ResourceType]:
        stayed = {t.id: t for t in self._objects.types if t not in self._old.values()}
        return sorted((stayed | self._new).values(), key=lambda type: type.id)

    def entries(self, type: ResourceType, namespace: str | None = None) -> list[Entry]:
        if type in self._old.values():
            return []
        found = self._objects.entries(type, namespace)
        if type.id not in self._old:
            return found
        old = self._objects.entries(self._old[type.id], namespace)
        both = {(e.namespace, e.name): e for e in (*(replace(e, type=type) for e in old), *found)}
        return [both[place] for place in sorted(both)]

    def find(self, key: Key) -> Entry | None:
        type = self.catalog.by_kind(current_group(key.group, key.kind), key.kind)
        if type is None or type.id not in self._old:
            return self._objects.find(key)
        if found := self._objects.find(key._replace(group=type.group)):
            return found
        old = self._objects.find(key._replace(group=OLD_GROUP))
        return old and replace(old, type=type)
