"""An object without the server's noise, fit to be compared with another version of itself."""

import logging

from kbackup._kube.fields import only_declared
from kbackup._kube.identity import Key, is_builtin_group
from kbackup._kube.manifests import Manifest, clone, encode, kind_of
from kbackup._model.objects import ObjectSet
from kbackup._model.redaction import field_changes
from kbackup._model.results import FieldChange
from kbackup._rules.context import Verdict
from kbackup._rules.engine import Preparer
from kbackup._rules.lookups import NoObjects, SavedObjects
from kbackup._rules.metadata import without_server_fields
from kbackup._rules.registry import RuleRegistry

log = logging.getLogger("kbackup")


def preparer_for(snapshot: ObjectSet, rulebook: RuleRegistry) -> Preparer:
    return Preparer.plain(SavedObjects(snapshot), NoObjects(), rulebook)


def changes_between(
    key: Key, first: Manifest, second: Manifest, preparer: Preparer, show_secrets: bool
) -> tuple[FieldChange, ...]:
    """Return the fields that differ after cleaning."""
    owners = [_owners(first), _owners(second)]
    if owners[0] == owners[1] and encode(without_server_fields(first)) == encode(
        without_server_fields(second)
    ):
        return ()
    declared = ["uid" not in side["metadata"] for side in (first, second)]
    try:
        # Copies, because a rule that fails may have cleaned one side halfway.
        before, after = preparer.cleaned(key, clone(first)), preparer.cleaned(key, clone(second))
    except Verdict as verdict:
        log.warning("%s is compared as stored, without cleaning: %s.", key, verdict.reason)
        before, after = without_server_fields(first), without_server_fields(second)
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
    owners = []
    for key in sorted(Key.of(kind_of(each), each.get("name", "")) for each in references):
        owner = {"kind": key.kind, "name": key.name}
        # Built-in kinds have moved between groups, and stayed the same kind.
        if not is_builtin_group(key.group):
            owner["group"] = key.group
        owners.append(owner)
    return owners
