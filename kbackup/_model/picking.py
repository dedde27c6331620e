"""Picking some of a result's items, for `only` and `without`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from kbackup._base.errors import UsageError, suggestion
from kbackup._base.text import some_of
from kbackup._kube.catalog import Catalog, is_glob
from kbackup._kube.identity import NAMESPACE, Key, ResourceType
from kbackup._kube.object_patterns import ObjectPattern
from kbackup._kube.types.builtin import builtin_catalog, plural_of
from kbackup._model.results import ObjectResult

OnePick = str | ObjectResult | Callable[[Any], object]
Pick = OnePick | Iterable[OnePick]
"""A reference such as "deploy/web" or "shop/deploy/web", an item, a predicate, or several."""

Item = TypeVar("Item", bound=ObjectResult)


def picked(
    items: Sequence[Item], picks: Iterable[Pick], keeps: bool, catalog: Catalog | None = None
) -> tuple[Item, ...]:
    """Return the items that match a pick, or unless `keeps` the others.

    A reference that matches nothing is refused, because it is probably misspelt.
    """
    known = (catalog or builtin_catalog()).joined(_guessed_types(items))
    found: set[int] = set()
    for pick in _flattened(picks):
        if isinstance(pick, str):
            found.update(_named(items, pick, known, must_be_one=keeps))
        elif isinstance(pick, ObjectResult):
            found.update(_same_as(items, pick))
        else:
            found.update(at for at, item in enumerate(items) if pick(item))
    return tuple(item for at, item in enumerate(items) if (at in found) == keeps)


def _flattened(picks: Iterable[Pick]) -> Iterator[OnePick]:
    for pick in picks:
        if isinstance(pick, str | ObjectResult) or callable(pick):
            yield pick
        elif isinstance(pick, Iterable) and not isinstance(pick, dict | bytes):
            yield from _flattened(pick)
        else:
            raise UsageError(
                'Expected a reference such as "deploy/web", an item or a function, not this '
                f"{type(pick).__name__}."
            )


def _named(items: Sequence[Item], text: str, catalog: Catalog, must_be_one: bool) -> list[int]:
    """Find the items that a reference names. A Namespace stands for its contents too."""
    pattern = ObjectPattern.parse(text)
    if not pattern.kind:
        raise UsageError(f"Expected KIND/NAME, such as deploy/{text}, not {text!r}.")
    matches = pattern.matcher(catalog)
    is_namespace = [type.kind for type in catalog.resolve(pattern.kind)] == [NAMESPACE]

    def is_meant(key: Key) -> bool:
        is_inside = is_namespace and key.namespace and fnmatchcase(key.namespace, pattern.name)
        return bool(is_inside) or matches(key)

    found = [at for at, item in enumerate(items) if is_meant(item.key)]
    if not found:
        hint = suggestion(pattern.name, {item.name for item in items})
        raise UsageError(f"There is no {text} among these objects.{hint}")
    places = sorted({items[at].namespace or "" for at in found})
    if must_be_one and len(places) > 1 and not (pattern.namespace or is_namespace or is_glob(text)):
        raise UsageError(
            f"There is a {text} in each of: {some_of(places)}. Write {places[0]}/{text}, or "
            f"*/{text} for all of them."
        )
    return found


def _same_as(items: Sequence[Item], pick: ObjectResult) -> list[int]:
    """Find an item of this result, or the items about the same object as another result's."""
    found = [at for at, item in enumerate(items) if item.name == pick.name and item.key == pick.key]
    if not found:
        raise UsageError(f"There is no {pick.key} among these objects.")
    return [at for at in found if items[at] == pick] or found


def _guessed_types(items: Sequence[Item]) -> list[ResourceType]:
    kinds = {(item.group, item.kind, bool(item.namespace)) for item in items}
    return [ResourceType(group, "", plural_of(kind), kind, scoped) for group, kind, scoped in kinds]
