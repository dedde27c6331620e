"""Naming what the restored objects need, and the target lacks."""

from collections.abc import Iterator
from functools import cache

from kbackup._base.text import counted, some_of
from kbackup._kube.addons import ADDON_WORKLOADS
from kbackup._kube.identity import API_SERVICE, CLUSTER_ROLE, CRD, ROLE, Key, is_builtin_group
from kbackup._kube.manifests import dig, each
from kbackup._kube.prerequisites import OLD_INGRESS_CLASS, Prerequisite
from kbackup._kube.references import INGRESS_CLASS, PRIORITY_CLASS, RUNTIME_CLASS
from kbackup._restore.plan.steps.outlook import Outlook
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.plan.steps.storage import StorageCheck
from kbackup._restore.types import Create, Decision, Skip

_CLASSES = {
    "ingress class": (INGRESS_CLASS, "no controller serves it"),
    "runtime class": (RUNTIME_CLASS, "its Pods are refused"),
    "priority class": (PRIORITY_CLASS, "its Pods are refused"),
}
# Every node has these, so a target without nodes says nothing about them.
_ON_EVERY_NODE = {"kubernetes.io/os", "kubernetes.io/arch", "beta.kubernetes.io/os"}


def check_target(decisions: Decisions, inputs: PlanInputs) -> PlanChanges:
    """Warn on each object of what it needs and will not find, and say what stays behind."""
    needy = [d for d in decisions.values() if d.relations.prerequisites and d.writes]
    changed, lacking = [], []
    check = _TargetCheck(Outlook(decisions, inputs), inputs)
    for decision in needy:
        if findings := check.findings_of(decision):
            changed.append(decision.warned(*findings))
            lacking += [(decision.key, finding) for finding in findings]
    return PlanChanges(changed, _about_infrastructure(decisions), lacking=lacking)


def _about_infrastructure(decisions: Decisions) -> Iterator[str]:
    left = [
        d.key
        for d in decisions.values()
        if isinstance(d, Skip) and d.left_behind == "infrastructure" and not d.exists
    ]
    if left:
        running = [key for key in left if key.qualified_kind in (*ADDON_WORKLOADS, "CronJob.batch")]
        yield (
            f"The old cluster's infrastructure stays behind: {counted(len(left), 'object')}, "
            f"including {some_of(running, 30) or some_of(left)}. To restore some, name them with "
            "--name. --with-infrastructure restores them all."
        )


