"""The Secrets with which each account pulls from the cluster's own registry."""

import re

from kbackup.rules import Manifest, RestoreContext, drop, each, rule
from kbackup_plugins.openshift._fields import POD_SPECS, account_of, annotations, labels, pod_spec
from kbackup_plugins.openshift._ranges import live_range, saved_range

_NAME = re.compile(r".+-dockercfg-[a-z0-9]{5}")
_KEPT_OF_A_LONG_NAME = 38
_REFERENCE = "openshift.io/internal-registry-pull-secret-ref"
_GIVEN_ACCOUNTS = ("default", "builder", "deployer")
_FOR_ACCOUNT = {
    "kubernetes.io/service-account.name",
    "openshift.io/internal-registry-auth-token.service-account",
}


@rule("Secret", stage="select")
def skip_pull_secrets(secret: Manifest, restore: RestoreContext) -> None:
    if _is_generated(secret):
        restore.skip("it is generated for its account")


@rule("ServiceAccount", stage="select")
def ignore_blank_accounts(account: Manifest, restore: RestoreContext) -> None:
    """Leave the accounts that every project is given out of diffs, prunes and undos.

    A restore still creates them, because a cluster without builds makes no `builder`.
    """
    name, marks = restore.source.name, annotations(account)
    if restore.side != "stored" or name not in _GIVEN_ACCOUNTS:
        return
    secrets = (*each(account, "secrets"), *each(account, "imagePullSecrets"))
    has_settings = (
        labels(account)
        or marks.keys() - {_REFERENCE}
        or "automountServiceAccountToken" in account
        or not all(is_generated_name(s.get("name", ""), name, restore) for s in secrets)
    )
    if not has_settings and (secrets or saved_range(restore) or live_range(restore)):
        restore.skip("every project is given its own")


@rule("ServiceAccount")
def unlink_from_account(account: Manifest, restore: RestoreContext) -> None:
    """Drop an account's generated pull secret, unless the target makes one of that name again."""
    if restore.is_created and _keeps_its_name(account, restore):
        # The controller's first apply omits this list, which would erase it if it owned it by then.
        for entry in each(account, "metadata", "managedFields"):
            if entry.get("manager", "").startswith("openshift.io/"):
                drop(entry, "fieldsV1", "f:imagePullSecrets")
        restore.note("its pull secret is generated again under the same name")
        return
    drop(account, "metadata", "annotations", _REFERENCE)
    name, fields = account["metadata"]["name"], ("secrets", "imagePullSecrets")
    owners = {name, restore.source.name}
    dropped = [_unlink(account, field, owner, restore) for field in fields for owner in owners]
    if any(dropped):
        restore.note("its generated pull secret is left to the platform")
    if name in _GIVEN_ACCOUNTS and (any(dropped) or saved_range(restore)):
        restore.fill_in()


@rule(*POD_SPECS)
def unlink_from_pods(manifest: Manifest, restore: RestoreContext) -> None:
    """Drop the generated pull secrets that will not exist, so that Pods get their account's.

    Admission gives those only to a Pod that names none at all.
    """
    spec = pod_spec(restore.source.qualified_kind, manifest)
    account = account_of(spec)
    names = [secret.get("name", "") for secret in each(spec, "imagePullSecrets")]
    generated = [name for name in names if is_generated_name(name, account, restore)]
    if not generated or (restore.is_created and all(_will_exist(n, restore) for n in generated)):
        return
    _unlink(spec, "imagePullSecrets", account, restore)
    accounts = restore.saved("ServiceAccount", account), restore.live("ServiceAccount", account)
    of_account = {secret.get("name") for secret in each(list(accounts), "imagePullSecrets")}
    if of_account.union(generated).issuperset(names):
        drop(spec, "imagePullSecrets")
        restore.note("it is given the pull secrets of its account")
    elif restore.is_created:
        restore.warn(
            "it cannot pull from the cluster's registry, because it names pull secrets of its "
            f"own; link those to the account {account} instead"
        )


def is_generated_name(name: str, account: str, restore: RestoreContext) -> bool:
    """Return whether the Secret of this name was generated. A user's may be named alike."""
    if not _NAME.fullmatch(name):
        return False
    if secret := restore.saved("Secret", name):
        return _is_generated(secret)
    owner = name.rpartition("-dockercfg-")[0]
    is_its_own = owner[:_KEPT_OF_A_LONG_NAME] == account[:_KEPT_OF_A_LONG_NAME]
    return is_its_own or owner in _GIVEN_ACCOUNTS


def _keeps_its_name(account: Manifest, restore: RestoreContext) -> bool:
    """Return whether a new account may ask for its old Secret by name, as since OpenShift 4.16.

    Otherwise a Pod that is created before the controller has seen the account gets no secret.
    """
    name = annotations(account).get(_REFERENCE, "").rpartition("-dockercfg-")[0]
    if name != account["metadata"]["name"] or name in _GIVEN_ACCOUNTS:
        return False
    samples = (restore.live("ServiceAccount", "default", home) for home in ("default", None))
    return any(_REFERENCE in annotations(sample) for sample in samples)


def _will_exist(secret: str, restore: RestoreContext) -> bool:
    if restore.live("Secret", secret):
        return True
    name = secret.rpartition("-dockercfg-")[0]
    if restore.live("ServiceAccount", name) or not restore.selected("ServiceAccount", name):
        return False
    account = restore.rewritten("ServiceAccount", name) or {}
    return annotations(account).get(_REFERENCE) == secret and _keeps_its_name(account, restore)


def _is_generated(secret: Manifest) -> bool:
    marks = annotations(secret)
    if marks.get("kubernetes.io/created-by") == "openshift.io/create-dockercfg-secrets":
        return True
    return secret.get("type") == "kubernetes.io/dockercfg" and not _FOR_ACCOUNT.isdisjoint(marks)


def _unlink(holder: Manifest, field: str, account: str, restore: RestoreContext) -> bool:
    """Take the generated Secrets out of a list, and return whether there were any."""
    secrets = list(each(holder, field))
    kept = [s for s in secrets if not is_generated_name(s.get("name", ""), account, restore)]
    if len(kept) == len(secrets):
        return False
    del holder[field]
    holder.update({field: kept} if kept else {})
    return True
