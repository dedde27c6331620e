"""CloudNativePG: a Cluster starts from its own claims, and spoils no WAL archive."""

from collections.abc import Callable

from kbackup.rules import Manifest, RestoreContext, controller_of, dig, each, rule
from kbackup_plugins._shared import (
    CLAIM,
    OFFER_TAKE_OVER,
    annotation,
    as_saved,
    controller_kind,
    is_updated,
    keep_live,
    label,
    put,
    starts_empty,
    takes_over,
)

_GROUP = "postgresql.cnpg.io"
_CLUSTER = f"Cluster.{_GROUP}"
_SCHEDULE = f"ScheduledBackup.{_GROUP}"
_STORE = "ObjectStore.barmancloud.cnpg.io"
_LOOP = "cnpg.io/reconciliationLoop"

_Archive = tuple[str, str, str]
"""Where WAL files go: an endpoint, a path and a server name."""


@rule(f"Backup.{_GROUP}", stage="select")
def skip_backups(_: Manifest, restore: RestoreContext) -> None:
    restore.skip("it is a one-shot request, and must not run again")


@rule("Service", "Job.batch", stage="select")
def skip_what_the_operator_makes(manifest: Manifest, restore: RestoreContext) -> None:
    """Skip a Cluster's Services, which the operator would delete, and its bootstrap Jobs."""
    if controller_kind(manifest) == _CLUSTER:
        restore.skip("the operator makes it for its Cluster")


@rule(CLAIM, stage="select")
def skip_unfinished_claims(claim: Manifest, restore: RestoreContext) -> None:
    if _cluster_of(claim) and annotation(claim, "cnpg.io/pvcStatus") == "initializing":
        restore.skip("it was still being filled, and the operator would take it for ready")


@rule(CLAIM)
def offer_for_adoption(claim: Manifest, restore: RestoreContext) -> None:
    """Leave a claim without an owner, because a new Cluster recovers only from such claims."""
    name = _cluster_of(claim)
    if not name:
        return
    if restore.comparing:
        restore.leave_unowned()  # An update must not link it before the operator has seen it.
    elif starts_empty(claim, restore):
        restore.skip("the operator would take an empty volume for a database, and makes its own")
    elif not dig(restore.live(_CLUSTER, name), "status", "targetPrimary"):
        restore.leave_unowned()
        restore.note("it has no owner until the operator adopts it")
    elif any(_cluster_of(other) == name for other in restore.all_live(CLAIM)):
        restore.skip(
            f"its Cluster {name} runs on other claims. To go back to this one, delete that "
            "Cluster first"
        )


def _cluster_of(claim: Manifest) -> str:
    """Return the name of the Cluster whose instance uses the claim, or ""."""
    is_instances = annotation(claim, "cnpg.io/nodeSerial")
    return (label(claim, "cnpg.io/cluster") or "") if is_instances else ""


@rule(_CLUSTER, stage="rewrite")
def pause_cluster(cluster: Manifest, restore: RestoreContext) -> None:
    """Hibernate a running Cluster, and keep the operator away from a new one.

    Hibernation waits until a Cluster is healthy, so it would start a new one first.
    """
    if not restore.options.paused:
        return
    if restore.existing and annotation(restore.existing, _LOOP) != "disabled":
        put(cluster, "metadata", "annotations", "cnpg.io/hibernation", value="on")
        if restore.updates_existing:
            restore.warn("it is hibernated, which stops its Pods")
    else:
        put(cluster, "metadata", "annotations", _LOOP, value="disabled")
        restore.note("it is paused, so the operator leaves it alone")


@rule(_SCHEDULE, f"Pooler.{_GROUP}", stage="rewrite")
def pause_companions(manifest: Manifest, restore: RestoreContext) -> None:
    if not restore.options.paused:
        return
    if restore.source.kind == "Pooler":
        put(manifest, "spec", "instances", value=0)
    else:
        put(manifest, "spec", "suspend", value=True)
    restore.note("it is paused")


@rule(_CLUSTER)
def start_from_its_claims(cluster: Manifest, restore: RestoreContext) -> None:
    """Create a Cluster after its claims, and fail one that would bootstrap again."""
    restore.never_replace("deleting it would delete its claims")
    keep_live(cluster, restore, "spec", "bootstrap")  # It has been used, and a recovery changes it.
    if not restore.is_created:
        return
    name, saved = cluster["metadata"]["name"], as_saved(restore)
    claims = [claim for _, claim in _restored_claims(cluster, restore)]
    for claim in claims:
        restore.needs(CLAIM, claim["metadata"]["name"], required=True)
    claims += [c for c in restore.all_live(CLAIM) if _cluster_of(c) == name and _is_free(c)]
    bootstrap = dig(cluster, "spec", "bootstrap")
    if restore.options.empty_volumes:
        restore.warn("unless its claims get their data back, it bootstraps a new database")
    elif any(label(claim, "cnpg.io/pvcRole") in (None, "PG_DATA") for claim in claims):
        restore.note("the operator starts it from its claims")
    elif bootstrap != dig(saved, "spec", "bootstrap") or _is_replica(cluster):
        restore.note("it has no claims, so the operator bootstraps it")
    elif dig(saved, "metadata", "uid"):
        restore.fail(
            "none of its claims is restored or waits for it, so it would bootstrap again, without "
            "its data. Restore its claims too, set spec.bootstrap.recovery with a --transform, "
            "or pass --empty-volumes"
        )


