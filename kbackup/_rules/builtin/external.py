"""Balancers, addresses, DNS names and storage: a copy claims none that its live original holds.

The rules run after the transforms, which may give the copy claims of its own.
"""

from collections.abc import Iterable
from itertools import takewhile

from kbackup._base.text import some_of
from kbackup._kube.external_claims import (
    CLAIMING_KINDS,
    TARGET_GROUP_BINDINGS,
    ExternalClaim,
    external_claims_of,
)
from kbackup._kube.inline_volumes import inline_volumes
from kbackup._kube.manifests import LAST_APPLIED, key_of, kind_of
from kbackup._kube.nested_values import JSON, Path, values_at, without
from kbackup._kube.references import POD_SPEC_PATHS
from kbackup._rules.originals import (
    has_live_controller,
    is_written,
    live_neighbours,
    live_original,
    live_strangers,
)
from kbackup.rules import Manifest, RestoreContext, controller_of, dig, drop, each, rule

# kube-vip takes these as a request for DHCP.
_NO_ADDRESS = {"0.0.0.0", "::"}
_AWS_STACK_LABELS = ("service.k8s.aws/stack", "ingress.k8s.aws/stack", "gateway.k8s.aws")
_WORKLOADS = [k for k in POD_SPEC_PATHS if k not in ("PodTemplate", "ControllerRevision.apps")]
_METALLB = ("metallb.io/", "metallb.universe.tf/")


@rule(*TARGET_GROUP_BINDINGS, "ServiceNetworkEndpointGroup.networking.gke.io", stage="select")
def skip_generated_bindings(manifest: Manifest, restore: RestoreContext) -> None:
    """Skip a copy's generated backend bindings.

    Each stands for a group of backends in the cloud, which deleting the binding would empty.
    """
    labels = manifest["metadata"].get("labels") or {}
    is_generated = restore.source.qualified_kind not in TARGET_GROUP_BINDINGS or any(
        label.startswith(_AWS_STACK_LABELS) for label in labels
    )
    if restore.is_copy and is_generated:
        restore.skip("it stands for the original's backends, and its controller makes the copy's")


@rule(*CLAIMING_KINDS)
def release_external_claims(manifest: Manifest, restore: RestoreContext) -> None:
    """Remove from a copy the balancers, addresses and names that its original holds.

    A cloud controller would give the copy the original's balancer, and delete both together.
    """
    live = restore.existing if restore.comparing else None
    if not restore.is_copy or restore.side != "saved":
        return
    kind = restore.source.qualified_kind
    claims = [claim for claim in external_claims_of(kind) if _values([manifest, live], [claim])]
    if not claims:
        return
    original = live_original(restore)
    holders = [original, *live_neighbours(manifest, [kind], restore)]
    held = _values(holders, external_claims_of(kind)) | _addresses(holders)
    saved = _values([restore.saved(kind, restore.source.name)], claims)
    is_beside = original is not None or has_live_controller(manifest, restore)
    if not is_beside:
        strangers: list[Manifest | None] = [*live_strangers(manifest, [kind], restore)]
        exclusive = (claim for claim in external_claims_of(kind) if not claim.is_for_sharing)
        held |= _values(strangers, exclusive) | _addresses(strangers)
    unwanted = held | saved if is_beside else held

    released = _having(manifest, claims, unwanted)
    if is_written(restore):
        _hold_back([claim for claim in released if not _values([live], [claim])], manifest, restore)
    _release(manifest, claims, unwanted)
    if released:
        _stay_in_pool(manifest)
    if live is None:
        _explain_release(manifest, released, restore)
    else:
        _keep_own_claims(manifest, live, claims if is_beside else released)
        _keep_assigned_claims(manifest, live, claims, saved)
    if released and kind == "Service":
        _drop_idle_traffic_policy(manifest)
    if shared := _having(live, claims, held):
        restore.warn(
            f"it already has the original's {_named(shared)}, and deleting it may delete that"
        )
    kept = _having(manifest, claims, saved - _values([live], claims))
    if kept and is_written(restore):
        restore.warn(
            f"it keeps {_named(kept)}, since the original is not in this cluster. "
            "If that runs in another, this one may take its traffic"
        )


@rule(*_WORKLOADS)
def hold_back_shared_storage(manifest: Manifest, restore: RestoreContext) -> None:
    """Fail or warn of a copy whose Pods would write to the original's inline volumes."""
    kind = restore.source.qualified_kind
    if not (restore.is_copy and is_written(restore)):
        return
    written = inline_volumes(kind, restore.existing) if _runs(restore.existing) else []
    known = {v.data for v in written if v.is_writable}
    volumes = [v for v in inline_volumes(kind, manifest) if v.is_writable and v.data not in known]
    if not volumes or _starts_nothing(manifest, restore):
        return
    original, as_saved = live_original(restore), restore.saved(kind, restore.source.name)
    saved = {v.data for v in inline_volumes(kind, as_saved)}
    held = {v.data for v in inline_volumes(kind, original)}
    if original is not None or has_live_controller(manifest, restore):
        held |= saved
    elif any(v.type != "hostPath" for v in volumes):
        others = live_neighbours(manifest, _WORKLOADS, restore)
        for other in (*others, *live_strangers(manifest, [kind], restore)):
            held |= saved & {v.data for v in inline_volumes(key_of(other).qualified_kind, other)}
    for volume in volumes:
        what = f"its {volume.type} volume {volume.name}"
        if volume.type == "hostPath":
            if volume.data in held:
                restore.warn(f"on a node that both use, {what} is the original's too")
        elif volume.data not in held:
            if volume.data in saved:
                restore.warn(
                    f"{what} is the original's, which is not in this cluster. If that runs in "
                    "another, both write to the same data"
                )
        elif restore.options.paused:
            restore.warn(f"{what} is the original's, so change it before you start it")
        else:
            restore.fail(
                f"it would write to the original's data in {what}. Give it other storage or make "
                "that readOnly with a --transform, or restore it with --paused"
            )


