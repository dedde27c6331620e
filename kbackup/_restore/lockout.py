"""Finding the writes that could take the caller's own access away, and with it the undo."""

from collections.abc import Collection, Iterator
from functools import cached_property

from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import (
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    ROLE,
    ROLE_BINDING,
    Key,
    ResourceType,
)
from kbackup._kube.manifests import Manifest, decode, dig, each
from kbackup._kube.types.constants import ACCESS_REVIEWS, SELF_REVIEWS
from kbackup._restore.types import LiveObject
from kbackup._rules.engine import RuleEngine

BINDINGS, ROLES = (ROLE_BINDING, CLUSTER_ROLE_BINDING), (ROLE, CLUSTER_ROLE)

_RBAC = "rbac.authorization.k8s.io"
_ADMIN = Key.of(CLUSTER_ROLE, "cluster-admin")


class Caller:
    """Whoever runs the restore. `at_stake` are the objects that the plan changes or deletes."""

    def __init__(self, client: Client, engine: RuleEngine, at_stake: Collection[Key]) -> None:
        self._client, self._live = client, engine.inputs.live
        self._at_stake = {key for key in at_stake if key.group == _RBAC}

    def needs(self, object: LiveObject) -> bool:
        """Return whether the caller might be unable to bring the object back after deleting it."""
        key, kind = object.key, object.key.qualified_kind
        if kind == "Pod":
            return object.uid in (
                dig(self._user, "extra", "authentication.kubernetes.io/pod-uid") or ()
            )
        if kind == "ServiceAccount":
            return self._is_account(key.namespace, key.name)
        if kind == "Secret" and self._is_account_in(key.namespace):
            names = dig(self._live.get(key), "metadata", "annotations") or {}
            return self._is_account(key.namespace, names.get("kubernetes.io/service-account.name"))
        live = self._live.get(key) if kind in (*BINDINGS, *ROLES) else None
        return live is not None and self.loses_access(object.type, live, None)

    def loses_access(self, type: ResourceType, live: Manifest, wanted: Manifest | None) -> bool:
        """Return whether changing a role or binding to `wanted` may lock the caller out.

        None for `wanted` means that it is deleted.
        """
        key = _key_of(type.qualified_kind, live)
        if type.qualified_kind in BINDINGS:
            stays_bound = wanted and self._is_subject(wanted) and _role_of(wanted) == _role_of(live)
            if stays_bound or self._is_subject(live) is False:
                return False
            return not self._may_fix(type, key, "bind", _role_of(live))
        if type.qualified_kind not in ROLES or not _loses_rules(live, wanted):
            return False
        if not self._may_hold(key, live):
            return False
        return not self._may_fix(type, key, "escalate", key)

    def _may_hold(self, role: Key, live: Manifest) -> bool:
        """Return whether the role, or one that aggregates it, may be bound to the caller."""
        bindings = list(self._own_bindings(role.namespace, everywhere=not role.namespace))
        roles = {_role_of(binding) for _, binding in bindings}
        if role in roles:
            return True
        labels = (live["metadata"].get("labels") or {}).items()
        for bound in roles if labels and not role.namespace else ():
            selectors = each(self._live.get(bound), "aggregationRule", "clusterRoleSelectors")
            if any((s.get("matchLabels") or {}).items() <= labels for s in selectors):
                return True
        return not self._live.may_list(ROLE_BINDING, role.namespace)

    def _may_fix(self, type: ResourceType, key: Key, verb: str, role: Key) -> bool:
        """Return whether the rights that this plan leaves let the caller rewrite the object."""
        at_stake = {key, *self._at_stake}
        for other, binding in self._own_bindings(key.namespace):
            has_as_much = _role_of(binding) in (_ADMIN, role)
            if self._user and has_as_much and at_stake.isdisjoint({other, _role_of(binding)}):
                return True
        needed = [{"verb": item, "resource": type.resource} for item in ("create", "get", "patch")]
        # Without `bind` or `escalate`, writing the object needs all of the role's rights.
        needed.append({"verb": verb, "resource": f"{role.kind.lower()}s", "name": role.name})
        for attributes in needed:
            asked = {"group": _RBAC, "namespace": key.namespace, **attributes}
            status = self._review(ACCESS_REVIEWS, spec={"resourceAttributes": asked})
            reason = dig(status, "reason") or ""
            if not dig(status, "allowed") or any(_as_cited(item) in reason for item in at_stake):
                return False
        return True

    def _own_bindings(
        self, namespace: str, everywhere: bool = False
    ) -> Iterator[tuple[Key, Manifest]]:
        for kind in BINDINGS if namespace or everywhere else (CLUSTER_ROLE_BINDING,):
            for binding in self._live.all(kind, namespace):
                if self._is_subject(binding) is not False:
                    yield _key_of(kind, binding), binding

    def _is_subject(self, binding: Manifest) -> bool | None:
        """Return whether the binding names the caller, or None before Kubernetes 1.28."""
        if self._user is None:
            return None
        names = {("Group", group) for group in self._user.get("groups") or ()}
        names.add(("User", self._user.get("username")))
        for subject in each(binding, "subjects"):
            kind, name = subject.get("kind"), subject.get("name")
            namespace = subject.get("namespace") or binding["metadata"].get("namespace")
            is_own_account = kind == "ServiceAccount" and self._is_account(namespace, name)
            if is_own_account or (kind, name) in names:
                return True
        return False

    def _is_account(self, namespace: str, name: str | None) -> bool:
        return bool(dig(self._user, "username") == f"system:serviceaccount:{namespace}:{name}")

    def _is_account_in(self, namespace: str) -> bool:
        return f"system:serviceaccounts:{namespace}" in (dig(self._user, "groups") or ())

    @cached_property
    def _user(self) -> Manifest | None:
        user: Manifest | None = dig(self._review(SELF_REVIEWS), "userInfo")
        return user

    def _review(self, type: ResourceType, **fields: Manifest) -> Manifest | None:
        try:
            answer = self._client.create(type, fields, dryRun="All")
        except ApiError:
            return None
        return decode(answer.body).get("status")


def _key_of(kind: str, manifest: Manifest) -> Key:
    metadata = manifest["metadata"]
    return Key.of(kind, metadata["name"], metadata.get("namespace") or "")


def _role_of(binding: Manifest) -> Key:
    role = binding.get("roleRef") or {}
    if role.get("kind") == "Role":
        return Key.of(ROLE, role.get("name", ""), binding["metadata"].get("namespace") or "")
    return Key.of(CLUSTER_ROLE, role.get("name", ""))


def _loses_rules(live: Manifest, wanted: Manifest | None) -> bool:
    if wanted is None:
        return True
    if live.get("aggregationRule"):
        return bool(live["aggregationRule"] != wanted.get("aggregationRule"))
    return any(rule not in (wanted.get("rules") or ()) for rule in each(live, "rules"))


def _as_cited(key: Key) -> str:
    """Format a binding or role as RBAC cites it in the reason for allowing a request."""
    if key.qualified_kind in ROLES:
        return f'of {key.kind} "{key.name}"'
    return (
        f'by {key.kind} "{key.name}/{key.namespace}"'
        if key.namespace
        else f'by {key.kind} "{key.name}"'
    )