def _restored_claims(cluster: Manifest, restore: RestoreContext) -> list[tuple[Manifest, Manifest]]:
    """Return each claim that the restore brings for the Cluster, as saved and as rewritten."""
    found = []
    for saved in filter(_cluster_of, restore.all_saved(CLAIM)):
        name = saved["metadata"]["name"]
        claim = restore.rewritten(CLAIM, name) if restore.selected(CLAIM, name) else None
        if claim and _cluster_of(claim) == cluster["metadata"]["name"]:
            found.append((saved, claim))
    return found


def _is_free(claim: Manifest) -> bool:
    return not (controller_of(claim) or claim["metadata"].get("deletionTimestamp"))


def _is_replica(cluster: Manifest) -> bool:
    replica = dig(cluster, "spec", "replica") or {}
    if "enabled" in replica:
        return bool(replica["enabled"])
    own_name = replica.get("self") or cluster["metadata"]["name"]
    return bool(replica.get("primary", own_name) != own_name)


@rule(_CLUSTER)
def protect_the_archive(cluster: Manifest, restore: RestoreContext) -> None:
    """Fail a Cluster that would write another history over the original's WAL files.

    The operator checks that an archive is empty only after a bootstrap.
    """
    if takes_over(cluster) or (restore.comparing and not is_updated(restore)):
        return
    saved = as_saved(restore)
    if not dig(saved, "metadata", "uid") or _continues_the_original(cluster, saved, restore):
        return

    def live_store(name: str) -> Manifest | None:
        return restore.live(_STORE, name)

    def future_store(name: str) -> Manifest | None:
        return live_store(name) or restore.rewritten(_STORE, name)

    wanted = _archives(cluster, future_store)
    if restore.comparing and restore.existing:
        wanted -= _archives(restore.existing, live_store)
    if wanted & _archives(saved, lambda name: restore.saved(_STORE, name) or future_store(name)):
        restore.fail(
            "it would overwrite the original's WAL archive. With a --transform, give it another "
            "serverName, in spec.backup.barmanObjectStore or in its plugin's parameters. "
            + OFFER_TAKE_OVER
        )


def _continues_the_original(cluster: Manifest, saved: Manifest, restore: RestoreContext) -> bool:
    """Return whether it is the saved Cluster itself, or starts from that one's own disks."""
    if restore.is_copy or restore.is_another_cluster:
        return False
    if restore.comparing:
        return bool(dig(restore.existing, "metadata", "uid") == saved["metadata"]["uid"])
    return all(
        dig(old, "spec", "volumeName") == dig(new, "spec", "volumeName")
        for old, new in _restored_claims(cluster, restore)
    )


def _archives(cluster: Manifest, find_store: Callable[[str], Manifest | None]) -> set[_Archive]:
    """Return where a Cluster archives to, by itself or through the Barman Cloud plugin."""
    places = [(own, own) for own in each(cluster, "spec", "backup", "barmanObjectStore")]
    for plugin in each(cluster, "spec", "plugins"):
        name = dig(plugin, "parameters", "barmanObjectName")
        if name and plugin.get("enabled") is not False:
            store = dig(find_store(name), "spec", "configuration")
            places.append((store or {"destinationPath": name}, plugin["parameters"]))
    return {
        (
            store.get("endpointURL") or "",
            (store.get("destinationPath") or "").rstrip("/"),
            settings.get("serverName") or cluster["metadata"]["name"],
        )
        for store, settings in places
    }


@rule(_STORE)
def keep_own_destination(store: Manifest, restore: RestoreContext) -> None:
    """Keep an update from pointing a second Cluster's store at the original's archive."""
    if restore.is_copy or restore.is_another_cluster:
        for field in ("destinationPath", "endpointURL"):
            keep_live(store, restore, "spec", "configuration", field)


@rule(_SCHEDULE)
def wait_for_the_schedule(schedule: Manifest, restore: RestoreContext) -> None:
    """Turn `immediate` off. Only the status tells that the first backup was taken."""
    if name := dig(schedule, "spec", "cluster", "name"):
        restore.needs(_CLUSTER, name, required=True)
    if not (dig(schedule, "spec", "immediate") and dig(schedule, "status", "lastCheckTime")):
        return
    if restore.comparing:
        keep_live(schedule, restore, "spec", "immediate")
    else:
        schedule["spec"]["immediate"] = False
        restore.note("it takes no backup at once, but waits for its schedule")
