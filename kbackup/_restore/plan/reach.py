"""Finding the writes that act on the whole cluster."""

from collections.abc import Iterator

from kbackup._base.text import some_of
from kbackup._kube.backends import MUTATING, VALIDATING, fails_closed, resources_of
from kbackup._kube.grants import bound_cluster_role, subjects
from kbackup._kube.identity import API_SERVICE, CLUSTER_ROLE, CLUSTER_ROLE_BINDING, Key
from kbackup._kube.manifests import Manifest, dig, each
from kbackup._kube.references import CONTAINER_LISTS
from kbackup._model.results import Problem, identify
from kbackup._restore.plan.steps.outlook import Outlook

_POLICY_BINDINGS = tuple(
    f"{way}AdmissionPolicyBinding.admissionregistration.k8s.io"
    for way in ("Validating", "Mutating")
)
_KINDS = (
    MUTATING,
    VALIDATING,
    *_POLICY_BINDINGS,
    API_SERVICE,
    CLUSTER_ROLE_BINDING,
    "DaemonSet.apps",
)


def cluster_wide(outlook: Outlook) -> Iterator[Problem]:
    """Yield each written webhook, policy, APIService, admin binding and privileged DaemonSet."""
    written = outlook.prepared(outlook.writes(*_KINDS))
    found = {decision.key: _effect(prepared.body, outlook) for decision, prepared in written}
    for key in sorted(found, key=lambda key: (_KINDS.index(key.qualified_kind), key)):
        if found[key]:
            yield Problem(**identify(key), reason=found[key])


def _effect(manifest: Manifest, outlook: Outlook) -> str:
    match manifest["kind"]:
        case "APIService":
            return f"it serves {dig(manifest, 'spec', 'group')}"
        case "ClusterRoleBinding":
            role, names = bound_cluster_role(manifest), some_of(subjects(manifest), 3)
            return (
                f"it makes an administrator of {names}"
                if names and _is_admin(role, outlook)
                else ""
            )
        case "DaemonSet":
            return _privileges(dig(manifest, "spec", "template", "spec") or {})
    if policy := dig(manifest, "spec", "policyName"):
        return f"it puts the policy {policy} into force"
    webhooks = list(each(manifest, "webhooks"))
    verb = "changes" if manifest["kind"].startswith("Mutating") else "may refuse"
    policy = "closed" if any(map(fails_closed, webhooks)) else "open"
    return f"it {verb} {resources_of(webhooks)}, and fails {policy}" if webhooks else ""


def _is_admin(role: str, outlook: Outlook) -> bool:
    return role in ("cluster-admin", "admin") or any(
        all("*" in (rule.get(field) or ()) for field in ("apiGroups", "resources", "verbs"))
        for rule in each(outlook.get(Key.of(CLUSTER_ROLE, role)), "rules")
    )


def _privileges(pod: Manifest) -> str:
    containers = (container for field in CONTAINER_LISTS for container in each(pod, field))
    held = {
        "a privileged container": any(dig(c, "securityContext", "privileged") for c in containers),
        "the host's network": pod.get("hostNetwork"),
        "the host's processes": pod.get("hostPID"),
        "the host's files": any(each(pod, "volumes", "hostPath")),
    }
    found = [name for name, is_held in held.items() if is_held]
    return f"it runs on the nodes with {', '.join(found)}" if found else ""
