"""A random application, and the bystanders around it."""

import random

from tests.laws.states import EXCLUDED, GROUP, PART, Selection, with_group
from tests.support import make
from tests.support.helm import SETTINGS, Helm

_FIXED_SIZE = {
    "type": "object",
    "properties": {
        "spec": {
            "type": "object",
            "properties": {
                "colour": {"type": "string", "default": "grey"},
                "size": {
                    "type": "integer",
                    "x-kubernetes-validations": [
                        {"rule": "self == oldSelf", "message": "size is immutable"}
                    ],
                },
            },
        }
    },
}
DEFINITIONS = (
    make.definition("Widget", GROUP, status=True),
    make.definition("Gadget", GROUP, schema=_FIXED_SIZE),
)

_SERVER = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: server}
spec:
  selector: {matchLabels: {app: server}}
  template:
    metadata: {labels: {app: server}}
    spec: {containers: [{name: app, image: "server:{{ .Values.colour }}"}]}
"""

PASSIVE = ("ConfigMap", "Secret", "ServiceAccount", "Role", "Widget", "Gadget")
OWNERS = (*PASSIVE, "Deployment", "Service")
_KINDS = (
    *OWNERS,
    *("ConfigMap", "Deployment", "Service", "StatefulSet", "DaemonSet", "Job", "CronJob", "Pod"),
    *("PersistentVolumeClaim", "RoleBinding", "NetworkPolicy", "Ingress", "PodDisruptionBudget"),
)


class Application:
    """Makes the objects of one seed. `place` tells apart the seeds that share a sandbox."""

    def __init__(self, kube, seed, place, folder):
        self.kube, self.random, self.ns = kube, random.Random(seed), f"seed{seed}"
        self.other = f"{self.ns}-other"
        self.made = []
        self.steps = []
        mode = self.random.choices(("namespace", "selector", "kinds", "release"), (10, 6, 3, 1))[0]
        self.selection = Selection(self.ns, mode)
        with_helm = mode == "release" or (mode == "namespace" and self.random.random() < 0.4)
        templates = {"settings.yaml": SETTINGS, "server.yaml": _SERVER}
        self.helm = Helm(kube, self.ns, folder, templates) if with_helm else None
        # Servers assign from the upper part of each range, so the lowest are free to choose.
        self._free_numbers = list(range(4 * place, 4 * place + 4))

    def chance(self, probability):
        return self.random.random() < probability

    def word(self):
        return f"w{self.random.randrange(10**6)}"

    def build(self):
        for name in (self.ns, self.other):
            self.kube.new_namespace(name)
        for _ in range(self.random.randint(8, 16)):
            self.add(owner=self.some(OWNERS) if self.chance(0.35) else None)
        for each in self.made:
            if each["kind"] in ("Deployment", "StatefulSet"):
                for _ in range(self.random.randrange(3)):
                    self.roll_out(each)
        if self.helm:
            for _ in range(self.random.randint(1, 2)):
                self.upgrade()
        self._add_bystanders()

    def some(self, kinds=_KINDS):
        return self.random.choice([each for each in self.made if each["kind"] in kinds] or [None])

    def add(self, kind=None, owner=None, labels=None):
        kind = kind or self.random.choice(_KINDS)
        manifest = self.manifest(kind, f"{kind.lower()[:10]}-{len(self.made)}")
        if labels is not None:
            manifest["metadata"]["labels"] = labels
        # Where a claim goes with its owner, so does its data, which no law here is about.
        if owner and kind != "PersistentVolumeClaim":
            controls = self.chance(0.5) and kind != "Pod"
            manifest["metadata"]["ownerReferences"] = [make.reference(owner, controls)]
        self.made.append(self.create(manifest))
        return self.made[-1]

    def add_left_out(self, owner=None):
        """Add an object to the application's namespace that the selection does not hold."""
        if self.selection.mode == "selector" and self.chance(0.6):
            return self.add(self.random.choice(PASSIVE), owner, {"part": "other"})
        return self.add(self.random.choice(PASSIVE), owner, PART | EXCLUDED)

    def create(self, manifest):
        if self.chance(0.3):
            created = self.kube.apply(self.ns, manifest)
        else:
            created = self.kube.create(self.ns, manifest)
        owners = [each["name"] for each in manifest["metadata"].get("ownerReferences", [])]
        self.note("create", created, created["metadata"].get("labels"), *owners)
        return created

    def note(self, verb, manifest, *details):
        words = [verb, f"{manifest['kind']}/{manifest['metadata']['name']}", *details]
        self.steps.append(" ".join(map(str, words)))

    def patch(self, manifest, patch):
        self.note("patch", manifest, patch)
        name, manager = manifest["metadata"]["name"], self.random.choice(("tester", "colleague"))
        return self.kube.patch(with_group(manifest["kind"]), self.ns, name, patch, manager=manager)

    def roll_out(self, workload):
        self.kube.observed(workload["kind"], self.ns, workload["metadata"]["name"])
        self.patch(workload, {"spec": {"template": {"spec": self.pod_spec()}}})

    def upgrade(self):
        values = {"colour": self.word(), "extra": str(self.chance(0.5)).lower()}
        self.steps.append(f"helm upgrade {values}")
        self.helm.upgrade(**values)

    def _add_bystanders(self):
        for _ in range(2):
            self.add_left_out(self.some(OWNERS) if self.chance(0.3) else None)
        for kind in ("ConfigMap", "Secret", "Widget"):
            if namesake := self.some((kind,)):
                self.kube.create(self.other, self.manifest(kind, namesake["metadata"]["name"]))
        self.kube.create(self.other, make.config_map("alone", labels=PART))
        role, account = f"{self.ns}-reader", make.subject(self.ns, "default")
        self.create_shared(make.role(role, "ClusterRole"))
        self.create_shared(
            make.binding(role, "ClusterRole", role, account, kind="ClusterRoleBinding")
        )
        self.create_shared(make.volume(f"{self.ns}-spare", storageClassName="spare"))

    def create_shared(self, manifest):
        """Create a cluster-scoped object, with a label that tells which seed it is of."""
        manifest["metadata"]["labels"] = PART | {"of": self.ns}
        self.kube.create(None, manifest)

    def manifest(self, kind, name):
        """A new random object, so that two calls differ, often in a field that is immutable."""
        manifest = _MAKERS[kind](self, name)
        manifest["metadata"]["labels"] = PART | ({"tier": self.word()} if self.chance(0.3) else {})
        if self.chance(0.3):
            manifest["metadata"]["annotations"] = {"note": self.word()}
        return manifest

    def pod_spec(self):
        env = [{"name": self.word(), "value": "1"} for _ in range(self.random.randrange(3))]
        return make.pod_spec(f"app:{self.word()}", env)

    def number(self):
        """A number for an address or a node port that nobody else has, while they last."""
        return self._free_numbers.pop() if self._free_numbers else None


