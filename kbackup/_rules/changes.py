"""Finding the fields that differ between two versions of an object, without server noise."""

import logging

from kbackup._kube.conversion.steps import in_one_version
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest
from kbackup._model.redaction import field_changes
from kbackup._model.results import FieldChange
from kbackup._rules.comparison import Comparison, is_same_as_stored, owner_names
from kbackup._rules.context import Rejection
from kbackup._rules.engine import RuleEngine
from kbackup._rules.metadata import without_server_fields

log = logging.getLogger("kbackup")


def changes_between(
    key: Key, first: Manifest, second: Manifest, engine: RuleEngine, show_secrets: bool
) -> tuple[FieldChange, ...]:
    """Return the fields that differ after cleaning, owners included."""
    first, second = in_one_version(first, second)
    owners = owner_names(first), owner_names(second)
    if owners[0] == owners[1] and is_same_as_stored(first, second, engine.status_is_data(key)):
        return ()
    comparison = engine.compare(key, first, second)
    if isinstance(comparison, Rejection):
        log.warning("%s is compared as stored, without cleaning: %s.", key, comparison.reason)
        comparison = Comparison.of(
            without_server_fields(first), without_server_fields(second), "", ""
        )
    # A manifest that never was in a cluster says nothing about the owners that it would get.
    if all(
        "uid" in side["metadata"] or names
        for side, names in zip((first, second), owners, strict=True)
    ):
        for side, names in zip((comparison.before, comparison.after), owners, strict=True):
            if names:
                side["metadata"]["ownerReferences"] = names
    changes = field_changes(key, comparison.before, comparison.after, show_secrets)
    # The version is only how an object was read. It is shown where it may explain other changes.
    return changes if any(change.path != "apiVersion" for change in changes) else ()
