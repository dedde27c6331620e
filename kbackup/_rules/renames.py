"""What saved objects are called in the target."""

from collections.abc import Collection, Mapping

from kbackup._base.errors import UsageError, suggestion
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import CRD, NAMESPACE, Key

_KEEP_THEIR_NAMES = {
    NAMESPACE: "Use --map-namespace.",
    CRD: "Its name is that of its type.",
    "PersistentVolume": "Two volumes would share one disk.",
}


class Renames:
    """Maps keys between the backup and the target, by the mapped namespaces and new names."""

    def __init__(
        self, namespaces: Mapping[str, str], rename: Mapping[str, str], catalog: Catalog
    ) -> None:
        self.namespaces = namespaces
        self.names: dict[tuple[str, str], str] = {}
        for reference, new in rename.items():
            type, old = catalog.resolve_object(reference)
            if why := _KEEP_THEIR_NAMES.get(type.qualified_kind):
                raise UsageError(f"A {type.kind} cannot be renamed. {why}")
            self.names[type.qualified_kind, old] = new

    def target(self, source: Key) -> Key:
        if not (self.namespaces or self.names):
            return source
        kind = source.qualified_kind
        if kind == NAMESPACE:
            return source._replace(name=self.namespaces.get(source.name, source.name))
        return source._replace(
            namespace=self.namespaces.get(source.namespace, source.namespace),
            name=self.names.get((kind, source.name), source.name),
        )

    def source(self, target: Key, saved_namespace: str) -> Key:
        """Return the saved key of something that an object from `saved_namespace` needs."""
        wanted = target.qualified_kind, target.name
        olds = (old for (kind, old), new in self.names.items() if (kind, new) == wanted)
        beside = target.namespace == self.namespaces.get(saved_namespace, saved_namespace)
        return target._replace(
            namespace=saved_namespace if beside else target.namespace, name=next(olds, target.name)
        )

    def check_namespaces(self, saved: Collection[str]) -> None:
        """Refuse a misspelt source, which would restore over the original and not beside it."""
        for name in self.namespaces.keys() - saved:
            hint = suggestion(name, saved)
            raise UsageError(f"No namespace {name!r} to map in the backup.{hint}")

    def check_names(self, selected: Collection[Key]) -> None:
        for kind, name in self.names:
            names = {key.name for key in selected if key.qualified_kind == kind}
            if name not in names:
                hint = suggestion(name, names)
                raise UsageError(f"No {kind} {name!r} to rename among the selected objects.{hint}")
