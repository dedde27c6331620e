"""Bare Pods: what the server and admission put into one, and will put there again."""

import re

from kbackup._kube.references import CONTAINER_LISTS
from kbackup.rules import Manifest, RestoreContext, dig, drop, each, rule


@rule("Pod")
def schedule_anew(pod: Manifest, restore: RestoreContext) -> None:
    """Admission fills in the priority itself, and refuses any other."""
    for field in ("priority", "preemptionPolicy", "ephemeralContainers"):
        drop(pod, "spec", field)
    if drop(pod, "spec", "nodeName"):
        restore.note("it is scheduled anew")
    finalizers = pod["metadata"].get("finalizers") or []
    finalizers[:] = [name for name in finalizers if name != "batch.kubernetes.io/job-tracking"]


@rule("Pod")
def drop_legacy_token_volume(pod: Manifest, _: RestoreContext) -> None:
    spec = pod.get("spec", {})
    generated = re.compile(re.escape(spec.get("serviceAccountName", "default")) + r"-token-\w{5}")
    for volume in list(each(spec, "volumes")):
        name = volume.get("name", "")
        if generated.fullmatch(name) and dig(volume, "secret", "secretName") == name:
            spec["volumes"].remove(volume)
            for container in (c for field in CONTAINER_LISTS for c in each(spec, field)):
                mounts = container.get("volumeMounts") or []
                mounts[:] = [mount for mount in mounts if mount["name"] != name]
