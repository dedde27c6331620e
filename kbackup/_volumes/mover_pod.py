"""The Pod that moves one claim's files."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal

from kbackup._archive.records import digest
from kbackup._kube.manifests import Manifest, clone, dig, each
from kbackup._kube.selectors import Selector
from kbackup._model.volumes import MOVER_LABEL
from kbackup._volumes.users import Workload

Verb = Literal["init", "check", "read", "save", "fill"]
"""Only `save` and `fill` touch the claim, and only `save` writes to the repository."""

DATA = "/data"
OWN_FILES = "/run/kbackup"
USERS_FILES = "/credentials"
NAME_LABEL = "kbackup.io/mover-name"

_NOBODY = 65532
_REPLICAS_LABEL = "kbackup.io/mover-for"
# A sidecar would keep the Pod from ever finishing.
_NO_MESH_LABELS = {
    "sidecar.istio.io/inject": "false",
    "istio.io/dataplane-mode": "none",
    "kuma.io/sidecar-injection": "disabled",
}
_ANNOTATIONS = {
    "sidecar.istio.io/inject": "false",
    "linkerd.io/inject": "disabled",
    "consul.hashicorp.com/connect-inject": "false",
    "appmesh.k8s.aws/sidecarInjectorWebhook": "disabled",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}
_REQUESTS = {"cpu": "100m", "memory": "128Mi"}
_LIMITS = {"cpu": "1", "memory": "1Gi"}


@dataclass(frozen=True)
class Task:
    """What one mover is to do."""

    verb: Verb
    name: str
    """Of its Job and Secret."""
    namespace: str
    claim: str
    workload: Workload
    variables: dict[str, str]
    """They go into the Secret."""
    node: str = ""
    """Where a Pod uses the claim."""
    is_shared: bool = False
    """The claim's access modes let several nodes mount it."""
    may_be_root: bool = True


@dataclass(frozen=True)
class Access:
    """What gives a mover its credentials, beside its own Secret."""

    image: str
    secret: str = ""
    account: str = ""


def mover_pod(task: Task, access: Access, *, as_root: bool, with_limits: bool) -> Manifest:
    """Build the Pod's metadata and spec."""
    is_saving, workload = task.verb != "fill", task.workload
    secrets = {OWN_FILES: task.name} | ({USERS_FILES: access.secret} if access.secret else {})
    volumes: dict[str, Manifest] = {
        DATA: {"persistentVolumeClaim": {"claimName": task.claim, "readOnly": is_saving}},
        "/tmp": {"emptyDir": {}},
        **{path: {"secret": {"secretName": name}} for path, name in secrets.items()},
    }
    names = {path: path.rpartition("/")[2] for path in volumes}
    container = {
        "name": "mover",
        "image": access.image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", files(__package__).joinpath("mover.sh").read_text("ascii")],
        # The last wins, so the user's Secret cannot send the data elsewhere by mistake.
        "envFrom": [{"secretRef": {"name": name}} for name in reversed(secrets.values())],
        "volumeMounts": [
            {"name": name, "mountPath": path, "readOnly": is_saving and path == DATA}
            for path, name in names.items()
        ],
        "resources": {"requests": _REQUESTS} | ({"limits": _LIMITS} if with_limits else {}),
        "securityContext": {"allowPrivilegeEscalation": False}
        | ({} if as_root else {"capabilities": {"drop": ["ALL"]}}),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 10,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "serviceAccountName": access.account or None,
        "imagePullSecrets": workload.spec.get("imagePullSecrets"),
        "securityContext": _identity(task, as_root),
        "containers": [container],
        "volumes": [{"name": names[path], **source} for path, source in volumes.items()],
        **_placement(task),
    }
    labels = {MOVER_LABEL: task.verb, NAME_LABEL: task.name, _REPLICAS_LABEL: _replicas(workload)}
    return {
        "metadata": {"labels": labels | _NO_MESH_LABELS, "annotations": _ANNOTATIONS},
        "spec": spec,
    }


def _identity(task: Task, as_root: bool) -> Manifest:
    theirs = task.workload.security
    # With other SELinux options than the workload's, the runtime would relabel its live files.
    own = {
        "seLinuxOptions": theirs.get("seLinuxOptions"),
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    if as_root:
        return own | {"runAsUser": 0, "runAsGroup": 0}
    user, groups = theirs.get("runAsUser") or _NOBODY, list(theirs.get("supplementalGroups") or ())
    own |= {"runAsNonRoot": True, "runAsUser": user, "runAsGroup": theirs.get("runAsGroup")}
    if task.verb == "fill":
        return own | {"supplementalGroups": groups, "fsGroup": theirs.get("fsGroup", user)}
    # As fsGroup, it would have the kubelet change the owner of live files.
    return own | {
        "supplementalGroups": groups + ([theirs["fsGroup"]] if "fsGroup" in theirs else [])
    }


def _placement(task: Task) -> Manifest:
    spec = task.workload.spec
    placement = {"tolerations": spec.get("tolerations")}
    if task.verb != "fill":
        return placement | {"nodeName": None if task.is_shared else task.node or None}
    # It is the volume's first consumer, and so decides where the workload can run.
    affinity = clone(spec.get("affinity") or {})
    spread = [clone(c) for c in each(spec, "topologySpreadConstraints")]
    for term in (*_terms(affinity.get("podAntiAffinity")), *spread):
        selector = term.get("labelSelector")
        if selector and Selector.from_manifest(selector).matches(task.workload.labels):
            term["labelSelector"] = {"matchLabels": {_REPLICAS_LABEL: _replicas(task.workload)}}
            term.pop("matchLabelKeys", None)
    # The Pods that it would like to be near have not started either.
    affinity.pop("podAffinity", None)
    return placement | {
        "nodeSelector": spec.get("nodeSelector"),
        "affinity": affinity,
        "topologySpreadConstraints": spread,
    }


def _terms(anti_affinity: Manifest | None) -> Iterator[Manifest]:
    yield from each(anti_affinity, "requiredDuringSchedulingIgnoredDuringExecution")
    yield from each(
        anti_affinity, "preferredDuringSchedulingIgnoredDuringExecution", "podAffinityTerm"
    )


def _replicas(workload: Workload) -> str:
    """The same for the movers that keep apart as the workload's replicas do."""
    return digest(f"{workload.name}/{workload.volume}".encode())[:16]


def user_of(pod: Manifest) -> int:
    return int(dig(pod, "spec", "securityContext", "runAsUser"))