def _starts_nothing(workload: Manifest, restore: RestoreContext) -> bool:
    """Return whether the workload is a finished Job, or runs only if its controller does."""
    kind, owner = restore.source.qualified_kind, controller_of(workload)
    if kind == "Job.batch":
        met = {c["type"] for c in each(workload, "status", "conditions") if c["status"] == "True"}
        return not met.isdisjoint(("Complete", "Failed"))
    if owner and kind in ("Pod", "ReplicaSet.apps"):
        return restore.selected(kind_of(owner), owner["name"])
    return False


def _runs(workload: Manifest | None) -> bool:
    return dig(workload, "spec", "replicas") != 0 and not dig(workload, "spec", "suspend")


def _drop_idle_traffic_policy(service: Manifest) -> None:
    """Drop `externalTrafficPolicy` from a Service that is not exposed.

    The server adds the field for external IPs, and refuses it on such a Service.
    """
    is_exposed = dig(service, "spec", "type") in ("NodePort", "LoadBalancer")
    if not (is_exposed or dig(service, "spec", "externalIPs")):
        drop(service, "spec", "externalTrafficPolicy")


def _having(
    manifest: Manifest | None, claims: list[ExternalClaim], values: set[str]
) -> list[ExternalClaim]:
    return [claim for claim in claims if _values([manifest], [claim]) & values]


def _values(manifests: Iterable[Manifest | None], claims: Iterable[ExternalClaim]) -> set[str]:
    found = list(manifests)
    return {value for claim in claims for value in values_at(found, claim.path)} - _NO_ADDRESS


def _addresses(holders: list[Manifest | None]) -> set[str]:
    assigned = values_at(holders, ("status", "loadBalancer", "ingress", "ip"))
    return assigned | values_at(holders, ("status", "addresses"))


def _hold_back(claims: list[ExternalClaim], manifest: Manifest, restore: RestoreContext) -> None:
    for claim in claims:
        if danger := claim.danger(
            manifest, lambda: restore.all_saved(restore.source.qualified_kind)
        ):
            restore.fail(
                f"it has the original's {_named([claim])}, and {danger}. "
                "Give it its own with a --transform, or leave it out"
            )


def _release(manifest: Manifest, claims: list[ExternalClaim], unwanted: set[str]) -> None:
    """Remove the claims, also from what `kubectl apply` takes to be the last applied manifest."""
    for claim in claims:
        for path in (claim.path, ("metadata", "annotations", LAST_APPLIED, JSON, *claim.path)):
            manifest.update(without(manifest, path, unwanted))


def _stay_in_pool(service: Manifest) -> None:
    """Pin a Service to the MetalLB pool of its old address.

    MetalLB would otherwise take an address from any pool, a public one too.
    """
    annotations = service["metadata"].get("annotations") or {}
    if not any(prefix + "address-pool" in annotations for prefix in _METALLB):
        for prefix in _METALLB:
            if pool := annotations.get(prefix + "ip-allocated-from-pool"):
                annotations[prefix + "address-pool"] = pool


def _keep_own_claims(manifest: Manifest, live: Manifest, claims: list[ExternalClaim]) -> None:
    """Keep the address or name that the live copy has, where the manifest sets none."""
    for claim in claims:
        if not _values([manifest], [claim]):
            _take_live_value(manifest, live, claim)


def _keep_assigned_claims(
    manifest: Manifest, live: Manifest, claims: list[ExternalClaim], saved: set[str]
) -> None:
    """Keep the live values of the claims that a controller assigns.

    They are never updated, not even once the original is gone.
    """
    for claim in claims:
        if claim.is_assigned and _values([manifest], [claim]) <= saved:
            manifest.update(without(manifest, claim.path, saved))
            _take_live_value(manifest, live, claim)


def _take_live_value(manifest: Manifest, live: Manifest, claim: ExternalClaim) -> None:
    if not _values([live], [claim]):
        return
    holder, source = manifest, live
    for step in _field(claim):
        source = source[step]
        if not isinstance(source, dict):
            holder[step] = source
            return
        holder[step] = holder.get(step) or {}
        holder = holder[step]


def _explain_release(
    manifest: Manifest, released: list[ExternalClaim], restore: RestoreContext
) -> None:
    if not released:
        return
    advice = "; --map-host gives it another host" if any(c.is_host for c in released) else ""
    restore.warn(f"it comes without {_named(released)}, which the original holds{advice}")
    if dig(manifest, "metadata", "annotations", "meta.helm.sh/release-name"):
        restore.warn("a Helm upgrade or rollback brings that back, unless its values leave it out")


def _field(claim: ExternalClaim) -> Path:
    return tuple(takewhile(lambda step: step != JSON, claim.path))


def _named(claims: list[ExternalClaim]) -> str:
    names = (path[-1] if "annotations" in path else ".".join(path) for path in map(_field, claims))
    return some_of(dict.fromkeys(names), 10)
