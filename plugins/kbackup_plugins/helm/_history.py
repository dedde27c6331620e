"""Restoring a release over one whose history has gone another way.

Saved records written as they are would leave two revisions deployed, and Helm goes by the highest.
So the saved release becomes a new revision, as in `helm rollback`, and the live records stay.
"""

from dataclasses import dataclass

from kbackup.rules import Key, Manifest, RestoreContext, dig, rule
from kbackup_plugins.helm._copies import moved_release
from kbackup_plugins.helm._manifests import rendered_objects
from kbackup_plugins.helm._records import (
    UNREADABLE,
    history_of,
    is_record,
    label,
    pack,
    revision_of,
    unpack,
)
from kbackup_plugins.helm._versions import converted_release

_MOST_NAMED = 5


@dataclass(frozen=True)
class _Rollback:
    """How the saved release becomes the newest revision. Keys are those of the target."""

    saved_name: str
    name: str
    revision: int
    restored: list[Key]
    warnings: list[str]


@rule("Secret", "ConfigMap", stage="rewrite")
def continue_history(record: Manifest, restore: RestoreContext) -> None:
    """Leave one revision deployed: the one that the cluster's objects come from."""
    if not (is_record(record) and revision_of(record)):
        return
    if restore.options.prune and restore.updates_existing:
        return  # The later records are deleted, and the earlier ones put back.
    existing, is_deployed = restore.existing, _is_deployed(record)
    if existing and restore.options.existing == "fail":
        return
    if existing and not is_deployed:
        _keep_live_record(record, restore)
        return
    if not restore.may_read(record["kind"]):
        _refuse_unseen_history(record, restore)
    live = history_of(record, restore.all_live(record["kind"]))
    if not _has_diverged(live, restore):
        _keep_live_record(record, restore)
    elif is_deployed or revision_of(record) > revision_of(live[-1]):
        try:
            _join_rollback(record, live, restore)
        except UNREADABLE:
            restore.fail("a record of the release cannot be read, so it is not rolled back")


def _refuse_unseen_history(record: Manifest, restore: RestoreContext) -> None:
    """Fail a record that would be written into a history that may have gone another way."""
    live, updates = restore.existing, restore.updates_existing
    if live is None or (updates and not _is_same_revision(record, live)):
        restore.fail(
            f"the release's live history cannot be listed with these rights, and two revisions "
            f"might end up deployed. It needs the right to list {record['kind']}s"
        )


def _is_deployed(record: Manifest) -> bool:
    return label(record, "status") == "deployed"


def _has_diverged(live: list[Manifest], restore: RestoreContext) -> bool:
    """Whether a live record that Helm goes by is not in the backup as it is."""
    for record in (*live[-1:], *filter(_is_deployed, live)):
        saved = restore.saved(record["kind"], record["metadata"]["name"])
        if saved is None or not _is_same_revision(saved, record):
            return True
    return False


def _is_same_revision(saved: Manifest, live: Manifest) -> bool:
    """Whether both record one run of Helm, in one state. A damaged record is worth nothing."""
    if label(saved, "status") != label(live, "status"):
        return False
    if saved.get("data") == live.get("data"):
        return True
    try:
        first, second = (dig(unpack(each), "info", "last_deployed") for each in (saved, live))
    except UNREADABLE:
        return True
    return bool(first == second)


def _keep_live_record(record: Manifest, restore: RestoreContext) -> None:
    """Skip a record whose live version tells of something else, or is only packed differently."""
    live = restore.existing
    if live is None or not is_record(live) or live["data"] == record["data"]:
        return
    try:
        keeps = unpack(live) == unpack(record) or not _is_same_revision(record, live)
    except UNREADABLE:
        return
    if keeps:
        restore.skip("Helm keeps its own record of this revision")


def _join_rollback(record: Manifest, live: list[Manifest], restore: RestoreContext) -> None:
    """Write the deployed record as the newest revision, and any other only along with it."""
    rollback = _plan_rollback(record, live, restore)
    if restore.source.name != rollback.saved_name:
        if _is_deployed(record):
            restore.skip("a later revision of the backup is deployed too")
        restore.follows(record["kind"], rollback.name)
        return
    if rollback.revision != revision_of(record):
        _renumber(record, rollback)
        restore.note(f"it becomes revision {rollback.revision}, as in a rollback")
    for key in rollback.restored:
        restore.follows(key.qualified_kind, key.name, key.namespace)
    for deployed in filter(_is_deployed, live):
        restore.patch_first(record["kind"], deployed["metadata"]["name"], _superseding(deployed))
        restore.note(f"revision {revision_of(deployed)} becomes superseded")
    for warning in rollback.warnings:
        restore.warn(warning)


