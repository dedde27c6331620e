"""A project's UIDs and SELinux level, which its files carry and no other project may share."""

import base64
import re

from kbackup.rules import Manifest, Phase, RestoreContext, dig, drop, rule
from kbackup_plugins.openshift._fields import annotations, managers

SCC = "SecurityContextConstraints.security.openshift.io"
UIDS, GROUPS, LEVEL = (
    f"openshift.io/sa.scc.{name}" for name in ("uid-range", "supplemental-groups", "mcs")
)
FIRST_ALLOCATED = 1_000_000_000
"""Where the cluster begins to allocate. A range below this was chosen by someone."""

_ALLOCATION = "RangeAllocation.security.internal.openshift.io", "scc-uid"
_BLOCK = re.compile(r"([0-9]+)([/-])([0-9]+)")
_POOL = re.compile(r"([0-9]+)-([0-9]+)/([1-9][0-9]*)")
_SPARE_BLOCKS = 100
_LABEL_SYNCER = "pod-security-admission-label-synchronization-controller"


@rule("RangeAllocation.security.*openshift.io", stage="select")
def skip_allocations(_: Manifest, restore: RestoreContext) -> None:
    """Skip the record of allocated ranges. An older one would have them allocated twice."""
    restore.skip("the cluster keeps its own record of UID ranges")


@rule("Namespace")
def keep_uid_range_for_a_recovery(namespace: Manifest, restore: RestoreContext) -> None:
    """Keep a project's range, unless it is a copy or the range is now another project's."""
    saved, live = annotations(namespace).get(UIDS), annotations(restore.existing).get(UIDS)
    if saved and live and saved != live and not restore.is_copy and _has_claims(restore):
        restore.warn(
            f"its UID range is {live}, not the saved {saved}, "
            "so Pods may be unable to read their files"
        )
    if restore.comparing:
        _drop_range(namespace)
    elif saved and restore.is_copy:
        _allocate_anew(namespace, restore)
    elif saved and (holder := _holder_of(saved, restore.source.name, restore)):
        _allocate_anew(namespace, restore)
        if _has_claims(restore):
            restore.warn(
                f"the project {holder} has its UID range {saved}, so it gets another, and Pods "
                "may be unable to read their files; to share the range, create the namespace "
                "with its saved annotations first"
            )
    elif saved:
        restore.note(f"it keeps the UID range {saved}")
        _reserve(saved, restore)


@rule("Namespace")
def ignore_synced_levels(namespace: Manifest, restore: RestoreContext) -> None:
    """Ignore the Pod Security levels that the cluster derives from the accounts' constraints."""
    if not (other := restore.counterpart):
        return
    for field in ("labels", "annotations"):
        for name, value in list((namespace["metadata"].get(field) or {}).items()):
            is_same = value == dig(other, "metadata", field, name)
            versions = (namespace, other) if is_same else (namespace,)
            path = "f:metadata", f"f:{field}", f"f:{name}"
            if any(managers(version, *path) == {_LABEL_SYNCER} for version in versions):
                drop(namespace, "metadata", field, name)


def saved_range(restore: RestoreContext) -> Manifest:
    """Return the annotations of the object's saved project, if it had a range."""
    marks = annotations(restore.saved("Namespace", restore.source.namespace))
    return marks if UIDS in marks else {}


def live_range(restore: RestoreContext) -> Manifest:
    """Return the annotations of the project that it is restored into, if that has a range."""
    home = restore.source.namespace
    marks = annotations(restore.live("Namespace", restore.options.namespace_map.get(home, home)))
    return marks if UIDS in marks else {}


def enforces_ranges(restore: RestoreContext) -> bool:
    """Return whether the target is OpenShift. A project's admin may read only the project."""
    return bool(live_range(restore) or restore.live(SCC, "privileged"))


def gets_another_range(restore: RestoreContext) -> bool:
    """Return whether the object's project has, or will get, another range than it had."""
    home, saved = restore.source.namespace, saved_range(restore).get(UIDS)
    if not saved or not enforces_ranges(restore):
        return False
    if live := live_range(restore):
        return bool(live[UIDS] != saved)
    is_mapped = restore.options.namespace_map.get(home, home) != home
    return is_mapped or bool(_holder_of(saved, home, restore))


def ids_in(block: str | None) -> range:
    """Read the first block of an annotation, which is FIRST/COUNT or FIRST-LAST."""
    if not (found := _BLOCK.match(block or "")):
        return range(0)
    first, other = int(found[1]), int(found[3])
    return range(first, first + other if found[2] == "/" else other + 1)


def _has_claims(restore: RestoreContext) -> bool:
    return bool(restore.all_saved("PersistentVolumeClaim", restore.source.name))


def _drop_range(namespace: Manifest) -> None:
    for name in (UIDS, GROUPS, LEVEL):
        drop(namespace, "metadata", "annotations", name)


def _allocate_anew(namespace: Manifest, restore: RestoreContext) -> None:
    _drop_range(namespace)
    restore.note("it gets a new UID range")
    # By then, the ranges that other projects keep have been reserved.
    restore.phase = Phase.CONFIGURATION


def _holder_of(block: str, home: str, restore: RestoreContext) -> str:
    """Name a live project that has an allocated range, and did not share it in the backup."""
    wanted = ids_in(block)
    if wanted.start < FIRST_ALLOCATED:
        return ""
    for other in restore.all_live("Namespace"):
        name, held = str(other["metadata"]["name"]), ids_in(annotations(other).get(UIDS))
        if name == home or other["metadata"].get("deletionTimestamp"):
            continue
        overlaps = max(wanted.start, held.start) < min(wanted.stop, held.stop)
        if overlaps and annotations(restore.saved("Namespace", name)).get(UIDS) != block:
            return name
    return ""


def _reserve(block: str, restore: RestoreContext) -> None:
    """Enter the restored ranges in the allocator's bitmap.

    The allocator reads the projects only every eight hours, and until then would hand these
    ranges out again. When it does read them, it frees whatever was reserved in vain.
    """
    live = restore.live(*_ALLOCATION)
    if not live or not (pool := _POOL.fullmatch(live.get("range", ""))):
        return
    taken, own = _bitmap(live), _bit_of(block, pool)
    if not own & ~taken:
        return
    # The patch cannot merge, so it also covers what may be allocated before it is applied.
    for _ in range(_SPARE_BLOCKS):
        taken |= taken + 1
    # Only the first project's patch is applied, so each covers the whole backup.
    saved = restore.saved(*_ALLOCATION)
    if saved and saved.get("range") == live["range"]:
        taken |= _bitmap(saved)
    if not (saved and own & _bitmap(saved)) or own & ~taken:
        for project in restore.all_saved("Namespace"):
            taken |= _bit_of(annotations(project).get(UIDS), pool)
    data = base64.b64encode(taken.to_bytes((taken.bit_length() + 7) // 8, "big")).decode()
    restore.patch_first(*_ALLOCATION, [{"op": "add", "path": "/data", "value": data}])
    restore.note("the range is reserved, so that no new project gets it")


def _bitmap(allocation: Manifest) -> int:
    return int.from_bytes(base64.b64decode(allocation.get("data") or ""), "big")


def _bit_of(block: str | None, pool: re.Match[str]) -> int:
    """Return a block's bit in the bitmap, or 0 if it is outside the allocator's pool."""
    first, last, size = map(int, pool.groups())
    start = ids_in(block).start
    return 1 << (start - first) // size if first <= start <= last else 0
