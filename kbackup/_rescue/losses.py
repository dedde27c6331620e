"""Comparing what was rescued with the cluster as it is now."""

import logging
from dataclasses import dataclass, field

from kbackup._base.errors import ClusterError
from kbackup._base.text import some_of
from kbackup._base.threads import map_each
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import FEW, MOST_PARALLEL_LISTS
from kbackup._kube.controllers import is_default_account
from kbackup._kube.identity import NAMESPACE, Key, ResourceType
from kbackup._kube.manifests import Manifest, dig
from kbackup._kube.metadata import Metadata, metadata_of
from kbackup._kube.types.constants import VOLUMES
from kbackup._model.objects import ObjectSet
from kbackup._model.results import Problem, identify
from kbackup._rescue.history import Revisions

log = logging.getLogger("kbackup")


DELETED, TERMINATING, RECREATED = "deleted", "being deleted", "deleted, and created again"


@dataclass
class Missing:
    """What was there and is not now, and what a restore of it needs."""

    missing: list[Problem] = field(default_factory=list)
    changed: list[Problem] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    """Ids of the types whose present could not be read."""
    warnings: list[str] = field(default_factory=list)
    needs_rebinding: bool = False
    rewrote_owned_data: bool = False
    """Whether a Secret or ConfigMap that has a controller was written since."""

    recreated: list[Key] = field(default_factory=list)
    """The missing objects whose names are in use again, except those that the cluster makes."""

    def offers_update(self, named: Key | None) -> bool:
        """Return whether the suggested restore command should have --existing update.

        It should if creating would do nothing, or if only the named object would be overwritten.
        """
        overwritten = {*self.recreated, *(each.key for each in self.changed)}
        creates = any(each.reason != RECREATED for each in self.missing)
        return overwritten == {named} or (bool(overwritten) and not creates)

    def about_the_command(self, named: Key | None) -> list[str]:
        """Say what the restore command does to objects that exist."""
        recreated = sorted(self.recreated, key=lambda key: key.kind != "Secret")
        if self.offers_update(named):
            overwritten = some_of([*recreated, *(each.key for each in self.changed)])
            return [f"The restore command has --existing update, and OVERWRITES {overwritten}."]
        warning = (
            "These were created again, which the restore command leaves as they are now: "
            f"{some_of(recreated)}. To take one back, restore it with --name and --existing update."
        )
        return [warning] if recreated else []

    def restore_flags(self, named: Key | None) -> list[str]:
        update = ["--existing", "update"] if self.offers_update(named) else []
        return [*update, *(["--rebind-volumes"] if self.needs_rebinding else [])]


def unknown_losses(objects: ObjectSet) -> Missing:
    """Return the result for a comparison that was not made, with every type unknown."""
    losses = Missing(unknown=[type.id for type in objects.types])
    losses.warnings += _general_warnings(losses)
    return losses


def find_losses(objects: ObjectSet, history: Revisions) -> Missing:
    """Compare the rescued objects with the present cluster.

    This never raises, because the objects are still to be stored.
    """
    try:
        return _compare(objects, history)
    except Exception:
        log.debug("The comparison with the present failed.", exc_info=True)
        return unknown_losses(objects)


def _compare(objects: ObjectSet, history: Revisions) -> Missing:
    losses, controlled = Missing(), list[Problem]()
    lists = map_each(lambda t: _present(objects, history, t), objects.types, MOST_PARALLEL_LISTS)
    for type, present in zip(objects.types, lists, strict=True):
        if present is None:
            losses.unknown.append(type.id)
            continue
        for entry, body in objects.read(objects.entries(type)):
            saved, live = metadata_of(body), present.get((entry.namespace, entry.name))
            if reason := _how_lost(saved, live):
                problem = Problem(**identify(entry.key), reason=reason)
                if reason == RECREATED and not (saved.has_controller or _is_given(entry.key)):
                    losses.recreated.append(entry.key)
                (controlled if saved.has_controller else losses.missing).append(problem)
            elif live and live.state != saved.state:
                if saved.has_controller:
                    losses.rewrote_owned_data |= type.id in ("secrets", "configmaps")
                else:
                    losses.changed.append(Problem(**identify(entry.key), reason="written since"))
    losses.missing.sort(key=lambda each: (each.key.namespace, each.kind, each.name))
    losses.missing += controlled
    for claim in losses.missing:
        if claim.key.qualified_kind == "PersistentVolumeClaim":
            _judge_volume(losses, claim.key, objects, history.scope.client)
    losses.warnings += _general_warnings(losses)
    return losses


def _is_given(key: Key) -> bool:
    """Return whether the key is a Namespace, or an object that every namespace gets."""
    is_root_ca = (key.qualified_kind, key.name) == ("ConfigMap", "kube-root-ca.crt")
    return key.qualified_kind == NAMESPACE or is_root_ca or is_default_account(key)


def _present(
    objects: ObjectSet, history: Revisions, type: ResourceType
) -> dict[tuple[str, str], Metadata] | None:
    entries = objects.entries(type)
    try:
        if type.namespaced or len(entries) > FEW:
            found = history.metadata(type, None)
        else:
            bodies = (history.scope.client.get_raw(type, "", entry.name) for entry in entries)
            found = [metadata_of(body) for body in bodies if body]
    except ClusterError as error:
        return {} if isinstance(error, ApiError) and error.status == 404 else None
    return {(each.namespace, each.name): each for each in found}


def _how_lost(saved: Metadata, live: Metadata | None) -> str:
    if saved.deleted:
        return ""  # It was on its way out already, and a restore skips it.
    if live is None:
        return DELETED
    if live.deleted:
        return TERMINATING
    return RECREATED if live.uid != saved.uid else ""


def _judge_volume(losses: Missing, key: Key, objects: ObjectSet, client: Client) -> None:
    claim = _saved(objects, key)
    if not (name := dig(claim, "spec", "volumeName")):
        return
    try:
        live = client.get(VOLUMES, "", name)
    except ClusterError:
        losses.warnings.append(
            f"The volume {name} of the {key} cannot be read. If its reclaim policy was Delete, "
            "its disk is probably destroyed; if Retain, an administrator must rebind it."
        )
        return
    volume = live or _saved(objects, Key.of(VOLUMES.kind, name))
    policy = dig(volume, "spec", "persistentVolumeReclaimPolicy")
    is_held = dig(live, "spec", "claimRef", "uid") == dig(claim, "metadata", "uid")
    losses.needs_rebinding |= is_held
    if live is None and policy != "Retain":
        cause = f"its reclaim policy was {policy}" if policy else "it is gone"
        losses.warnings.append(
            f"The DISK of the {key} is probably DESTROYED: of its volume {name}, {cause}. To start "
            "with an empty one, restore with --empty-volumes --exclude-kind persistentvolumes."
        )
    elif is_held and policy != "Retain":
        patch = '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'
        losses.warnings.append(
            f"The DISK of the {key} is probably being DESTROYED, since its reclaim policy is "
            f"{policy}. Its volume is still there, so run this NOW: "
            f"kubectl patch pv {name} -p '{patch}'"
        )


def _saved(objects: ObjectSet, key: Key) -> Manifest | None:
    entry = objects.find(key)
    return objects.manifest(entry) if entry else None


def _general_warnings(losses: Missing) -> list[str]:
    warnings = []
    if going := [each.key for each in losses.missing if each.reason == TERMINATING]:
        warnings.append(f"Still being deleted: {some_of(going, 3)}. Restore once that has ended.")
    if losses.unknown:
        warnings.append(f"Whether {some_of(losses.unknown)} still exist could not be read.")
    return warnings