class _TargetCheck:
    """Judges each prerequisite once."""

    def __init__(self, outlook: Outlook, inputs: PlanInputs) -> None:
        self._outlook, self._inputs = outlook, inputs.engine.inputs
        self._storage = StorageCheck(outlook, self._inputs)
        self._finding = cache(self._judge)

    def findings_of(self, decision: Decision) -> list[str]:
        """Return the findings of a write. A live object has its address and its finalizers."""
        is_new = isinstance(decision, Create)
        found = (
            self._finding(each, decision.type.id if each.sort == "finalizer" else "")
            for each in decision.relations.prerequisites
            if is_new or each.sort not in ("address", "finalizer", "provisioner", "volume driver")
        )
        return list(filter(None, found))

    def _judge(self, needed: Prerequisite, type_id: str) -> str:
        sort, name = needed.sort, needed.name
        if sort in _CLASSES:
            return self._about_class(sort, name)
        match sort:
            case "address":
                return (
                    f"its load balancer gets a new address in place of {name}, unless an "
                    "annotation asks for that one. Update DNS and firewalls"
                )
            case "node":
                return self._about_nodes(needed)
            case "balancer class":
                return self._about_balancers(name)
            case "ingress controller":
                return self._about_ingress_controller(name)
            case "conversion":
                return self._about_conversion(*name.split("/"))
            case "metrics":
                return self._about_metrics(name)
            case "finalizer":
                return self._about_finalizer(name, type_id)
        return self._storage.judge(needed)

    def _about_class(self, sort: str, name: str) -> str:
        kind, effect = _CLASSES[sort]
        if not self._outlook.lacks(Key.of(kind, name)):
            return ""
        others = sorted(each["metadata"]["name"] for each in self._outlook.all_live(kind))
        choice = f" to one of {some_of(others)}" if others else ""
        return (
            f"the target lacks the {sort} {name}, so {effect}. Install it, or change the class"
            f"{choice} with --transform"
        )

    def _about_nodes(self, needed: Prerequisite) -> str:
        nodes = self._outlook.nodes
        if nodes is None or any(s.matches(node) for s in needed.nodes for node in nodes):
            return ""
        terms = (term for selector in needed.nodes for term in selector.requirements)
        asked = {term.key for term in terms if term.operator not in ("notin", "absent")}
        if not nodes and asked <= _ON_EVERY_NODE:
            return ""
        return (
            f"no node of the target has the labels {needed.name}, so Pods stay Pending. Add or "
            "label such a node, or change the selector with --transform"
        )

    def _about_balancers(self, name: str) -> str:
        if not self._inputs.is_another_cluster or self._outlook.is_mentioned(name):
            return ""
        for service in self._outlook.all_live("Service", "*"):
            is_served = dig(service, "status", "loadBalancer", "ingress")
            if is_served and dig(service, "spec", "loadBalancerClass") == name:
                return ""
        return (
            f"nothing in the target is known to serve the load balancer class {name}, so it may "
            "get no address. Install its controller, or remove the class with --transform"
        )

    def _about_ingress_controller(self, name: str) -> str:
        """A class in the old annotation needs no IngressClass, and GKE's own have none."""
        outlook = self._outlook
        if not (self._inputs.is_another_cluster and outlook.lacks(Key.of(INGRESS_CLASS, name))):
            return ""
        is_gke = any(type.group == "networking.gke.io" for type in self._inputs.live.catalog)
        if is_gke and name.startswith("gce"):
            return ""
        for ingress in outlook.all_live("Ingress.networking.k8s.io", "*"):
            is_served = dig(ingress, "status", "loadBalancer", "ingress")
            if is_served and dig(ingress, "metadata", "annotations", OLD_INGRESS_CLASS) == name:
                return ""
        return (
            f"nothing in the target is known to serve the ingress class {name}. Install its "
            f"controller, or change the annotation {OLD_INGRESS_CLASS} with --transform"
        )

    def _about_conversion(self, namespace: str, name: str) -> str:
        if not self._outlook.lacks(service := Key.of("Service", name, namespace)):
            return ""
        return (
            f"its conversion webhook needs {service}, which is neither restored nor live, so its "
            "objects can be read only in the version in which they are stored. Restore that too"
        )

    def _about_metrics(self, group: str) -> str:
        """Only a change from the old cluster is news."""
        live, outlook = self._inputs.live.catalog, self._outlook
        if group in live.unavailable or any(type.group == group for type in live):
            return ""
        if any(each.key.name.partition(".")[2] == group for each in outlook.writes(API_SERVICE)):
            return ""
        saved = self._inputs.saved.catalog
        if not (group in saved.unavailable or any(type.group == group for type in saved)):
            return ""
        server = "metrics-server" if group == "metrics.k8s.io" else "the adapter"
        return f"the target does not serve {group}, so it cannot scale. Install {server}"

    def _about_finalizer(self, name: str, type_id: str) -> str:
        if self._may_have_controller(name, type_id):
            return ""
        return (
            f"no controller in the target is known for its finalizer {name}, so deleting it may "
            "hang. Install its operator, or remove the finalizer with --transform"
        )

    def _may_have_controller(self, finalizer: str, type_id: str) -> bool:
        """Guess by API groups: an operator has CRDs in its finalizers' domain, and a role."""
        outlook, group = self._outlook, type_id.partition(".")[2]
        if isinstance(outlook.write_of(Key.of(CRD, type_id)), Create):
            return self._restores_operator_of({group})
        if not (self._inputs.is_another_cluster and is_builtin_group(group)):
            return True
        domain = _domain(finalizer.partition("/")[0])
        served = {type.group for type in self._inputs.live.catalog if _domain(type.group) == domain}
        groups = (each.key.name.partition(".")[2] for each in outlook.writes(CRD))
        restored = {each for each in groups if _domain(each) == domain}
        return bool(served) or self._restores_operator_of(restored)

    def _restores_operator_of(self, groups: set[str]) -> bool:
        """Return whether the plan writes workloads, and a role that may change these groups."""
        if not (groups and self._outlook.writes(*ADDON_WORKLOADS)):
            return False
        roles = self._outlook.prepared(self._outlook.writes(CLUSTER_ROLE, ROLE))
        rules = (rule for _, role in roles for rule in each(role.body, "rules"))
        return any(
            groups & {*(rule.get("apiGroups") or ())}
            and {"update", "patch", "*"} & {*(rule.get("verbs") or ())}
            for rule in rules
        )


def _domain(name: str) -> str:
    return ".".join(name.split(".")[-2:])
