"""Warning where a restore's filters split a Helm release that the backup has whole."""

from collections.abc import Mapping

from kbackup._base.text import some_of
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.releases import newest_live_records
from kbackup._kube.controllers import OLD_REVISIONS
from kbackup._kube.identity import Entry, Key
from kbackup._kube.releases import (
    HISTORY_TYPES,
    describe_releases,
    filters_for,
    is_history,
    newest_records,
    revision_of,
)
from kbackup._model.objects import ObjectSet
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.types import Decision
from kbackup._rules.context import RuleInputs


def warn_of_split_releases(decisions: Decisions, plan: PlanInputs) -> PlanChanges:
    """Warn of each release of which only the objects, or only the history, is restored."""
    objects, client, inputs = plan.request.objects, plan.client, plan.engine.inputs
    # An object added only as a dependency, such as a CRD or Namespace, splits no release.
    written = [
        d.candidate.entry
        for d in decisions.values()
        if d.writes
        and d.candidate.entry.release
        and d.candidate.asked_for
        and d.type.id != "namespaces"
    ]
    with_objects = {entry.release for entry in written if not is_history(entry)}
    unknown, moved_on = [], []
    for release in sorted(with_objects):
        saved = _newest_saved(release, objects)
        if saved is None or saved.key in decisions:
            continue
        live = _newest_live(release, client, inputs)
        if live is None:
            unknown.append(release)
        elif revision_of(live) != revision_of(saved):
            moved_on.append(release)
    warnings = []
    if moved_on:
        warnings.append(
            f"This restores objects of {describe_releases(moved_on)}, but Helm stays at another "
            f"revision. To roll that back too, use {filters_for(moved_on)} --existing update."
        )
    if unknown:
        warnings.append(
            f"This restores objects of {describe_releases(unknown)}, but not the current history, "
            f"so Helm will not know them. To restore both, use {filters_for(unknown)}, "
            "and leave no kind out."
        )
    with_history = {entry.release for entry in written if is_history(entry)}
    for release, keys in _missing_objects(with_history, objects, decisions, inputs).items():
        warnings.append(
            f"This restores the history of {describe_releases([release])}, but not "
            f"{some_of(keys, 3)}. To restore both, use {filters_for([release])}, "
            "and leave no kind out."
        )
    return PlanChanges(warnings=warnings)


def _newest_saved(release: str, objects: ObjectSet) -> Entry | None:
    namespace = release.partition("/")[0]
    saved = (entry for type in HISTORY_TYPES for entry in objects.entries(type, namespace))
    return newest_records(saved).get(release)


def _newest_live(release: str, client: Client, inputs: RuleInputs) -> Entry | None:
    """Return the target's newest record of the release, of those that the caller may see."""
    saved_namespace, _, name = release.partition("/")
    namespace = inputs.renames.namespaces.get(saved_namespace, saved_namespace)
    return newest_live_records(client, namespace)[0].get(f"{namespace}/{name}")


def _missing_objects(
    releases: set[str], objects: ObjectSet, decisions: Mapping[Key, Decision], inputs: RuleInputs
) -> dict[str, list[Key]]:
    """Return, by release, the saved objects that are neither in the plan nor in the target."""
    missing: dict[str, list[Key]] = {}
    if not releases:
        return missing
    for type in objects.types:
        if type.id in OLD_REVISIONS:
            continue
        for entry in objects.entries(type):
            left_out = entry.release in releases and entry.key not in decisions
            if left_out and not is_history(entry) and not _is_live(entry, inputs):
                missing.setdefault(entry.release, []).append(entry.key)
    return missing


def _is_live(entry: Entry, inputs: RuleInputs) -> bool:
    try:
        return inputs.live.get(inputs.renames.target(entry.key)) is not None
    except ApiError:  # A kind that the plan leaves out must not be able to stop it.
        return False
