"""Whether the caller could create a role binding again after deleting it."""

from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import Key, ResourceType
from kbackup._kube.manifests import Manifest, dig, each
from kbackup._restore.apply.writer import Writer, WriteRequest

_RBAC = "rbac.authorization.k8s.io"
_WHO = ResourceType("authentication.k8s.io", "v1", "selfsubjectreviews", "SelfSubjectReview", False)
_MAY = ResourceType(
    "authorization.k8s.io", "v1", "selfsubjectaccessreviews", "SelfSubjectAccessReview", False
)


def would_lock_out(writer: Writer, type: ResourceType, live: Manifest, saved: Manifest) -> bool:
    """Whether the caller's rights to create `saved` may come from the live binding itself."""
    if type.group != _RBAC or not type.resource.endswith("bindings"):
        return False
    if not _may_be_subject(writer, live):
        return False
    name, namespace = live["metadata"]["name"], live["metadata"].get("namespace", "")
    role = saved.get("roleRef") or {}
    needed = [{"verb": verb, "resource": type.resource} for verb in ("create", "get", "patch")]
    # Without `bind`, a binding can be created only by whoever holds all of the role's rights.
    needed.append(
        {
            "verb": "bind",
            "resource": f"{role.get('kind', '').lower()}s",
            "name": role.get("name", ""),
        }
    )
    # RBAC names the first binding that allows a request.
    own = f'by {type.kind} "{name}/{namespace}"' if namespace else f'by {type.kind} "{name}"'
    for attributes in needed:
        spec = {"resourceAttributes": {"group": _RBAC, "namespace": namespace, **attributes}}
        status = _review(writer, _MAY, spec=spec)
        if not dig(status, "allowed") or own in (dig(status, "reason") or ""):
            return True
    return False


def _may_be_subject(writer: Writer, binding: Manifest) -> bool:
    caller = dig(_review(writer, _WHO), "userInfo")
    if caller is None:  # Before Kubernetes 1.28.
        return True
    names = {("User", caller.get("username")), *(("Group", g) for g in caller.get("groups") or ())}
    for subject in each(binding, "subjects"):
        kind, name = subject.get("kind"), subject.get("name")
        if kind == "ServiceAccount":
            namespace = subject.get("namespace") or binding["metadata"].get("namespace")
            kind, name = "User", f"system:serviceaccount:{namespace}:{name}"
        if (kind, name) in names:
            return True
    return False


def _review(writer: Writer, type: ResourceType, **fields: Manifest) -> Manifest | None:
    body = {"apiVersion": type.api_version, "kind": type.kind, **fields}
    try:
        answer = writer.try_out(WriteRequest("create", type, Key.of(type.qualified_kind, ""), body))
    except ApiError:
        return None
    return answer.manifest.get("status")
