"""Flux: a copy is neither pruned with the original nor reconciled onto it."""

from kbackup.rules import Manifest, Phase, RestoreContext, dig, drop, each, rule

_KUSTOMIZATION = "Kustomization.kustomize.toolkit.fluxcd.io"
_HELM_RELEASE = "HelmRelease.helm.toolkit.fluxcd.io"
_AUTOMATION = "ImageUpdateAutomation.image.toolkit.fluxcd.io"


@rule("*", stage="rewrite")
def move_owner_labels(manifest: Manifest, restore: RestoreContext) -> None:
    """They follow an owner whose namespace is mapped. Any other copy has no owner."""
    labels = manifest["metadata"].get("labels")
    if not (labels and restore.is_copy):
        return
    for group in ("kustomize.toolkit.fluxcd.io", "helm.toolkit.fluxcd.io"):
        old = labels.get(f"{group}/namespace")
        if old is None:
            continue
        if restore.namespace(old) != old:
            labels[f"{group}/namespace"] = restore.namespace(old)
        else:
            drop(manifest, "metadata", "labels", f"{group}/namespace")
            drop(manifest, "metadata", "labels", f"{group}/name")
            restore.note("the copy does not carry the labels by which Flux prunes")


@rule(_HELM_RELEASE, stage="rewrite")
def keep_release_name(release: Manifest, restore: RestoreContext) -> None:
    """By default it begins with the target namespace, and Helm's records have the old one."""
    spec = release.get("spec") or {}
    target = spec.get("targetNamespace")
    if not target or spec.get("releaseName") or spec.get("kubeConfig"):
        return
    if restore.namespace(target) != target:
        # Flux shortens a long name, and the history has the result.
        names = (revision.get("name") for revision in each(release, "status", "history"))
        spec["releaseName"] = next(names, None) or f"{target}-{restore.source.name}"


@rule(_KUSTOMIZATION, _HELM_RELEASE, _AUTOMATION, stage="rewrite")
def map_namespaces(manifest: Manifest, restore: RestoreContext) -> None:
    spec = manifest.get("spec") or {}
    paths = [("sourceRef",), ("chartRef",), ("chart", "spec", "sourceRef"), ("dependsOn",)]
    fields = [(reference, "namespace") for path in paths for reference in each(spec, *path)]
    if not spec.get("kubeConfig"):  # Else they are another cluster's.
        fields += [(spec, "targetNamespace"), (spec, "storageNamespace")]
        fields += [(check, "namespace") for check in each(spec, "healthChecks")]
    for holder, field in fields:
        if (old := holder.get(field)) and restore.namespace(old) != old:
            holder[field] = restore.namespace(old)
            restore.note("the namespaces in its spec are mapped")


@rule(_KUSTOMIZATION, _HELM_RELEASE, _AUTOMATION, stage="rewrite")
def suspend(manifest: Manifest, restore: RestoreContext) -> None:
    """Its source still names the original's objects. Suspended, it also deletes nothing."""
    if restore.is_copy:
        drop(manifest, "status")  # Its inventory is what Flux prunes.
    if dig(manifest, "spec", "suspend") or not (restore.is_copy or restore.options.paused):
        return
    manifest.setdefault("spec", {})["suspend"] = True
    if not restore.is_copy:
        restore.note("it is suspended, or Flux would start the paused workloads")
    elif not restore.comparing:
        restore.warn(
            "it is suspended, since its source may name the original's objects; "
            "check that before `flux resume`"
        )


@rule(_KUSTOMIZATION, _HELM_RELEASE)
def reconcile_last(_: Manifest, restore: RestoreContext) -> None:
    """Otherwise Flux would make claims and releases anew before the saved ones are back."""
    restore.phase = Phase.ADMISSION
