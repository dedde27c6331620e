"""An object without the server's noise, fit to be compared with another version of itself."""

from kbackup._archive.snapshot import Snapshot
from kbackup._model.fields import only_declared
from kbackup._model.identity import Key
from kbackup._model.manifests import Manifest, encode
from kbackup._model.results import FieldChange
from kbackup._model.secrecy import field_changes
from kbackup._recovery.context import Verdict
from kbackup._recovery.lookups import NoObjects, SavedObjects
from kbackup._recovery.metadata import essence
from kbackup._recovery.preparation import Preparer
from kbackup._recovery.rulebook import RuleBook


def preparer_for(snapshot: Snapshot, rulebook: RuleBook) -> Preparer:
    return Preparer.plain(SavedObjects(snapshot), NoObjects(), rulebook)


def changes_between(
    key: Key, first: Manifest, second: Manifest, preparer: Preparer, show_secrets: bool
) -> tuple[FieldChange, ...]:
    """Takes both manifests over."""
    owners = [_owners(first), _owners(second)]
    if owners[0] == owners[1] and encode(essence(first)) == encode(essence(second)):
        return ()
    declared = ["uid" not in side["metadata"] for side in (first, second)]
    try:
        before, after = preparer.cleaned(key, first), preparer.cleaned(key, second)
    except Verdict:
        before, after = essence(first), essence(second)
    for side, references in zip((before, after), owners, strict=True):
        if references:
            side["metadata"]["ownerReferences"] = references
    # A manifest that never was in a cluster lacks every default.
    if declared == [True, False]:
        after = only_declared(after, before)
    elif declared == [False, True]:
        before = only_declared(before, after)
    return field_changes(key, before, after, show_secrets)


def _owners(manifest: Manifest) -> list[Manifest]:
    """UIDs differ between clusters, and order means nothing."""
    references = manifest["metadata"].get("ownerReferences") or ()
    names = sorted((each.get("kind", ""), each.get("name", "")) for each in references)
    return [{"kind": kind, "name": name} for kind, name in names]
