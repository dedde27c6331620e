"""What `in`, `for`, `len` and `if` mean for a result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, ClassVar, NoReturn, Protocol, TypeVar, overload

from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Key, ResourceType
from kbackup._kube.manifests import dig, key_of
from kbackup._kube.object_patterns import ObjectPattern
from kbackup._kube.types.builtin import builtin_catalog, plural_of
from kbackup._model.results import ObjectResult

Item = TypeVar("Item", covariant=True)
Named = TypeVar("Named")


class _HasItems(Protocol[Item]):
    @property
    def items(self) -> Sequence[Item]: ...


class ItemContainer:
    """Makes a result a collection of its `items`, which by default are about objects."""

    __pickled__: ClassVar[tuple[str, ...]] = ("_catalog",)

    @overload
    def __iter__(self: _HasItems[Item]) -> Iterator[Item]: ...
    @overload  # For type checkers, which compare it with pydantic's.
    def __iter__(self) -> Any: ...
    def __iter__(self: Any) -> Any:
        return iter(self.items)

    def __len__(self: _HasItems[Item]) -> int:
        return len(self.items)

    def __contains__(self: Any, wanted: object) -> bool:
        """Look for an object, given as a reference, a Key, a manifest or any result's item."""
        time = getattr(wanted, "_event_time", None)
        keys = [item.key for item in self if time is None or item._event_time in (None, time)]
        return has_object(keys, wanted, self._known_kinds)

    def _known_kinds(self) -> Catalog | None:
        """Return the catalog that knows the short names of the items' kinds, if there is one."""
        return getattr(self, "_catalog", None)


class NamedList(list[Named]):
    """A list in which `in` also finds a name, and whatever has that name."""

    def __contains__(self, wanted: object) -> bool:
        return has_named(self, wanted, "name")


def has_object(keys: Sequence[Key], wanted: object, catalog: Callable[[], Catalog | None]) -> bool:
    """Return whether one of the keys is of the wanted object, or matches the wanted reference."""
    if isinstance(wanted, str):
        return _has_reference(keys, ObjectPattern.parse(wanted), catalog)
    if isinstance(wanted, Key | ObjectResult):
        return (wanted if isinstance(wanted, Key) else wanted.key) in keys
    if isinstance(wanted, dict) and dig(wanted, "metadata", "name"):
        if not (wanted.get("apiVersion") and wanted.get("kind")):
            raise TypeError("A manifest needs an apiVersion and a kind.")
        own = key_of(wanted)  # Without a namespace it may lie in any, as a reference may.
        return any(own in (key, key._replace(namespace="")) for key in keys)
    raise TypeError(
        'Expected a reference such as "secret/db", a Key, a manifest or an item, not this '
        f"{type(wanted).__name__}."
    )


def _has_reference(
    keys: Sequence[Key], pattern: ObjectPattern, catalog: Callable[[], Catalog | None]
) -> bool:
    """Match a reference. An unknown kind is refused only where the answer depends on it."""
    namesakes = [k for k in keys if k.name == pattern.name or fnmatchcase(k.name, pattern.name)]
    if not namesakes:
        return False
    kinds = {(key.group, key.kind, bool(key.namespace)) for key in keys}
    guessed = [ResourceType(group, "", plural_of(kind), kind, ns) for group, kind, ns in kinds]
    return any(map(pattern.matcher((catalog() or builtin_catalog()).joined(guessed)), namesakes))


def has_named(items: Iterable[Any], wanted: object, *fields: str) -> bool:
    """Look for a name, or for what has that name, among items that are not about objects."""
    if isinstance(wanted, str):
        return any(wanted == getattr(item, field) for item in items for field in fields)
    if isinstance(wanted, Key | ObjectResult) or not hasattr(wanted, fields[0]):
        raise TypeError(f"Expected a name or an item, not this {type(wanted).__name__}.")
    shared = [field for field in fields if hasattr(wanted, field)]
    return any(all(getattr(item, f) == getattr(wanted, f) for f in shared) for item in items)


def refuse_truth(result: object, instead: str) -> NoReturn:
    """Refuse `if result:` where it could as well ask for success as for items or for presence."""
    raise TypeError(
        f"A {type(result).__name__} is neither true nor false. Test {instead}, or `is not None`."
    )
