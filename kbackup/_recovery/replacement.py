"""What must hold before an object is deleted to be created again."""

from kbackup._cluster.refusals import Refusal
from kbackup._model.identity import is_builtin_group
from kbackup._model.manifests import Manifest, clone, dig
from kbackup._recovery.context import Verdict
from kbackup._recovery.planning import Blueprint
from kbackup._recovery.writing import Write

# What a trial create meets only because the old object is still there.
_CAUSED_BY_THE_OLD_ONE = (
    "already allocated",
    "exceeded quota",
    "HealthCheck NodePort",
    "already marked as default",
)


def check_replaceable(blueprint: Blueprint, write: Write, live: Manifest, refusal: Refusal) -> None:
    """Raises a Verdict that names the immutable field and says what can be done."""
    problem = f"{', '.join(refusal.fields)} cannot be updated"
    type = write.type
    if reason := write.prepared.context.irreplaceable:
        raise Verdict("fail", f"{problem}, and it is never replaced: {reason}")
    if blueprint.options.existing != "replace":
        raise Verdict("fail", f"{problem}; --existing replace deletes and re-creates it")
    if (risk := _risk(write, live)) and type.id not in blueprint.selection.named_kinds:
        raise Verdict(
            "fail",
            f"{problem}. Deleting {risk} can destroy what stands behind it; "
            f"to replace it all the same, pass --kind {type.id}",
        )
    try:
        body = clone(write.prepared.body)
        if write.owners:
            body["metadata"]["ownerReferences"] = list(write.owners.values())
        blueprint.client.create(type, body, "kbackup", dry_run=True)
    except Refusal as trial:
        if trial.status != 409 and not any(
            text in trial.message for text in _CAUSED_BY_THE_OLD_ONE
        ):
            raise Verdict(
                "fail", f"{problem}, and it was not deleted, as the saved one is refused: {trial}"
            ) from None


def _risk(write: Write, live: Manifest) -> str:
    if not is_builtin_group(write.type.group):
        return "a custom resource"
    if write.type.id == "services" and dig(live, "spec", "type") == "LoadBalancer":
        return "a LoadBalancer Service"
    return "an object with finalizers" if live["metadata"].get("finalizers") else ""
