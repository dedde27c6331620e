"""A StatefulSet's claims: it must neither make empty ones in their place nor delete them."""

from collections.abc import Iterable

from kbackup._base.text import some_of
from kbackup._kube.pods import claim_stems
from kbackup._rules.originals import is_updated, is_written
from kbackup.rules import Manifest, RestoreContext, controller_of, dig, each, rule

_CLAIM = "PersistentVolumeClaim"
# Bounds the work for a set with an absurd number of replicas.
_MOST_REPLICAS = 10_000


@rule("StatefulSet.apps")
def wait_for_claims(workload: Manifest, restore: RestoreContext) -> None:
    """Require a StatefulSet's claims first, or it would make empty ones with the same names."""
    for name in _claim_names(workload, _ordinals(workload)[:_MOST_REPLICAS]):
        restore.needs(_CLAIM, name, required=True)


@rule("StatefulSet.apps")
def refuse_to_delete_claims(workload: Manifest, restore: RestoreContext) -> None:
    """Fail a StatefulSet whose restore would make its controller delete claims.

    With `whenScaled: Delete`, the controller deletes the claims of each Pod outside the ordinals.
    """
    live = restore.existing
    if not _deletes_claims(workload):
        return
    if not is_written(restore):
        return
    if live and live["metadata"]["name"] != workload["metadata"]["name"]:
        return  # A transform has renamed it, and it is decided on again under that name.
    wanted = _ordinals(workload)
    given_up = sorted(n for n in _ordinals_in_use(workload, restore) if n not in wanted)
    claims = _claim_names(workload, given_up)
    if not claims:
        return
    existing = {claim["metadata"]["name"] for claim in restore.all_live(_CLAIM)}
    # A set with Pods has claims. If none is listed, they may not be read.
    if existing or (live and not dig(live, "status", "replicas")):
        claims = [name for name in claims if name in existing]
    if claims:
        restore.fail(
            f"its controller would delete {some_of(claims)}, with their data, because whenScaled "
            "is Delete. Scale it down yourself first. A restore can also keep the claims, with a "
            "--transform that sets spec.persistentVolumeClaimRetentionPolicy.whenScaled to Retain"
        )


@rule("StatefulSet.apps")
def warn_of_owned_claims_without_pods(workload: Manifest, restore: RestoreContext) -> None:
    """Warn of claims with no Pod that may stay owned when `whenDeleted` changes.

    The controller adopts or releases a claim only while the claim has a Pod.
    """
    live, policy = restore.existing, ("spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
    if not (live and is_updated(restore)):
        return
    deleted, deletes = (dig(side, *policy) == "Delete" for side in (live, workload))
    if deleted == deletes:
        return
    kept, present = (
        set(_claim_names(workload, _ordinals(side)[:_MOST_REPLICAS])) for side in (workload, live)
    )
    if not restore.may_read(_CLAIM):
        restore.warn("its claims cannot be listed; one without a Pod may stay owned by it")
    for claim in restore.all_live(_CLAIM):
        name, owners = claim["metadata"]["name"], each(claim, "metadata", "ownerReferences")
        is_owned = any(owner["uid"] == live["metadata"]["uid"] for owner in owners)
        if name not in kept and (name in present if deletes else is_owned):
            restore.warn(
                f"PersistentVolumeClaim {name} gets no Pod, but may stay owned by it, and then "
                "is deleted with it; to keep the claim, remove its owner reference"
            )


def _ordinals_in_use(workload: Manifest, restore: RestoreContext) -> set[int]:
    """Return the ordinals of the Pods that the restored set would have or adopt."""
    live = restore.existing
    ordinals = set(_ordinals(live)[:_MOST_REPLICAS]) if live else set()
    if live and _deletes_claims(live):  # The live set already deletes the claims of any other Pod.
        return ordinals
    if not restore.may_read("Pod"):
        return ordinals | _ordinals_of_claims(workload, restore)
    for pod in restore.all_live("Pod"):
        name, _, ordinal = pod["metadata"]["name"].rpartition("-")
        is_ours = live or not (controller_of(pod) or pod["metadata"].get("deletionTimestamp"))
        if is_ours and name == workload["metadata"]["name"] and ordinal.isdecimal():
            ordinals.add(int(ordinal))
    return ordinals


def _ordinals_of_claims(workload: Manifest, restore: RestoreContext) -> set[int]:
    """Return the ordinals of the set's live claims, each of which may have a Pod."""
    stems = {name.rpartition("-")[0] for name in _claim_names(workload, [0])}
    if stems and not restore.may_read(_CLAIM):
        restore.fail(
            "its controller may delete claims, because whenScaled is Delete, and neither Pods nor "
            "claims can be listed with these rights. Use rights that can list them. A restore can "
            "also set whenScaled to Retain, with a --transform"
        )
    names = (claim["metadata"]["name"].rpartition("-") for claim in restore.all_live(_CLAIM))
    return {int(ordinal) for stem, _, ordinal in names if stem in stems and ordinal.isdecimal()}


def _deletes_claims(workload: Manifest) -> bool:
    policy = dig(workload, "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled")
    return bool(policy == "Delete")


def _ordinals(workload: Manifest) -> range:
    first = dig(workload, "spec", "ordinals", "start") or 0
    replicas = dig(workload, "spec", "replicas")
    return range(first, first + (1 if replicas is None else replicas))


def _claim_names(workload: Manifest, ordinals: Iterable[int]) -> list[str]:
    stems = claim_stems(workload)
    return [f"{stem}-{ordinal}" for ordinal in ordinals for stem in stems]
