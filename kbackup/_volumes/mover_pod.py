"""The Pod that moves one claim's files."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Literal

from kbackup._archive.envelope import digest
from kbackup._kube.manifests import Manifest, clone, dig, each
from kbackup._kube.selectors import Selector
from kbackup._model.volumes import MOVER_LABEL
from kbackup._volumes.mover_patch import CONTAINER, MoverPatch, container_of
from kbackup._volumes.users import Workload

Verb = Literal["init", "check", "read", "save", "compare", "fill"]
"""`save`, `compare` and `fill` mount the claim, and only `save` writes to the repository."""
Identity = Literal["root", "workload", "assigned"]
"""As whom a mover runs. `assigned` leaves it to OpenShift, which has a range for each namespace."""

DATA = "/data"
OWN_FILES = "/run/kbackup"
USERS_FILES = "/credentials"
NAME_LABEL = "kbackup.io/mover-name"

NOBODY = 65532
_REPLICAS_LABEL = "kbackup.io/mover-for"
# A sidecar would keep the Pod from ever finishing.
NO_MESH_LABELS = {
    "sidecar.istio.io/inject": "false",
    "istio.io/dataplane-mode": "none",
    "kuma.io/sidecar-injection": "disabled",
}
NO_MESH_ANNOTATIONS = {
    "sidecar.istio.io/inject": "false",
    "linkerd.io/inject": "disabled",
    "consul.hashicorp.com/connect-inject": "false",
    "appmesh.k8s.aws/sidecarInjectorWebhook": "disabled",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
# Without it, AKS does not give a Pod its ServiceAccount's identity.
_ACCOUNT_LABELS = {"azure.workload.identity/use": "true"}


@dataclass(frozen=True)
class Task:
    """What one mover is to do."""

    verb: Verb
    name: str
    """The name of the mover's Job and Secret."""
    namespace: str
    claim: str
    workload: Workload
    variables: dict[str, str]
    """The environment variables, which go into the mover's Secret."""
    node: str = ""
    """The node on which a Pod uses the claim, or ""."""
    is_shared: bool = False
    """Whether the claim's access modes let several nodes mount it."""
    may_be_root: bool = True
    files: dict[str, str] = field(default_factory=dict)
    """The files that go into the mover's Secret, and appear only in OWN_FILES."""

    @property
    def mounts_claim(self) -> bool:
        return self.verb in ("save", "compare", "fill")


@dataclass(frozen=True)
class Access:
    """What the user has chosen for every mover."""

    image: str
    secret: str = ""
    account: str = ""
    patch: MoverPatch = field(default_factory=MoverPatch)
    secret_keys: tuple[str, ...] | None = None
    """The keys of `secret` that become variables, or None for all."""


def mover_pod(task: Task, access: Access, identity: Identity, node: str = "") -> Manifest:
    """Build the Pod's metadata and spec, without requests or limits of kbackup's own."""
    is_saving, workload = task.verb != "fill", task.workload
    secrets = {OWN_FILES: task.name} | ({USERS_FILES: access.secret} if access.secret else {})
    claim = {"persistentVolumeClaim": {"claimName": task.claim, "readOnly": is_saving}}
    volumes: dict[str, Manifest] = {
        **({DATA: claim} if task.mounts_claim else {}),
        "/tmp": {"emptyDir": {}},
        **{path: {"secret": {"secretName": name}} for path, name in secrets.items()},
    }
    names = {path: path.rpartition("/")[2] for path in volumes}
    container = {
        "name": CONTAINER,
        "image": access.image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", files(__package__).joinpath("mover.sh").read_text("ascii")],
        **_environment(task, access),
        "volumeMounts": [
            {"name": name, "mountPath": path, "readOnly": is_saving and path == DATA}
            for path, name in names.items()
        ],
        "securityContext": {"allowPrivilegeEscalation": False}
        | ({} if identity == "root" else {"capabilities": {"drop": ["ALL"]}}),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 10,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "serviceAccountName": access.account or None,
        "imagePullSecrets": workload.spec.get("imagePullSecrets"),
        "securityContext": _security(task, identity),
        "containers": [container],
        "volumes": [{"name": names[path], **source} for path, source in volumes.items()],
        **_placement(task),
    }
    labels = {MOVER_LABEL: task.verb, NAME_LABEL: task.name, _REPLICAS_LABEL: _replicas(workload)}
    labels |= NO_MESH_LABELS | (_ACCOUNT_LABELS if access.account else {})
    metadata = {"labels": labels, "annotations": NO_MESH_ANNOTATIONS}
    pod = access.patch.applied_to({"metadata": metadata, "spec": spec})
    if node:  # No other node has the files, whatever a patch prefers.
        pod["spec"] |= {"nodeName": node, "nodeSelector": None, "affinity": None}
    return pod


def _environment(task: Task, access: Access) -> Manifest:
    """Return the container's `env` and `envFrom`.

    Each variable is named, since a file in the same Secret may be too large to be a variable.
    """
    # The mover's own variables win, so the user's Secret cannot redirect the data by mistake.
    sources = dict.fromkeys(access.secret_keys or (), access.secret)
    sources |= dict.fromkeys(task.variables, task.name)
    is_whole = access.secret and access.secret_keys is None
    return {
        "envFrom": [{"secretRef": {"name": access.secret}}] if is_whole else [],
        "env": [
            {"name": key, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}
            for key, secret in sources.items()
        ],
    }


def _security(task: Task, identity: Identity) -> Manifest:
    theirs = task.workload.security
    # With other SELinux options than the workload's, the runtime would relabel its live files.
    own = {
        "seLinuxOptions": theirs.get("seLinuxOptions"),
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    if identity == "root":
        return own | {"runAsUser": 0, "runAsGroup": 0}
    if identity == "assigned":
        return own | {"runAsNonRoot": True}
    user, groups = theirs.get("runAsUser") or NOBODY, list(theirs.get("supplementalGroups") or ())
    own |= {"runAsNonRoot": True, "runAsUser": user, "runAsGroup": theirs.get("runAsGroup")}
    if task.verb == "fill":
        return own | {"supplementalGroups": groups, "fsGroup": theirs.get("fsGroup", user)}
    # Setting fsGroup would make the kubelet change the owner of live files.
    return own | {
        "supplementalGroups": groups + ([theirs["fsGroup"]] if "fsGroup" in theirs else [])
    }


def _placement(task: Task) -> Manifest:
    spec = task.workload.spec
    placement = {"tolerations": spec.get("tolerations")}
    if task.verb != "fill":
        return placement
    # The mover is the volume's first consumer, and so decides where the workload can run.
    affinity = clone(spec.get("affinity") or {})
    spread = [clone(c) for c in each(spec, "topologySpreadConstraints")]
    for term in (*_terms(affinity.get("podAntiAffinity")), *spread):
        selector = term.get("labelSelector")
        if selector and Selector.from_manifest(selector).matches(task.workload.labels):
            term["labelSelector"] = {"matchLabels": {_REPLICAS_LABEL: _replicas(task.workload)}}
            term.pop("matchLabelKeys", None)
    # The Pods that the workload wants to be near have not started either.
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
    """Return a label value shared by the movers that must spread as the workload's Pods do."""
    return digest(f"{workload.name}/{workload.volume}".encode())[:16]


def user_of(pod: Manifest) -> int | None:
    """Return the user that the mover runs as, or None if that is left to its image."""
    users = (dig(x, "securityContext", "runAsUser") for x in (container_of(pod), pod["spec"]))
    return next((int(user) for user in users if user is not None), None)