def _config_map(app, name):
    data = {app.word(): app.word() for _ in range(app.random.randint(1, 3))}
    return make.config_map(name, data, **({"immutable": True} if app.chance(0.4) else {}))


def _secret(app, name):
    return make.secret(name, app.word(), type=app.random.choice(("Opaque", "example.com/own")))


def _account(app, name):
    return make.account(name, imagePullSecrets=[{"name": app.word()}])


def _role(app, name):
    return make.role(name, verbs=app.random.sample(("get", "list", "watch", "patch"), 2))


def _binding(app, name):
    role = app.some(("Role",))
    subject = make.subject(app.ns, app.word())
    if role and app.chance(0.6):
        return make.binding(name, "Role", role["metadata"]["name"], subject)
    return make.binding(name, "ClusterRole", f"{app.ns}-reader", subject)


def _widget(app, name):
    spec = {"parts": [{"id": app.word()}], "settings": {app.word(): app.random.randrange(9)}}
    return make.any(f"{GROUP}/v1", "Widget", name, spec=spec)


def _gadget(app, name):
    return make.any(f"{GROUP}/v1", "Gadget", name, spec={"size": app.random.randrange(3)})


def _selector(app, name):
    return PART | {"app": name} | ({"track": app.word()} if app.chance(0.4) else {})


def _workload(app, kind, name, **spec):
    workload = make.workload(kind, name, app.random.randrange(3), _selector(app, name), spec=spec)
    workload["spec"]["template"]["spec"] = app.pod_spec()
    return workload


