"""Refusing a mapping of images or storage classes that matches nothing in the backup."""

from collections.abc import Callable, Collection, Iterable, Iterator

from kbackup._base.errors import UsageError, suggestion
from kbackup._kube.identity import STORAGE_CLASS, Key, is_builtin_group
from kbackup._kube.manifests import Manifest, decode, each
from kbackup._kube.references import (
    CONTAINER_LISTS,
    POD_SPEC_PATHS,
    REFERRING_KINDS,
    kinds_referred_to,
    references,
)
from kbackup._model.objects import ObjectSet
from kbackup._model.restore_options import RestoreOptions
from kbackup._restore.plan.mentions import paths_of
from kbackup._restore.plan.old_values import Leftover, class_leftover, image_leftover

_Values = Callable[[str, Manifest], Iterable[str]]


def check_mappings(options: RestoreOptions, objects: ObjectSet) -> None:
    """Refuse a misspelt image or class, which would leave everything with the old one."""
    for old in options.image_map:
        leftover = image_leftover(old, ())
        images = _unless_matched(objects, POD_SPEC_PATHS, _images, leftover, str.startswith)
        if images is not None:
            starts = {image[:n] for image in images for n in _ends_of_parts(image)}
            raise UsageError(
                f"No image in the backup starts with {old!r}.{suggestion(old, starts)}"
            )
    for old in options.storage_class_map:
        if objects.find(Key.of(STORAGE_CLASS, old)):
            continue
        kinds = [kind for kind in REFERRING_KINDS if STORAGE_CLASS in kinds_referred_to(kind)]
        classes = _unless_matched(objects, kinds, _classes, class_leftover(old), str.__eq__)
        if classes is not None:
            raise UsageError(
                f"Nothing in the backup has the storage class {old!r}.{suggestion(old, classes)}"
            )


def _unless_matched(
    objects: ObjectSet,
    kinds: Collection[str],
    values_of: _Values,
    leftover: Leftover,
    matches: Callable[[str, str], bool],
) -> set[str] | None:
    """Return the values that these kinds have, or None if the mapping may apply to something.

    A mention in a custom resource counts, because a plugin may map it, and the plan warns if not.
    """
    seen, damaged = set[str](), list[object]()
    mapped = [type for type in objects.types if type.qualified_kind in kinds]
    custom = [type for type in objects.types if not is_builtin_group(type.group)]
    for type in (*mapped, *custom):
        for _, body in objects.read(objects.entries(type), lambda lost, _: damaged.append(lost)):
            if type.qualified_kind in kinds:
                values = set(values_of(type.qualified_kind, decode(body)))
                if any(matches(value, leftover.name) for value in values):
                    return None
                seen |= values
            elif leftover.needle.encode() in body and paths_of(leftover, decode(body)):
                return None
    return None if damaged else seen  # What is lost may have had it.


def _images(kind: str, manifest: Manifest) -> Iterator[str]:
    for field in CONTAINER_LISTS:
        for container in each(manifest, *POD_SPEC_PATHS[kind], field):
            yield str(container.get("image", ""))


def _classes(kind: str, manifest: Manifest) -> Iterator[str]:
    for target, _, _ in references(kind, manifest):
        if target.qualified_kind == STORAGE_CLASS:
            yield target.name


def _ends_of_parts(image: str) -> list[int]:
    return [at + 1 for at, character in enumerate(image) if character == "/"] + [len(image)]
