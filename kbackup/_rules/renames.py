"""What saved objects are called in the target."""

from collections.abc import Mapping

from kbackup._base.errors import UsageError
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import CRD, NAMESPACE, Key

_KEEP_THEIR_NAMES = {
    NAMESPACE: "Use --map-namespace.",
    CRD: "Its name is that of its type.",
    "PersistentVolume": "Two volumes would share one disk.",
}


class Renames:
    def __init__(
        self, namespaces: Mapping[str, str], rename: Mapping[str, str], catalog: Catalog
    ) -> None:
        self.namespaces = namespaces
        self.renames: dict[tuple[str, str], str] = {}
        for reference, new in rename.items():
            type, old = catalog.resolve_object(reference)
            if why := _KEEP_THEIR_NAMES.get(type.qualified_kind):
                raise UsageError(f"A {type.kind} cannot be renamed. {why}")
            self.renames[type.qualified_kind, old] = new

    def target(self, source: Key) -> Key:
        if not (self.namespaces or self.renames):
            return source
        kind = source.qualified_kind
        if kind == NAMESPACE:
            return source._replace(name=self.namespaces.get(source.name, source.name))
        return source._replace(
            namespace=self.namespaces.get(source.namespace, source.namespace),
            name=self.renames.get((kind, source.name), source.name),
        )

    def source(self, target: Key, saved_namespace: str) -> Key:
        """For something that an object from `saved_namespace` needs."""
        wanted = target.qualified_kind, target.name
        olds = (old for (kind, old), new in self.renames.items() if (kind, new) == wanted)
        beside = target.namespace == self.namespaces.get(saved_namespace, saved_namespace)
        return target._replace(
            namespace=saved_namespace if beside else target.namespace, name=next(olds, target.name)
        )
