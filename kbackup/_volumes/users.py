"""The Pods that use a claim, and what a mover takes over from them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig, each, key_of
from kbackup._kube.pods import claim_stems, is_finished, stem_of
from kbackup._kube.references import POD_SPEC_PATHS
from kbackup._model.volumes import MOVER_LABEL

WORKLOAD_KINDS = (
    "StatefulSet.apps",
    "Deployment.apps",
    "DaemonSet.apps",
    "DeploymentConfig.apps.openshift.io",
    "CronJob.batch",
    "Job.batch",
    "ReplicationController",
)


def claims_of(spec: Manifest | None) -> dict[str, str]:
    """Return for each claim that a Pod spec names, the name of its volume."""
    volumes = each(spec, "volumes")
    return {c: v["name"] for v in volumes if (c := dig(v, "persistentVolumeClaim", "claimName"))}


def is_active(pod: Manifest) -> bool:
    """Return whether a Pod is an application's, not a mover, and runs or is going to."""
    is_over = is_finished(pod)
    return not is_over and MOVER_LABEL not in (pod["metadata"].get("labels") or {})


def users_of(claim: str, pods: Iterable[Manifest]) -> list[Manifest]:
    return [pod for pod in pods if is_active(pod) and claim in claims_of(pod.get("spec"))]


def writers_of(claim: str, pods: Iterable[Manifest]) -> list[Manifest]:
    """Return the Pods that have reached a node, and do not ask for the claim read-only."""

    def may_write(pod: Manifest) -> bool:
        sources = each(pod, "spec", "volumes", "persistentVolumeClaim")
        is_placed = pod["spec"].get("nodeName") or dig(pod, "status", "phase") == "Running"
        return bool(is_placed) and any(
            s["claimName"] == claim and not s.get("readOnly") for s in sources
        )

    return list(filter(may_write, users_of(claim, pods)))


@dataclass(frozen=True)
class Workload:
    """The Pod spec that mounts a claim, or an empty one."""

    spec: Manifest = field(default_factory=dict)
    volume: str = ""
    """The claim's name within the spec."""
    user: int | None = None
    """The user that the Pod was seen to run as."""
    name: str = ""
    """The workload's name, which the claims of its replicas share."""
    labels: Manifest = field(default_factory=dict)

    @classmethod
    def of_pod(cls, pod: Manifest, claim: str) -> "Workload":
        plain = cls(pod["spec"], claims_of(pod["spec"])[claim])
        statuses = each(pod, "status", "containerStatuses")
        own = next((s for s in statuses if s["name"] == plain.container.get("name")), None)
        return cls(plain.spec, plain.volume, dig(own, "user", "linux", "uid"))

    @property
    def container(self) -> Manifest:
        containers = [*each(self.spec, "containers"), *each(self.spec, "initContainers")]
        mounts = ((c, mount) for c in containers for mount in each(c, "volumeMounts"))
        return next((c for c, mount in mounts if mount.get("name") == self.volume), {})

    @property
    def security(self) -> Manifest:
        """The Pod's security context, with the container's laid over it."""
        seen = {} if self.user is None else {"runAsUser": self.user}
        own = (item.get("securityContext") or {} for item in (self.spec, self.container))
        return seen | {name: value for context in own for name, value in context.items()}


def pod_template(manifest: Manifest) -> Manifest:
    """Return the metadata and spec of a Pod, or of a workload's Pods."""
    return dig(manifest, *POD_SPEC_PATHS[key_of(manifest).qualified_kind][:-1]) or {}


def workload_for(claim: str, manifest: Manifest) -> Workload | None:
    """Return the manifest's Workload if its Pods mount the claim, or else None."""
    template, name = pod_template(manifest), manifest["metadata"]["name"]
    volume = claim_stems(manifest).get(stem_of(claim)) or claims_of(template.get("spec")).get(claim)
    labels = dig(template, "metadata", "labels") or {}
    return Workload(template["spec"], volume, name=name, labels=labels) if volume else None


def could_mount(claim: str, found: Iterable[Manifest]) -> list[Key]:
    """Return the keys of the Pods and CronJobs that use a claim, or may start to at any time."""
    awake = (item for item in found if is_active(item) and not dig(item, "spec", "suspend"))
    return [key_of(item) for item in awake if workload_for(claim, item)]
