"""Refusing to write to a cluster that the caller may not have meant."""

from dataclasses import dataclass

from kbackup._archive.hints import Brief
from kbackup._archive.reader import BackupReader
from kbackup._base.text import some_of
from kbackup._cluster.cluster import Cluster, Naming, naming_of
from kbackup._model.results import Source, is_same_cluster
from kbackup._restore.trusting import known_backups


@dataclass(frozen=True)
class Objections:
    """Why a plan must not be applied to its target. Each is empty if it may."""

    to_any_write: str = ""
    to_changes: str = ""
    """The objection to changing or deleting what exists."""


def described(cluster: Source) -> str:
    """Give a cluster's name, and its address if that says more."""
    if cluster.server in ("", cluster.name):
        return cluster.name
    return f"{cluster.name} ({cluster.server})"


def tells_its_cluster(source: Source) -> bool:
    """Return whether a backup says where it was taken. Manifests and Velero's backups do not."""
    return bool(source.server) or source.name != "imported"


def objections_to(cluster: Cluster, target: Source, backup: BackupReader) -> Objections:
    """Check that a cluster other than the backup's was chosen on purpose."""
    record, naming = backup.record, naming_of(cluster)
    if naming is Naming.CONTEXT or is_same_cluster(record.source, target):
        return Objections()
    origin = "does not tell its cluster"
    if tells_its_cluster(record.source):
        origin = f"was taken from another cluster, {described(record.source)}"
    advice = f"pass --context {target.name}"
    if record.rescued and naming is Naming.NONE:  # It is made to go back where it came from.
        return Objections(
            to_any_write=(
                f"The rescue {record.name!r} {origin}, and not from the current context, "
                f"{described(target)}. Name the cluster to restore into with --context."
            )
        )
    if tells_its_cluster(record.source) or record.cluster_name:
        briefs = known_backups(backup.store, backup.keyring, target, record.source)
        own = {record.cluster_name} if record.cluster_name else _names(briefs, record.source, True)
        # An unnamed cluster goes by its context's name, which is enough to doubt the current one.
        here = _names(briefs, target, by_context=naming is Naming.NONE)
        own |= set() if record.signer_cluster else {record.source.name}
        if others := sorted(here - own):
            return Objections(
                to_any_write=(
                    f"The store knows the target, {described(target)}, as {some_of(others)}, and "
                    f"the backup {record.name!r} {origin}. If you mean this target, {advice}."
                )
            )
    if naming is Naming.CLUSTER:
        return Objections()
    return Objections(
        to_changes=(
            f"The restore would change or delete objects in {described(target)}, which is only the "
            f"current context, and the backup {record.name!r} {origin}. If you mean this target, "
            f"{advice}."
        )
    )


def _names(briefs: list[Brief], cluster: Source, by_context: bool) -> set[str]:
    """Return the names under which a store has backups of a cluster."""
    own = [each for each in briefs if is_same_cluster(each.source, cluster)]
    names = {each.cluster_name for each in own if each.cluster_name}
    return names or ({each.source_name for each in own} if by_context else set())
