"""etcd-operator: a cluster starts afresh, and no one-shot request runs twice."""

from kbackup.rules import Manifest, RestoreContext, dig, drop, each, rule

_GROUP = "etcd.database.coreos.com"


@rule("Pod", "PersistentVolumeClaim", stage="select")
def skip_members(member: Manifest, restore: RestoreContext) -> None:
    """Each names its old peers, and the operator never reuses a member's name or claim."""
    labelled = dig(member, "metadata", "labels", "etcd_node") and dig(
        member, "metadata", "labels", "etcd_cluster"
    )
    if labelled or any(
        owner.get("kind") == "EtcdCluster" and owner.get("apiVersion", "").startswith(f"{_GROUP}/")
        for owner in each(member, "metadata", "ownerReferences")
    ):
        restore.skip("it belongs to a member of the old etcd cluster")


@rule(f"EtcdBackup.{_GROUP}", f"EtcdRestore.{_GROUP}", stage="select")
def skip_one_shot_requests(request: Manifest, restore: RestoreContext) -> None:
    if not dig(request, "spec", "backupPolicy", "backupIntervalInSecond"):
        restore.skip("it is a one-shot request, and must not run again")


@rule(f"EtcdBackup.{_GROUP}")
def keep_saved_snapshots(request: Manifest, restore: RestoreContext) -> None:
    """A periodic one deletes the oldest snapshots under its path, whoever took them."""
    if restore.comparing:
        return
    if restore.is_copy:
        restore.skip("a copy would write among the original's snapshots")
    if drop(request, "spec", "backupPolicy", "maxBackups"):
        restore.warn(
            "it loses maxBackups, or snapshots of an empty etcd would replace the good ones; "
            "set that again once the data is back"
        )


@rule(f"EtcdCluster.{_GROUP}")
def start_afresh(cluster: Manifest, restore: RestoreContext) -> None:
    """Its status is plain data. Left at Running, the operator would wait for the old members."""
    drop(cluster, "status")
    # If the operator cannot read this at once, it marks the cluster Failed for good.
    if secret := dig(cluster, "spec", "TLS", "static", "operatorSecret"):
        restore.needs("Secret", secret, required=True)
        is_there = restore.selected("Secret", secret) or restore.live("Secret", secret)
        if not (is_there or restore.comparing) and restore.may_read("Secret", secret):
            restore.warn(f"its Secret {secret} is missing, so the operator will give it up")
        elif not (is_there or restore.comparing):
            restore.warn(f"unless its Secret {secret} exists, the operator will give it up")
    if not restore.comparing:
        restore.note("the operator starts new members")
        restore.warn(
            "it comes back EMPTY, since etcd's data is not in the backup; use an EtcdRestore"
        )
