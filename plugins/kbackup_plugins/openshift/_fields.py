"""Reading the parts of a manifest that several of this pack's rules need."""

from kbackup.rules import Manifest, dig, each

POD_SPECS = {
    "Pod": ("spec",),
    "CronJob.batch": ("spec", "jobTemplate", "spec", "template", "spec"),
    "ControllerRevision.apps": ("data", "spec", "template", "spec"),
    **dict.fromkeys(
        (
            "Deployment.apps",
            "StatefulSet.apps",
            "DaemonSet.apps",
            "ReplicaSet.apps",
            "ReplicationController",
            "Job.batch",
            "DeploymentConfig.apps.openshift.io",
        ),
        ("spec", "template", "spec"),
    ),
}
"""Where each kind has its Pod spec."""


def pod_spec(kind: str, manifest: Manifest) -> Manifest:
    spec = dig(manifest, *POD_SPECS[kind])
    return spec if isinstance(spec, dict) else {}


def account_of(spec: Manifest) -> str:
    return spec.get("serviceAccountName") or "default"


def annotations(manifest: Manifest | None) -> Manifest:
    return dig(manifest, "metadata", "annotations") or {}


def labels(manifest: Manifest | None) -> Manifest:
    return dig(manifest, "metadata", "labels") or {}


def managers(manifest: Manifest, *path: str) -> set[str]:
    """Name the field managers that own something at a path, written as in `fieldsV1`."""
    entries = each(manifest, "metadata", "managedFields")
    return {
        entry.get("manager", "")
        for entry in entries
        if not entry.get("subresource") and dig(entry, "fieldsV1", *path) is not None
    }
