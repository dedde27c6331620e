"""The rules that keep a drill's copy from reaching or changing anything outside its namespaces."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any

from kbackup._kube.identity import NAMESPACE, Key
from kbackup._kube.manifests import controller_of, kind_of
from kbackup._kube.references import CONTAINER_LISTS, POD_SPEC_PATHS
from kbackup._model.volumes import CLAIM, MOVER_LABEL, SOURCE_NAME, UNFILLED
from kbackup._volumes.users import pod_template
from kbackup.rules import Manifest, RestoreContext, Rule, dig, drop, each, rule

WORKLOADS = (
    "Pod",
    "Deployment.apps",
    "StatefulSet.apps",
    "DaemonSet.apps",
    "ReplicaSet.apps",
    "ReplicationController",
)
# Controllers outside the namespace act on any other kind, and no NetworkPolicy holds those.
KINDS = (
    *WORKLOADS,
    "CronJob.batch",
    "ConfigMap",
    "Secret",
    "Service",
    "ServiceAccount",
    "LimitRange",
    CLAIM,
)
_HISTORY = ("ReplicaSet.apps", "ControllerRevision.apps", "Job.batch")
_KEPT_ANNOTATIONS = ("kubernetes.io/service-account.name", UNFILLED)
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
# These ask for further networks or fixed addresses.
_NETWORK_ANNOTATION = re.compile(r"[^/]*(?:cni|ovn|cilium|calico|antrea|networking)[^/]*/")
# The node mounts any other type itself, from storage that may be live.
_SAFE_VOLUMES = {
    *("name", "configMap", "secret", "projected", "downwardAPI", "image"),
    *("emptyDir", "ephemeral", "persistentVolumeClaim"),
}
# What Pod Security's baseline allows.
_SAFE_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"),
    *("NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}
_OUTSIDE_FIELDS = (
    "externalIPs",
    "externalTrafficPolicy",
    "healthCheckNodePort",
    "allocateLoadBalancerNodePorts",
    "loadBalancerClass",
    "loadBalancerIP",
    "loadBalancerSourceRanges",
)


class Confinement:
    """Changes what is restored, and records what that leaves untested."""

    def __init__(self, namespaces: Mapping[str, str], services: Mapping[str, list[str]]) -> None:
        """`namespaces` maps the saved ones to the drill's, and `services` names those in each."""
        self._namespaces = namespaces
        self._addresses = [
            (re.compile(rf"(?<![\w-])({'|'.join(names)})\.{saved}(?![\w-])".encode(), re.I), saved)
            for saved, names in services.items()
            if names
        ]
        self.untried: dict[Key, str] = {}
        """By saved key."""
        self.skipped_workloads: set[Key] = set()

    def rules(self) -> list[Rule]:
        # The built-in rules must see the confined object, and a transform must not undo it.
        return [
            rule("*", stage="select")(self.keep_only_safe_kinds),
            rule("ConfigMap", "Secret", "Service", *POD_SPEC_PATHS, stage="rewrite")(
                self.point_at_the_copy
            ),
            rule(*KINDS, stage="rewrite")(self.confine),
            rule(*KINDS)(self.confine),
            rule(*KINDS)(self.hide_from_controllers),
        ]

    def keep_only_safe_kinds(self, manifest: Manifest, restore: RestoreContext) -> None:
        key, kind = restore.source, restore.source.qualified_kind
        owner = kind_of(controller_of(manifest)) if controller_of(manifest) else ""
        if kind == NAMESPACE or (kind in _HISTORY and owner) or _is_helm_record(manifest):
            restore.skip("a drill has no use for it")
        if key.namespace not in self._namespaces:
            self._skip(restore, "it lies outside the namespaces of the drill")
        if kind == "Job.batch":
            self._skip(restore, "a drill runs no Job")
        if kind not in KINDS:
            self._skip(restore, "its kind could have an effect outside the drill")

    def point_at_the_copy(self, manifest: Manifest, restore: RestoreContext) -> None:
        """Turn a Service's address, such as db.shop.svc, into that of its copy."""
        is_secret = restore.source.kind == "Secret"
        for holder, field in _settings(manifest, restore.source.qualified_kind):
            text = base64.b64decode(holder[field]) if is_secret else holder[field].encode()
            for address, saved in self._addresses:
                text = address.sub(rb"\1." + self._namespaces[saved].encode(), text)
            holder[field] = (base64.b64encode(text) if is_secret else text).decode()

    def confine(self, manifest: Manifest, restore: RestoreContext) -> None:
        kind = restore.source.qualified_kind
        restore.leave_unowned()
        drop(manifest, "metadata", "finalizers")
        if kind == "Service":
            _keep_inside(manifest["spec"])
        elif kind in POD_SPEC_PATHS:
            self._confine_pods(pod_template(manifest), restore)
        if kind == "CronJob.batch":
            manifest["spec"]["suspend"] = True
            drop(manifest, "status")
            self.untried[restore.source] = "it was restored suspended"
        for claim in claims_in(manifest):
            _ask_for_a_new_volume(claim)

    def hide_from_controllers(self, manifest: Manifest, restore: RestoreContext) -> None:
        """Drop the labels and annotations by which DNS, GitOps and replication tools find work."""
        if restore.source.kind != "Pod":
            _drop_annotations(manifest)
            drop(manifest, "metadata", "labels")
        drop(manifest, "metadata", "managedFields")

    def _confine_pods(self, template: Manifest, restore: RestoreContext) -> None:
        spec = template["spec"]
        containers = [c for field in CONTAINER_LISTS for c in each(spec, field)]
        if spec.get("hostPID") or spec.get("hostIPC") or any(map(_is_privileged, containers)):
            self.skipped_workloads.add(restore.source)
            self._skip(restore, "its Pods have privileges that no NetworkPolicy would hold")
        # A priority would let it evict the cluster's own Pods.
        for field in ("hostNetwork", "nodeName", "priorityClassName", "priority"):
            drop(spec, field)
        # The scheduler would also keep those namespaces' own Pods away from the copy's.
        anti_affinity = dig(spec, "affinity", "podAntiAffinity")
        for term in each(anti_affinity, "requiredDuringSchedulingIgnoredDuringExecution"):
            drop(term, "namespaces")
            drop(term, "namespaceSelector")
        for port in each(containers, "ports"):
            drop(port, "hostPort")
            drop(port, "hostIP")
        drop(template, "metadata", "labels", MOVER_LABEL)
        for name in list(dig(template, "metadata", "annotations") or ()):
            if _NETWORK_ANNOTATION.match(name):
                drop(template, "metadata", "annotations", name)
        for volume in each(spec, "volumes"):
            for type in volume.keys() - _SAFE_VOLUMES:
                del volume[type]
                volume["emptyDir"] = {}
                self.untried[restore.source] = f"it ran with an empty folder for its {type} volume"

    def _skip(self, restore: RestoreContext, reason: str) -> None:
        self.untried[restore.source] = reason
        restore.skip(reason)


