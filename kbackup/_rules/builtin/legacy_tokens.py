"""The token Secrets that Kubernetes generated for every account before 1.24."""

import re

from kbackup._kube.manifests import LAST_APPLIED
from kbackup._kube.references import references
from kbackup.rules import Manifest, RestoreContext, controller_of, dig, each, rule

_ACCOUNT = "kubernetes.io/service-account.name"
_RANDOM_SUFFIX = "[bcdfghjklmnpqrstvwxz2456789]{5}"
_LONGEST_PREFIX = 58
_WORKLOADS = (
    "Deployment.apps",
    "StatefulSet.apps",
    "DaemonSet.apps",
    "CronJob.batch",
    "Job.batch",
    "ReplicationController",
)


@rule("Secret", stage="select")
def skip_generated_token(secret: Manifest, restore: RestoreContext) -> None:
    """Skip a token that the cluster generated, unless someone made a workload depend on it.

    It would come back as a new token that never expires, and that nobody asked for.
    """
    if not _is_generated(secret, restore):
        return
    if user := _workload_naming(secret, restore):
        restore.note(f"the old cluster generated it, but {user} names it")
    else:
        restore.skip("the old cluster generated it for its account, and Pods get their own tokens")


@rule("ServiceAccount")
def unlist_generated_tokens(account: Manifest, restore: RestoreContext) -> None:
    """Drop the generated tokens from an account's list, unless the other side lists them too."""
    shared = [one.get("name") for one in each(restore.counterpart, "secrets")]

    def is_stale(name: str) -> bool:
        if name in shared or not any(
            _has_generated_name(name, owner) for owner in (restore.source.name, own_name)
        ):
            return False
        secret = restore.saved("Secret", name)
        return secret is None or _is_generated(secret, restore)

    own_name, listed = account["metadata"]["name"], list(each(account, "secrets"))
    kept = [one for one in listed if not is_stale(one.get("name") or "")]
    if kept != listed:
        account["secrets"] = kept
        if not kept:
            del account["secrets"]


def _has_generated_name(name: str, account: str) -> bool:
    prefix = f"{account}-token-"[:_LONGEST_PREFIX]
    return bool(re.fullmatch(re.escape(prefix) + _RANDOM_SUFFIX, name))


def _is_generated(secret: Manifest, restore: RestoreContext) -> bool:
    if secret.get("type") != "kubernetes.io/service-account-token":
        return False
    metadata = secret["metadata"]
    name, account = metadata["name"], dig(metadata, "annotations", _ACCOUNT) or ""
    # The controller draws the name itself, and sets no generateName.
    is_declared = metadata.get("generateName") or dig(metadata, "annotations", LAST_APPLIED)
    if is_declared or not _has_generated_name(name, account):
        return False
    owned = each(metadata, "managedFields", "fieldsV1")
    if creator := next((fields for fields in owned if "f:type" in fields), None):
        # A person creates the Secret empty, and the controller adds the token.
        return dig(creator, "f:data", "f:token") is not None
    saved = restore.saved("ServiceAccount", account)
    if saved is None:
        return bool(dig(secret, "data", "token"))
    return any(one.get("name") == name for one in each(saved, "secrets"))


def _workload_naming(secret: Manifest, restore: RestoreContext) -> str:
    name = secret["metadata"]["name"]
    # A bare Pod loses its token volume only if that has the account's whole name.
    kinds = _WORKLOADS if "-token-" in name else (*_WORKLOADS, "Pod")
    for kind in kinds:
        for workload in restore.all_saved(kind):
            named = (reference.target for reference in references(kind, workload))
            is_own = kind != "Pod" or not controller_of(workload)
            if is_own and any((key.kind, key.name) == ("Secret", name) for key in named):
                return f"{workload['kind']} {workload['metadata']['name']}"
    return ""
