"""Working out what one object would be, had some of its changes never been made."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

from kbackup._kube.fields import differences, same
from kbackup._kube.identity import Key
from kbackup._kube.manifests import LAST_APPLIED, Manifest, clone, drop
from kbackup._kube.three_way import ABSENT, Collision, merge, path_text, value_at
from kbackup._model.redaction import shown_changes
from kbackup._model.results import Conflict, identify
from kbackup._rules.metadata import pending_for

Clean = Callable[[Key, Manifest], Manifest]
"""Returns a copy of an object without what a diff ignores."""

# These describe the last change, so every later change rewrites them.
_BOOKKEEPING = (LAST_APPLIED, "kubernetes.io/change-cause", "kubectl.kubernetes.io/restartedAt")


class Rebase:
    """Follows an object's versions, and keeps what it would be without the skipped changes.

    Each other change is replayed, field by field. None stands for no object.
    """

    def __init__(self, key: Key, first: Manifest | None, clean: Clean) -> None:
        self.key, self._clean = key, clean
        self.first = self.actual = self.wanted = first
        self._collisions: tuple[Collision, ...] = ()

    def skip(self, version: Manifest | None) -> None:
        """Take note of a change that is reverted."""
        self.actual = version

    def replay(self, version: Manifest | None) -> None:
        """Take note of a change that stays. Where it meets a skipped one, it wins."""
        if version is not None and pending_for(version) is not None and self.actual is None:
            return  # A restore is bringing the object back, and has not finished.
        base, ours, self.actual = self.actual, self.wanted, version
        if version is None:
            if base is not None:
                self.wanted, self._collisions = None, ()
        elif base is not None and ours is not None:
            found: list[Collision] = []
            merge(self._contents(base), self._contents(ours), self._contents(version), found)
            self._collisions += tuple(found)
            self.wanted = _merged(base, ours, version)
        elif base is None:
            self.wanted = version
            self._collisions += (Collision((), ABSENT, self._contents(ours)),) if ours else ()
        elif not same(self._edited_part(base), self._edited_part(version)):
            self.wanted = version
            self._collisions += (Collision((), self._contents(base), ABSENT),)

    def up_to(self, live: Manifest | None) -> "Rebase":
        """Return a copy that also knows what has changed since the last recorded version."""
        rebase = copy(self)
        rebase.replay(live)
        if live is not None and rebase.actual is None:  # It is still unfinished.
            rebase.actual = live
        return rebase

    def conflicts(self, show_secrets: bool = False) -> list[Conflict]:
        """Return the fields that stay as a later change left them, and are not as before."""
        if not (self._collisions and self.actual and self.wanted):
            return []
        versions = [each for each in (self.first, self.actual) if each]
        now, wanted = self._contents(self.actual), self._contents(self.wanted)
        found: dict[str, Conflict] = {}
        for collision in self._collisions:
            if same(value_at(now, collision.path), value_at(wanted, collision.path)):
                for path, before, after, last in _fields_of(
                    collision, value_at(now, collision.path)
                ):
                    pairs = (path, before, after), (path, after, last)
                    old, new = shown_changes(self.key, pairs, show_secrets, (*versions,))
                    shown = {"before": old.before, "after": old.after, "now": new.after}
                    found.setdefault(path, Conflict(**identify(self.key), path=old.path, **shown))
        return list(found.values())

    def _contents(self, manifest: Manifest) -> Manifest:
        cleaned = self._clean(self.key, manifest)
        for holder in (("metadata",), ("spec", "template", "metadata")):
            for name in _BOOKKEEPING:
                drop(cleaned, *holder, "annotations", name)
            if not value_at(cleaned, (*holder, "annotations")):
                drop(cleaned, *holder, "annotations")
        return cleaned

    def _edited_part(self, manifest: Manifest) -> Manifest:
        contents = self._contents(manifest)
        drop(contents, "metadata", "finalizers")  # An operator adds its own to what it meets.
        return contents


def _fields_of(collision: Collision, now: Any) -> Iterator[tuple[str, Any, Any, Any]]:
    """Yield a conflict's path and three values, or for a whole object each field that differs."""
    before, after = collision.ours, collision.base
    if collision.path:
        if not same(before, now):
            before, after, now = (None if each is ABSENT else each for each in (before, after, now))
            yield path_text(collision.path), before, after, now
    elif after is ABSENT:
        yield from ((path, old, None, new) for path, old, new in differences(before, now))
    else:
        name = now["metadata"]["name"]
        changed = list(differences(after, now)) or [("metadata.name", name, name)]
        yield from ((path, None, old, new) for path, old, new in changed)


def _merged(base: Manifest, ours: Manifest, theirs: Manifest) -> Manifest:
    """Merge whole objects, so that each field goes back to the manager that had it."""
    merged = clone(merge(_by_manager(base), _by_manager(ours), _by_manager(theirs), []))
    entries = merged["metadata"].pop("managedFields", {})
    known = _by_manager(ours)["metadata"]["managedFields"]
    known |= _by_manager(theirs)["metadata"]["managedFields"]
    merged["metadata"]["managedFields"] = [
        known[name] | {"fieldsV1": entry["fieldsV1"]}
        for name, entry in entries.items()
        if entry.get("fieldsV1")
    ]
    return merged


def _by_manager(manifest: Manifest) -> Manifest:
    entries = manifest["metadata"].get("managedFields") or ()
    names = "manager", "operation", "apiVersion", "subresource"
    by_manager = {str([entry.get(name) for name in names]): entry for entry in entries}
    return {**manifest, "metadata": {**manifest["metadata"], "managedFields": by_manager}}