def claims_in(manifest: Manifest) -> Iterator[Manifest]:
    """Yield a claim itself, or the templates from which a workload makes claims."""
    if kind_of(manifest) == CLAIM:
        yield manifest
    elif kind_of(manifest) in POD_SPEC_PATHS:
        yield from each(manifest, "spec", "volumeClaimTemplates")
        yield from each(
            pod_template(manifest), "spec", "volumes", "ephemeral", "volumeClaimTemplate"
        )


def _ask_for_a_new_volume(claim: Manifest) -> None:
    spec = claim.setdefault("spec", {})
    if beta := dig(claim, "metadata", "annotations", _BETA_CLASS):
        spec["storageClassName"] = beta
    if not spec.get("storageClassName"):
        drop(spec, "storageClassName")  # It gets the default class.
    drop(spec, "volumeName")
    drop(spec, "selector")
    for field in ("dataSource", "dataSourceRef"):
        if not SOURCE_NAME.fullmatch(dig(spec, field, "name") or ""):
            drop(spec, field)
    _drop_annotations(claim)  # Some provisioners take a path from them.


def _drop_annotations(manifest: Manifest) -> None:
    for name in list(dig(manifest, "metadata", "annotations") or ()):
        if name not in _KEPT_ANNOTATIONS:
            drop(manifest, "metadata", "annotations", name)


def _keep_inside(spec: Manifest) -> None:
    if spec.get("type") in ("LoadBalancer", "NodePort"):
        spec["type"] = "ClusterIP"
    if spec.get("clusterIP") != "None":
        drop(spec, "clusterIP")
        drop(spec, "clusterIPs")
    for field in _OUTSIDE_FIELDS:
        drop(spec, field)
    for port in each(spec, "ports"):
        drop(port, "nodePort")


def _is_privileged(container: Manifest) -> bool:
    added = dig(container, "securityContext", "capabilities", "add") or ()
    is_safe = all(name.removeprefix("CAP_") in _SAFE_CAPABILITIES for name in added)
    return bool(dig(container, "securityContext", "privileged")) or not is_safe


def _is_helm_record(manifest: Manifest) -> bool:
    return bool(dig(manifest, "metadata", "labels", "owner") == "helm")


def _settings(manifest: Manifest, kind: str) -> Iterator[tuple[Any, Any]]:
    """Yield the holder and the index of each text that may hold an address."""
    if dig(manifest, "spec", "externalName"):
        yield manifest["spec"], "externalName"
    if kind not in POD_SPEC_PATHS:
        yield from ((manifest["data"], name) for name in manifest.get("data") or ())
        return
    spec = pod_template(manifest).get("spec")
    for container in (c for field in CONTAINER_LISTS for c in each(spec, field)):
        yield from (
            (variable, "value") for variable in each(container, "env") if variable.get("value")
        )
        for words in filter(None, map(container.get, ("command", "args"))):
            yield from ((words, position) for position in range(len(words)))
