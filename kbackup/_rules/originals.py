"""Finding a copy's original, and the objects around it, in the target."""

from collections.abc import Iterable, Iterator

from kbackup._kube.manifests import key_of, kind_of
from kbackup.rules import Manifest, RestoreContext, controller_of


def is_updated(restore: RestoreContext) -> bool:
    """Return whether the manifest is the saved object, and is used to update the live one."""
    return restore.comparing and restore.side == "saved" and restore.updates_existing


def is_written(restore: RestoreContext) -> bool:
    """Return whether the manifest is the saved object, on its way to a create or an update."""
    return not restore.comparing or is_updated(restore)


def live_original(restore: RestoreContext) -> Manifest | None:
    """Return the live original of a copy, or the saved one if the live one may not be read.

    One that is being deleted counts, because its controller has yet to clean up after it.
    """
    kind, name, home = restore.source.qualified_kind, restore.source.name, restore.source.namespace
    if restore.may_read(kind, name, home):
        return restore.live(kind, name, home)
    return restore.saved(kind, name)


def has_live_controller(manifest: Manifest, restore: RestoreContext) -> bool:
    """Return whether the original's controller is there, or may be, as for an old ReplicaSet."""
    owner = controller_of(manifest)
    if owner is None:
        return False
    place = kind_of(owner), owner.get("name", ""), restore.source.namespace
    return not restore.may_read(*place) or restore.live(*place) is not None


def live_neighbours(
    manifest: Manifest, kinds: Iterable[str], restore: RestoreContext
) -> Iterator[Manifest]:
    """Yield the live objects in the namespace that a copy comes from.

    One of them may have taken the original's place.
    """
    home = restore.source.namespace
    if home != key_of(manifest).namespace:
        for kind in kinds:
            yield from restore.all_live(kind, home)


def live_strangers(
    manifest: Manifest, kinds: Iterable[str], restore: RestoreContext
) -> Iterator[Manifest]:
    """Yield the other objects that the caller may list, except this restore's copies.

    The original may have moved to any namespace.
    """
    own, home = key_of(manifest), restore.source.namespace
    origins = {new: old for old, new in restore.options.namespace_map.items()}
    origins[own.namespace] = home
    for kind in kinds:
        for place in ["*"] if restore.may_read(kind, namespace="*") else sorted(origins):
            for found in restore.all_live(kind, place):
                key = key_of(found)
                origin = origins.get(key.namespace)
                is_copy = key == own or (origin and restore.saved(kind, key.name, origin))
                if not is_copy and (origin or key.namespace != home):
                    yield found
