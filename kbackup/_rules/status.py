"""The status that a restore writes."""

from kbackup._kube.manifests import Manifest, clone, each
from kbackup._model.redaction import field_changes
from kbackup._model.results import FieldChange
from kbackup._rules.engine import Prepared


def status_for(prepared: Prepared, live: Manifest) -> Manifest:
    """Return the saved status, with observedGeneration in the live object's numbers."""
    status, generation = clone(prepared.status or {}), live["metadata"].get("generation")
    for part in (status, *each(status, "conditions")):
        if "observedGeneration" in part and generation:
            was_current = part["observedGeneration"] == prepared.generation
            part["observedGeneration"] = generation if was_current else 0
    return status


def status_changes(prepared: Prepared, live: Manifest) -> tuple[FieldChange, ...]:
    """How the live status differs from the saved one, if the user asked for that back."""
    if not (prepared.status_asked_for and prepared.status):
        return ()
    before, after = {"status": live.get("status")}, {"status": status_for(prepared, live)}
    changes = field_changes(prepared.key, before, after)
    # The server leaves out an observedGeneration of 0.
    return tuple(c for c in changes if c.after or not c.path.endswith("observedGeneration"))
