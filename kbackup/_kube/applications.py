"""Which application an object belongs to."""

from kbackup._kube.manifests import Manifest, dig, each

_LABELS = (
    "app.kubernetes.io/instance",
    "app.kubernetes.io/name",
    "app",
    "k8s-app",
    "app.kubernetes.io/part-of",
)
# A workload or a Service often has no labels of its own, but names those of its Pods.
_LABEL_PLACES = (
    ("metadata", "labels"),
    ("spec", "template", "metadata", "labels"),
    ("spec", "jobTemplate", "spec", "template", "metadata", "labels"),
    ("spec", "selector", "matchLabels"),
    ("spec", "selector"),
)


def application_of(manifest: Manifest, release: str = "") -> str | None:
    """Return the name of an object's Helm release, or else its app label or its owner's name.

    `release` is "namespace/name", as an `Entry` has it.
    """
    if name := release.partition("/")[2]:
        return name
    labelled = (dig(manifest, *place, label) for place in _LABEL_PLACES for label in _LABELS)
    owners = sorted(
        each(manifest, "metadata", "ownerReferences"), key=lambda one: not one.get("controller")
    )
    names = (*labelled, *(owner.get("name") for owner in owners))
    return next((name for name in names if name and isinstance(name, str)), None)
