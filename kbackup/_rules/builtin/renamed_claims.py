"""A claim that is restored alone under a new name: no controller may take it for its own."""

from collections.abc import Iterator

from kbackup._base.text import some_of
from kbackup._kube.manifests import LAST_APPLIED, kind_of
from kbackup._kube.pods import claim_stems, stem_of
from kbackup._kube.references import POD_SPEC_PATHS
from kbackup.rules import Manifest, RestoreContext, drop, each, rule

# By these, Helm and `kubectl apply --prune` know the objects that they manage.
_MANAGER_ANNOTATIONS = ("meta.helm.sh/", "helm.sh/hook", LAST_APPLIED)


@rule("PersistentVolumeClaim", stage="rewrite")
def detach_a_renamed_claim(claim: Manifest, restore: RestoreContext) -> None:
    """Drop a renamed claim's owners, labels and Helm marks, unless what uses it is renamed too.

    It would be deleted with the original's owner. Operators adopt and delete claims by labels of
    their own choosing, so no label is known to be safe.
    """
    if claim["metadata"]["name"] == restore.source.name:
        return
    if any(restore.name(kind, name) != name for kind, name in _owners_and_users(claim, restore)):
        return
    metadata = claim["metadata"]
    marks = [n for n in metadata.get("annotations") or () if n.startswith(_MANAGER_ANNOTATIONS)]
    for name in marks:
        drop(metadata, "annotations", name)
    owners = [f"{o['kind']} {o['name']}" for o in each(metadata, "ownerReferences")]
    restore.leave_unowned()
    if owners:
        restore.note(f"{some_of(owners)} does not own it")
    if metadata.pop("labels", None) or marks:
        restore.note("it has no labels or marks by which a controller could adopt it")


def _owners_and_users(claim: Manifest, restore: RestoreContext) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of a saved claim's owners, and of the workloads that mount it."""
    name = restore.source.name
    for owner in each(claim, "metadata", "ownerReferences"):
        yield kind_of(owner), owner["name"]
    for kind, path in POD_SPEC_PATHS.items():
        for workload in restore.all_saved(kind):
            mounts = each(workload, *path, "volumes", "persistentVolumeClaim")
            is_named = any(mount.get("claimName") == name for mount in mounts)
            if is_named or stem_of(name) in claim_stems(workload):
                yield kind, workload["metadata"]["name"]
