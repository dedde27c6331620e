"""Crossplane: what stands for a cloud resource comes back paused, and is never doubled."""

from kbackup.rules import Manifest, RestoreContext, controller_of, dig, each, rule
from kbackup_plugins._shared import (
    annotation,
    as_saved,
    is_updated,
    keep_live,
    kind_of,
    label,
    live_original,
    put,
    will_exist,
)

_NAME = "crossplane.io/external-name"
_PAUSED = "crossplane.io/paused"
_CREATE = "crossplane.io/external-create-"
_REVISIONS = tuple(
    f"{package}Revision.pkg.crossplane.io" for package in ("Provider", "Configuration", "Function")
)
# Providers and users name their own groups, so these objects are known by their shape.
_ANY_GROUP = "*.*"


@rule("Lock.pkg.crossplane.io", "*ProviderConfigUsage.*", stage="select")
def skip_records(_: Manifest, restore: RestoreContext) -> None:
    restore.skip("it is Crossplane's own record, which it makes anew")


@rule("Operation.ops.crossplane.io", stage="select")
def skip_operations(_: Manifest, restore: RestoreContext) -> None:
    restore.skip("it is a one-shot request, and must not run again")


@rule(*_REVISIONS, stage="select")
def skip_revisions(revision: Manifest, restore: RestoreContext) -> None:
    if _is_made_again(restore.source.qualified_kind, revision, restore):
        restore.skip("Crossplane makes it from its package")


@rule(
    "Deployment.apps",
    "ClusterRole*.rbac.authorization.k8s.io",
    "*WebhookConfiguration.admissionregistration.k8s.io",
    stage="select",
)
def skip_runtime_of_revisions(manifest: Manifest, restore: RestoreContext) -> None:
    """Skip what runs a revision, or an old provider would run beside the new one."""
    if _has_skipped_revision(manifest, restore):
        restore.skip("Crossplane makes it from its package")


@rule("*")
def offer_to_new_revision(manifest: Manifest, restore: RestoreContext) -> None:
    """Leave the rest of a package, such as its CRDs, for the new revision to adopt."""
    if "ownerReferences" in manifest["metadata"] and _has_skipped_revision(manifest, restore):
        restore.leave_unowned()


def _has_skipped_revision(manifest: Manifest, restore: RestoreContext) -> bool:
    owner = controller_of(manifest)
    if owner is None or (kind := kind_of(owner)) not in _REVISIONS:
        return False
    return _is_made_again(kind, restore.saved(kind, owner["name"]), restore)


def _is_made_again(kind: str, revision: Manifest | None, restore: RestoreContext) -> bool:
    """Return False where users activate revisions, since only the revision holds their choice."""
    name = label(revision, "pkg.crossplane.io/package")
    package = restore.saved(kind.replace("Revision", ""), name) if name else None
    return bool(dig(package, "spec", "revisionActivationPolicy") != "Manual")


@rule("CompositeResourceDefinition.apiextensions.crossplane.io")
def serve_before_its_objects(definition: Manifest, restore: RestoreContext) -> None:
    restore.never_replace("deleting it would delete its composite resources")
    for names in ("names", "claimNames"):
        if plural := dig(definition, "spec", names, "plural"):
            restore.provides(f"{plural}.{dig(definition, 'spec', 'group')}")


@rule(_ANY_GROUP)
def come_back_paused(manifest: Manifest, restore: RestoreContext) -> None:
    """Pause a managed resource, composite or claim, and leave a live one as it is.

    Another control plane may manage the same cloud resource, or that may be gone.
    """
    if not (_is_managed(manifest) or _is_composite(manifest) or _is_claim(manifest)):
        return
    restore.never_replace("deleting it could destroy its cloud resources")
    if restore.comparing:
        keep_live(manifest, restore, "metadata", "annotations", _PAUSED)
    elif annotation(manifest, _PAUSED) == "true":
        restore.note("it was saved paused, and stays so")
    elif not _only_observes(manifest):
        put(manifest, "metadata", "annotations", _PAUSED, value="true")
        restore.warn(
            "it is paused. Once no other control plane manages its cloud resources, resume it "
            f"with `kubectl annotate KIND NAME {_PAUSED}-`"
        )