def _deployment(app, name):
    strategy = {"type": app.random.choice(("RollingUpdate", "Recreate"))}
    return _workload(app, "Deployment", name, strategy=strategy)


def _stateful_set(app, name):
    spec = {"serviceName": app.random.choice((name, "peers")), "podManagementPolicy": "Parallel"}
    if app.chance(0.7):
        template = {"metadata": {"name": "data"}, "spec": make.claim("data")["spec"]}
        policy = {"whenDeleted": app.random.choice(("Retain", "Delete"))}
        spec |= {"volumeClaimTemplates": [template], "persistentVolumeClaimRetentionPolicy": policy}
    return _workload(app, "StatefulSet", name, **spec)


def _daemon_set(app, name):
    daemons = _workload(app, "DaemonSet", name)
    del daemons["spec"]["replicas"]
    return daemons


def _job(app, name):
    job = make.job(name, suspend=app.chance(0.5))
    job["spec"]["template"] = {
        "metadata": {"labels": PART},
        "spec": app.pod_spec() | {"restartPolicy": "Never"},
    }
    return job


def _cron_job(app, name):
    never = f"{app.random.randrange(60)} 0 31 2 *"
    spec = {"schedule": never, "jobTemplate": {"spec": _job(app, name)["spec"]}}
    return make.any("batch/v1", "CronJob", name, spec=spec)


def _pod(app, name):
    # Admission would add a volume with a random name.
    return make.any(
        "v1", "Pod", name, spec=app.pod_spec() | {"automountServiceAccountToken": False}
    )


def _service(app, name):
    port = {"port": app.random.randrange(1, 9999)}
    form = app.random.choice(("assigned", "headless", "name", "node", "balancer", "ip", "port"))
    number = app.number() if form in ("ip", "port") else None
    spec = {
        "headless": {"clusterIP": "None"},
        "name": {"type": "ExternalName", "externalName": "localhost", "selector": None},
        "node": {"type": "NodePort"},
        "balancer": {"type": "LoadBalancer", "externalTrafficPolicy": "Local"},
    }.get(form, {})
    if number is not None and form == "ip":
        spec = {"clusterIP": f"127.96.0.{10 + number}"}
    if number is not None and form == "port":
        spec, port = {"type": "NodePort"}, port | {"nodePort": 20000 + number}
    app.steps.append(f"Service/{name} is of the form {form!r}")
    return make.service(name, [port], **spec)


def _claim(app, name):
    if app.chance(0.3):
        return make.claim(name)
    volume = f"{app.ns}-{app.word()}"
    policy = app.random.choice(("Retain", "Retain", "Delete"))
    app.create_shared(make.volume(volume, policy, claimRef={"namespace": app.ns, "name": name}))
    return make.claim(name, volumeName=volume)


def _network_policy(app, name):
    spec = {"podSelector": {"matchLabels": {"app": app.word()}}}
    return make.any("networking.k8s.io/v1", "NetworkPolicy", name, spec=spec)


def _ingress(app, name):
    spec = {"defaultBackend": {"service": {"name": app.word(), "port": {"number": 80}}}}
    return make.any("networking.k8s.io/v1", "Ingress", name, spec=spec)


def _budget(app, name):
    limit = app.random.choice(("minAvailable", "maxUnavailable"))
    spec = {limit: 1, "selector": {"matchLabels": {"app": app.word()}}}
    return make.any("policy/v1", "PodDisruptionBudget", name, spec=spec)


_MAKERS = {
    "ConfigMap": _config_map,
    "Secret": _secret,
    "ServiceAccount": _account,
    "Role": _role,
    "RoleBinding": _binding,
    "Widget": _widget,
    "Gadget": _gadget,
    "Deployment": _deployment,
    "StatefulSet": _stateful_set,
    "DaemonSet": _daemon_set,
    "Job": _job,
    "CronJob": _cron_job,
    "Pod": _pod,
    "Service": _service,
    "PersistentVolumeClaim": _claim,
    "NetworkPolicy": _network_policy,
    "Ingress": _ingress,
    "PodDisruptionBudget": _budget,
}
