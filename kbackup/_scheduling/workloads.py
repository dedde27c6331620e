"""The account, CronJob and Deployment that run kbackup."""

from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from urllib.parse import unquote

from kbackup._archive.envelope import digest
from kbackup._kube.manifests import Manifest, dig, each
from kbackup._scheduling.cron import interval_of

METRICS_PORT = 9090

_COMMAND = ["python", "-m", "kbackup"]
_NOBODY = 65532
_LEAST_DEADLINE_SECONDS = 300
_CLAIM_LABEL = "kbackup.io/store-claim"
# After SIGTERM, the post hooks must still run.
_HOOK_SECONDS = 120
MOVER_PATCH = PurePosixPath("/etc/kbackup-movers/patch.yaml")
WRITER_KEY = PurePosixPath("/etc/kbackup-keys/writer.key")
DRILL_KEY = PurePosixPath("/etc/kbackup-drill/key.txt")
# A sandbox may have to be fetched, and takes a whole restore.
_LEAST_DRILL_SECONDS = 3600


@dataclass(frozen=True)
class Workloads:
    """Builds the manifests that run kbackup in a cluster, with one image and store."""

    name: str
    namespace: str
    image: str
    store: str
    secret: str | None
    claim: str | None
    runs_hooks: bool
    assigns_groups: bool
    """True if the cluster gives each Pod an fsGroup, and refuses any other, as OpenShift does."""
    mover_patch: str | None = None
    """The text of the mover's patch file."""
    writer_key_secret: str | None = None

    def files(self) -> list[Manifest]:
        """Return the ConfigMap that the Pods mount, if they need one."""
        data = {"data": {MOVER_PATCH.name: self.mover_patch}}
        return [self._object("v1", "ConfigMap", "-movers") | data] if self.mover_patch else []

    def account(self) -> Manifest:
        return self._object("v1", "ServiceAccount")

    def cron_job(self, cron: str, *commands: list[str], suffix: str = "") -> Manifest:
        """Return a CronJob that runs each command only if the one before it succeeded."""
        pod = self._pod(*commands) | {"restartPolicy": "Never"}
        # Runs do not overlap, so one that is stuck must end before the next is due.
        deadline = max(int(interval_of(cron).total_seconds()), _LEAST_DEADLINE_SECONDS)
        # A partial backup is stored all the same, and trying again would only store another.
        partial = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [2, 3]}}
        job = {
            "backoffLimit": 2,
            "activeDeadlineSeconds": deadline,
            "podFailurePolicy": {"rules": [partial]},
            "template": {"metadata": {"labels": self._labels()}, "spec": pod},
        }
        spec = {
            "schedule": cron,
            "timeZone": "Etc/UTC",
            "concurrencyPolicy": "Forbid",
            "jobTemplate": {"spec": job},
        }
        return self._object("batch/v1", "CronJob", suffix) | {"spec": spec}

    def drill_job(self, cron: str, command: list[str], key_secret: str | None) -> list[Manifest]:
        """Return an account without rights, and a CronJob that runs a sandbox in its Pod."""
        own = replace(self, name=f"{self.name}-drill", runs_hooks=False, mover_patch=None)
        cron_job = own.cron_job(cron, command)
        job = cron_job["spec"]["jobTemplate"]["spec"]
        job["activeDeadlineSeconds"] = max(job["activeDeadlineSeconds"], _LEAST_DRILL_SECONDS)
        pod = job["template"]["spec"]
        pod["automountServiceAccountToken"] = False
        (container,) = pod["containers"]
        container["resources"] = {"requests": {"cpu": "500m", "memory": "1Gi"}}
        # For the programs of a Kubernetes version that the image lacks. Only /tmp can be written.
        cache = {"KBACKUP_CACHE": "/tmp/kbackup", "HOME": "/tmp"}
        container["env"] = [{"name": name, "value": value} for name, value in cache.items()]
        if key_secret:
            pod["volumes"].append(_key_volume("drill-key", key_secret, DRILL_KEY))
            mount = {"name": "drill-key", "mountPath": str(DRILL_KEY.parent)}
            container["volumeMounts"].append(mount)
        return [own.account(), cron_job]

    def deployment(self, command: list[str]) -> Manifest:
        labels = {"app.kubernetes.io/name": "kbackup", "app.kubernetes.io/instance": self.name}
        pod = self._pod(command)
        health = {"httpGet": {"path": "/healthz", "port": "metrics"}, "timeoutSeconds": 5}
        pod["containers"][0] |= {
            "ports": [{"name": "metrics", "containerPort": METRICS_PORT}],
            # A first base may take long. A restart loses unstored changes, so it comes late.
            "startupProbe": health | {"periodSeconds": 5, "failureThreshold": 720},
            "readinessProbe": health | {"periodSeconds": 10},
            "livenessProbe": health | {"periodSeconds": 30, "failureThreshold": 30},
        }
        spec = {
            "replicas": 1,
            "strategy": {"type": "Recreate"},  # Of two watchers, one would have to stop.
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels | self._labels()}, "spec": pod},
        }
        return self._object("apps/v1", "Deployment") | {"spec": spec}

    def keeps_folder(self, workload: Manifest) -> bool:
        """Return whether a folder store lies on a volume that outlasts the workload's Pods."""
        pod = dig(dig(workload, "spec", "jobTemplate") or workload, "spec", "template", "spec")
        lasting = {
            volume.get("name")
            for volume in each(pod, "volumes")
            if not volume.keys() & {"emptyDir", "ephemeral"}
        }

        def is_kept(container: Manifest) -> bool:
            mounts = {
                PurePosixPath(str(mount.get("mountPath"))): mount.get("name")
                for mount in each(container, "volumeMounts")
            }
            folder = PurePosixPath(self._folder)
            nearest = next((mounts[at] for at in (folder, *folder.parents) if at in mounts), None)
            return nearest in lasting

        containers = (*each(pod, "initContainers"), *each(pod, "containers"))
        return all(is_kept(one) for one in containers if one.get("command") == _COMMAND)

    @property
    def _folder(self) -> str:
        return unquote(self.store.removeprefix("file://")) if "://" in self.store else self.store

    def _labels(self) -> dict[str, str]:
        of_claim = {_CLAIM_LABEL: digest(self.claim.encode())[:16]} if self.claim else {}
        return {"app.kubernetes.io/name": "kbackup", **of_claim}

    def _beside_the_claim(self) -> Manifest:
        """Return an affinity that keeps the Pods of a ReadWriteOnce claim on one node.

        The first Pod may go anywhere.
        """
        selector = {"matchLabels": {_CLAIM_LABEL: self._labels()[_CLAIM_LABEL]}}
        term = {"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}
        return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    def _object(self, api_version: str, kind: str, suffix: str = "") -> Manifest:
        metadata = {"name": self.name + suffix, "namespace": self.namespace}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata}

    def _pod(self, *commands: list[str]) -> Manifest:
        *earlier, last = map(self._container, commands)
        volumes: list[Manifest] = [{"name": "tmp", "emptyDir": {}}]
        if self.claim:
            volumes.append({"name": "store", "persistentVolumeClaim": {"claimName": self.claim}})
        volumes += [
            {"name": "movers", "configMap": {"name": file["metadata"]["name"]}}
            for file in self.files()
        ]
        if self.writer_key_secret:
            volumes.append(_key_volume("writer-key", self.writer_key_secret, WRITER_KEY))
        # The user is the image's own, or the one that OpenShift assigns. Only root could write to
        # a new claim without a group.
        identity = {"fsGroup": _NOBODY} if self.claim and not self.assigns_groups else {}
        return {
            "serviceAccountName": self.name,
            "securityContext": {
                "runAsNonRoot": True,
                **identity,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            **({"terminationGracePeriodSeconds": _HOOK_SECONDS} if self.runs_hooks else {}),
            **({"affinity": self._beside_the_claim()} if self.claim else {}),
            **({"initContainers": earlier} if earlier else {}),
            "containers": [last],
            "volumes": volumes,
        }

    def _container(self, command: list[str]) -> Manifest:
        mounts = [{"name": "tmp", "mountPath": "/tmp"}]
        if self.claim:
            mounts.append({"name": "store", "mountPath": self._folder})
        if self.mover_patch:
            mounts.append({"name": "movers", "mountPath": str(MOVER_PATCH.parent)})
        if self.writer_key_secret:
            mounts.append({"name": "writer-key", "mountPath": str(WRITER_KEY.parent)})
        # Unless one is named, the Pod may get its credentials from its account instead.
        secret = {"name": self.secret or "kbackup-credentials", "optional": self.secret is None}
        return {
            "name": command[0],
            "image": self.image,
            "command": _COMMAND,
            # Kubernetes would expand $(NAME).
            "args": [word.replace("$", "$$") for word in command],
            "envFrom": [{"secretRef": secret}],
            "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
            "volumeMounts": mounts,
        }


def _key_volume(name: str, secret: str, file: PurePosixPath) -> Manifest:
    # With `items`, a Secret that lacks the key stops the Pod with an event that says so.
    items = [{"key": file.name, "path": file.name}]
    return {"name": name, "secret": {"secretName": secret, "items": items}}