@rule(_ANY_GROUP)
def stand_for_one_cloud_resource(resource: Manifest, restore: RestoreContext) -> None:
    """Fail a managed resource that would lose its cloud resource, or share the original's."""
    if not _is_managed(resource):
        return
    if restore.comparing:
        _keep_live_identity(resource, restore)
    elif _only_observes(resource) or not restore.is_created:
        return
    elif restore.is_copy and (original := live_original(restore)):
        if _external_name(resource) in map(_external_name, (original, as_saved(restore))):
            restore.fail(
                "it would manage the original's cloud resource, and deleting it would destroy "
                f"that. With a --transform, give it another {_NAME}, or set "
                "spec.managementPolicies to Observe alone"
            )
    elif not annotation(resource, _NAME) and _may_be_created(as_saved(restore)):
        restore.fail(
            f"it was saved before it had its {_NAME}, so its provider could create a second "
            "cloud resource. Set that annotation with a --transform, or use a later backup"
        )


def _keep_live_identity(resource: Manifest, restore: RestoreContext) -> None:
    """Keep an update from pointing the live object at another cloud resource."""
    saved, live = annotation(resource, _NAME), annotation(restore.existing, _NAME)
    if is_updated(restore) and saved and live and saved != live and not restore.is_copy:
        restore.warn(f"it keeps the live {_NAME} {live}, and not the saved {saved}")
    for name in (_NAME, *(_CREATE + step for step in ("pending", "succeeded", "failed"))):
        keep_live(resource, restore, "metadata", "annotations", name)


def _external_name(resource: Manifest) -> str:
    return str(annotation(resource, _NAME) or dig(resource, "metadata", "name"))


def _may_be_created(resource: Manifest) -> bool:
    """Return whether a create began that is not known to have failed, and it has no name yet."""
    pending, succeeded, failed = (
        annotation(resource, _CREATE + step) or "" for step in ("pending", "succeeded", "failed")
    )
    return not annotation(resource, _NAME) and bool(succeeded or pending > failed)


@rule(_ANY_GROUP)
def follow_what_it_composes(manifest: Manifest, restore: RestoreContext) -> None:
    """Create a claim after its composite, and a composite after its resources.

    Each would otherwise make the missing ones anew. An update keeps the live references.
    """
    if _is_claim(manifest):
        path: tuple[str, ...] = ("spec", "resourceRef")
    elif _is_composite(manifest):
        path = (*_settings(manifest), "resourceRefs")
    else:
        return
    keep_live(manifest, restore, *path)
    if not restore.is_created:
        return
    references = [reference for reference in each(manifest, *path) if reference.get("name")]
    # Only a namespaced composite in another namespace has copies of what it refers to.
    is_moved = manifest["metadata"].get("namespace", "") != restore.source.namespace
    is_shared = restore.is_copy and (_is_claim(manifest) or not is_moved)
    if is_shared and any(saved in references for saved in each(as_saved(restore), *path)):
        restore.fail(
            f"its {'.'.join(path)} names what belongs to the original. Restore it under its own "
            "name, or remove that field with a --transform to get new cloud resources"
        )
    for reference in references:
        kind, name, namespace = kind_of(reference), reference["name"], reference.get("namespace")
        restore.needs(kind, name, namespace and restore.namespace(namespace), required=True)
        if not will_exist(restore, kind, name, namespace):
            restore.warn(f"its {kind} {name} is missing, so resuming it makes a new one")
    for field, kind in (
        ("compositionRef", "Composition"),
        ("compositionRevisionRef", "CompositionRevision"),
    ):
        if name := dig(manifest, *_settings(manifest), field, "name"):
            restore.needs(f"{kind}.apiextensions.crossplane.io", name)


def _settings(manifest: Manifest) -> tuple[str, ...]:
    """Return the path of Crossplane's own fields, which version 2 has moved."""
    return ("spec", "crossplane") if dig(manifest, "spec", "crossplane") else ("spec",)


def _has_finalizer(manifest: Manifest, name: str) -> bool:
    return name in (manifest["metadata"].get("finalizers") or ())


def _is_managed(manifest: Manifest) -> bool:
    if _has_finalizer(manifest, "finalizer.managedresource.crossplane.io"):
        return True
    return dig(manifest, "spec", "forProvider") is not None and not (
        _is_composite(manifest) or _is_claim(manifest)
    )


def _is_composite(manifest: Manifest) -> bool:
    if _has_finalizer(manifest, "composite.apiextensions.crossplane.io"):
        return True
    settings = dig(manifest, *_settings(manifest))
    return bool(dig(settings, "resourceRefs") and dig(settings, "compositionRef"))


def _is_claim(manifest: Manifest) -> bool:
    if _has_finalizer(manifest, "finalizer.apiextensions.crossplane.io"):
        return True
    return bool(dig(manifest, "spec", "resourceRef") and dig(manifest, "spec", "compositionRef"))


def _only_observes(resource: Manifest) -> bool:
    return bool(dig(resource, "spec", "managementPolicies") == ["Observe"])
