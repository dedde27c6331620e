"""Making a reference that holds a saved object's UID lead to that object in the target."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator

from kbackup._base.errors import ClusterError, DamagedError
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig, key_of
from kbackup._kube.uids import UidReference, has_uids, uid_references, uids_in
from kbackup._rules.context import Context, RuleInputs
from kbackup._rules.lookups import Lookup
from kbackup._rules.uid_ledger import NewUid


def follow_uids(manifest: Manifest, context: Context, inputs: RuleInputs) -> None:
    """Give each reference the UID that its object has in the target, or will have.

    A reference is certain if the backup has an object of its name with that very UID.
    """
    if not has_uids(manifest):
        return
    for reference in uid_references(manifest):
        names = _saved_names(reference, context.source, inputs)
        saved = next(filter(None, (referred_to(reference, *n, inputs.saved) for n in names)), None)
        if saved:
            _follow(reference, saved, context, inputs)
    context.note_uids(uid for _, uid in uids_in(manifest))


def referred_to(reference: UidReference, namespace: str, name: str, objects: Lookup) -> Key | None:
    """Return the object of this name that has the reference's UID, if there is one."""
    kind = reference.holder.get("kind") if reference.uid_field == "uid" else None
    for type in objects.catalog:
        if not kind or type.kind == kind:
            key = Key(type.group, type.kind, namespace if type.namespaced else "", name)
            with contextlib.suppress(DamagedError):
                if dig(objects.get(key), "metadata", "uid") == reference.uid:
                    return key
    return None


def align_uids(
    first: Manifest,
    second: Manifest,
    objects: tuple[Lookup, Lookup],
    is_compared: Callable[[Key], bool],
) -> None:
    """Give `second` the UIDs of `first` where each refers to its own side's object of one name.

    The second side may lack an object that is not compared, and then the name is enough.
    """
    namespace = key_of(first).namespace

    def place(reference: UidReference) -> tuple[str, str]:
        return reference.namespace or namespace, reference.name

    known: dict[tuple[str, str], list[tuple[Key, UidReference]]] = defaultdict(list)
    for each in uid_references(first):
        if key := referred_to(each, *place(each), objects[0]):
            known[place(each)].append((key, each))
    for each in uid_references(second) if known else ():
        own = referred_to(each, *place(each), objects[1])
        for key, twin in known.get(place(each), ()):
            is_alike = each.holder | {each.uid_field: twin.uid} == twin.holder
            if key == own or (is_alike and not (is_compared(key) or objects[1].get(key))):
                each.holder[each.uid_field] = twin.uid


def _saved_names(
    reference: UidReference, source: Key, inputs: RuleInputs
) -> Iterator[tuple[str, str]]:
    """Yield what the object may be called in the backup. A rule may have mapped its name."""
    renames, namespace = inputs.renames, reference.namespace or source.namespace
    namespaces = [old for old, new in renames.namespaces.items() if new == reference.namespace]
    names = [old for (_, old), new in renames.names.items() if new == reference.name]
    for each in (namespace, *namespaces):
        yield from ((each, name) for name in (reference.name, *names))


def _follow(reference: UidReference, saved: Key, context: Context, inputs: RuleInputs) -> None:
    place, old = (saved.qualified_kind, saved.name, saved.namespace), reference.uid
    restored = context.rewritten(*place) if context.selected(*place) else None
    key = key_of(restored) if restored else inputs.renames.target(saved)
    try:
        metadata = dig(inputs.live.get(key), "metadata") or {}
    except ClusterError:
        context.warn(f"it holds the saved UID of {saved}, which cannot be read in the target")
        return
    uid = "" if metadata.get("deletionTimestamp") else metadata.get("uid", "")
    # An object that this restore does not bring may be a stranger of the same name.
    is_linked = uid and any(uid == each.uid for each in uid_references(context.existing or {}))
    if not (restored or is_linked or uid == old):
        if not context.comparing:
            context.warn(f"it holds the saved UID of {saved}, which is not restored with it")
        context.use_new_uid(NewUid(saved, old, old))
        return
    holder = reference.holder
    holder[reference.uid_field] = planned = uid or f"(that of the restored {key})"
    holder[reference.name_field] = key.name
    if reference.namespace and key.namespace:
        holder[reference.namespace_field] = key.namespace
    context.use_new_uid(NewUid(saved, old, planned, key))