def _plan_rollback(record: Manifest, live: list[Manifest], restore: RestoreContext) -> _Rollback:
    """Work out the release's rollback, or skip the record where there is to be none."""
    newest, kind = live[-1], record["kind"]
    state = f"revision {revision_of(newest)} is {label(newest, 'status')} in the target"
    saved = history_of(record, restore.all_saved(kind))
    current = next(filter(_is_deployed, reversed(saved)), None)
    if current is None or not restore.selected(kind, current["metadata"]["name"]):
        restore.skip(f"{state}, and no deployed revision is restored")
    release, _ = moved_release(current, restore)
    deployed = list(filter(_is_deployed, live))
    if deployed == [newest] and _contents(converted_release(newest, restore)) == _contents(release):
        restore.skip(f"{state}, with the saved chart and values")
    # An uninstalled release is as good as missing: no live record has to change.
    is_missing = label(newest, "status") == "uninstalled" and not deployed
    if not restore.updates_existing and not is_missing:
        restore.skip(f"{state}; --existing update rolls the release back")

    restored, warnings = _check_objects(current, release, newest, restore)
    if label(newest, "status").startswith("pending"):
        warnings.append(f"{state}, so make sure that Helm is not still running")
    if current is not saved[-1]:
        later = f"revision {revision_of(saved[-1])} was {label(saved[-1], 'status')}"
        warnings.append(f"{later} in the backup, so some objects may come from that one")
    saved_name, revision = current["metadata"]["name"], revision_of(current)
    if revision <= revision_of(newest):
        revision = max(revision_of(newest), revision_of(saved[-1])) + 1
    name = f"{saved_name.rpartition('.v')[0]}.v{revision}"
    return _Rollback(saved_name, name, revision, restored, warnings)


def _contents(release: Manifest) -> list[object]:
    return [release.get(part) for part in ("chart", "config", "manifest")]


def _check_objects(
    current: Manifest, release: Manifest, newest: Manifest, restore: RestoreContext
) -> tuple[list[Key], list[str]]:
    """Return the release's objects that are restored, and warnings about the others."""
    home = restore.source.namespace
    wanted = _objects_of(release, restore.namespace(home))
    present = _objects_of(converted_release(newest, restore), restore.namespace(home))
    restored, left_out, changes_any = [], [], False
    for source in _objects_of(converted_release(current, restore), home):
        key = source._replace(namespace=restore.namespace(source.namespace))
        if key not in wanted:
            continue
        live = restore.live(key.qualified_kind, key.name, key.namespace)
        is_outdated = live is None or wanted[key] != present.get(key)
        if restore.selected(source.qualified_kind, source.name, source.namespace):
            restored.append(key)
            # A cluster-scoped object counts as selected even if it only comes along.
            saved = restore.saved(source.qualified_kind, source.name, source.namespace)
            changes_any |= is_outdated and bool(dig(saved, "metadata", "namespace"))
        elif is_outdated:
            left_out.append(key)
    if left_out and not changes_any:
        restore.skip(f"{_named(left_out)} not selected, so Helm's history is left as it is")
    warnings = []
    if left_out:
        warnings.append(f"{_named(left_out)} not restored, though Helm now says so")
    added = (key for key in present if key not in wanted)
    if extra := [k for k in added if restore.live(k.qualified_kind, k.name, k.namespace)]:
        warnings.append(f"{_named(extra)} not in the saved release, and left in the cluster")
    return restored, warnings


def _objects_of(release: Manifest, namespace: str) -> dict[Key, Manifest]:
    objects = rendered_objects(release.get("manifest") or "").items()
    return {key._replace(namespace=key.namespace or namespace): body for key, body in objects}


def _named(keys: list[Key]) -> str:
    """Such as "ConfigMap a, Service b are"."""
    names = ", ".join(f"{key.kind} {key.name}" for key in keys[:_MOST_NAMED])
    more = f" and {len(keys) - _MOST_NAMED} more" if len(keys) > _MOST_NAMED else ""
    return f"{names}{more} {'is' if len(keys) == 1 else 'are'}"


def _renumber(record: Manifest, rollback: _Rollback) -> None:
    release = unpack(record)
    description = f"Revision {revision_of(record)} restored from a backup"
    release["version"] = rollback.revision
    release.setdefault("info", {})["description"] = description
    record["data"]["release"] = pack(release, record["kind"])
    record["metadata"]["name"] = rollback.name
    record["metadata"]["labels"]["version"] = str(rollback.revision)


def _superseding(record: Manifest) -> list[Manifest]:
    """The JSON Patch that supersedes a record, unless Helm has run since it was read."""
    release, version = unpack(record), record["metadata"].get("resourceVersion")
    release.setdefault("info", {})["status"] = "superseded"
    return [
        {"op": "test", "path": "/metadata/resourceVersion", "value": version},
        {"op": "add", "path": "/metadata/labels/status", "value": "superseded"},
        {"op": "add", "path": "/data/release", "value": pack(release, record["kind"])},
    ]
