"""A StatefulSet with files on the node, and the calls that save and restore it."""

import json
import secrets

import kbackup
from kbackup._archive.owed_hooks import hook_keys, unsettled
from kbackup.stores import open_store
from tests.support import make
from tests.support.kube import eventually

# Every entry's type, mode, owner, links, name and target, and every file's digest.
LISTING = (
    "cd /data && find . -mindepth 1 -exec stat -c '%F %a %u:%g %h %N' {} + | sort && "
    "find . -type f -exec sha256sum {} + | sort"
)
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1234,
    "runAsGroup": 5678,
    "seccompProfile": {"type": "RuntimeDefault"},
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
}


def hook(when, script, **more):
    prefix = {"restore": "post.hook.restore"}.get(when, f"{when}.hook.backup")
    given = {"command": json.dumps(["sh", "-c", script]), **more}
    return {f"{prefix}.velero.io/{key.replace('_', '-')}": value for key, value in given.items()}


class Application:
    """Its Pod notes in /tmp/at-start what the volume held when it started."""

    def __init__(self, node, annotations=None, security=None, **labels):
        self.node, self.kube = node, node.kube
        self.ns = self.kube.new_namespace(f"t{secrets.token_hex(4)}", **labels)
        self.bucket = node.s3.new_bucket()
        self.store = node.s3.url(self.bucket)
        self.movers = {"mover_image": node.image, "mover_endpoint": node.mover_endpoint}
        manifest = make.stateful_set("db", 1, image=node.image, terminationGracePeriodSeconds=1)
        template = manifest["spec"]["template"]
        template["metadata"]["annotations"] = annotations or {}
        template["spec"]["containers"][0] |= {
            "command": [
                *("sh", "-c"),
                f"({LISTING}) >/tmp/part; mv /tmp/part /tmp/at-start; "
                "trap exit TERM; sleep 1d & wait",
            ],
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            "securityContext": security or {},
        }
        (claim,) = manifest["spec"]["volumeClaimTemplates"]
        claim["spec"]["storageClassName"] = node.storage_class
        self.kube.create(self.ns, manifest)
        node.running(self.ns, "db-0")

    def sh(self, script, ns=None):
        return self.node.exec(ns or self.ns, "db-0", "sh", "-ec", script)

    def at_start(self, ns, reader="cat"):
        self.node.running(ns, "db-0")
        return self.sh(f"until [ -e /tmp/at-start ]; do sleep 1; done; {reader} /tmp/at-start", ns)

    def annotate(self, annotations):
        """Replace the running Pod's annotations."""
        old = self.kube.get("Pod", self.ns, "db-0")["metadata"].get("annotations", {})
        patch = {"metadata": {"annotations": dict.fromkeys(old) | annotations}}
        self.kube.patch("Pod", self.ns, "db-0", patch)

    def save(self, name=None, **more):
        given = {"cluster": self.kube.cluster, "namespaces": self.ns, "volume_data": "files"}
        return kbackup.backup(self.store, name, **given | self.movers | more)

    def clone(self, backup, copy, **more):
        given = {"cluster": self.kube.cluster, "namespace_map": {self.ns: copy}}
        return kbackup.restore(backup, **given | self.movers | more)

    def flags(self, endpoint=None):
        return [
            *("--store", self.store, "--kubeconfig", self.kube.kubeconfig),
            *("--mover-image", self.node.image),
            *("--mover-endpoint", endpoint or self.node.mover_endpoint),
        ]

    def owed(self):
        """The keys of the post hooks that are owed."""
        return [each.key for each in unsettled(hook_keys(open_store(self.store)))]

    def stored_bytes(self):
        listed = self.node.s3.client.list_objects_v2(Bucket=self.bucket)["Contents"]
        return sum(each["Size"] for each in listed if "/volumes/" in each["Key"])

    def mover_pod(self, ns=None):
        pods = eventually(lambda: movers_in(self.kube, ns or self.ns, ["Pod"]), 120)
        return pods[0]


def movers_in(kube, ns=None, kinds=("Job", "Pod", "Secret")):
    found = (kube.list(kind, ns, labelSelector="kbackup.io/mover") for kind in kinds)
    return [each for listed in found for each in listed]
