"""Choosing the API version in which to write a saved type."""

from typing import NamedTuple

from kbackup._kube.conversion.steps import served_successor
from kbackup._kube.identity import CRD, Key, ResourceType, is_builtin_group
from kbackup._kube.manifests import Manifest, dig, each
from kbackup._kube.moved_kinds import current_group
from kbackup._kube.types.builtin import CONVERT, why_unserved
from kbackup._kube.types.definitions import defined_by
from kbackup._rules.context import RuleInputs


class VersionChoice(NamedTuple):
    """The type to write."""

    type: ResourceType
    unserved: str = ""
    """Why it cannot be written, unless the restore itself brings its definition."""


def choose_version(saved: ResourceType, inputs: RuleInputs) -> VersionChoice:
    """Choose the saved version if it is served, or else one to which the manifest converts."""
    moved = current_group(saved.group, saved.kind) != saved.group
    if moved and (type := served_successor(saved.api_version, saved.kind, inputs.live.catalog)):
        return VersionChoice(type)
    served = inputs.live.catalog.by_kind(saved.group, saved.kind)
    if served is None:
        down = inputs.live.catalog.unavailable.get(saved.group)
        cause = down or why_unserved(saved.group, saved.kind)
        return VersionChoice(
            _as_defined(saved, inputs),
            f"the cluster does not serve {saved.kind} in {saved.api_version}: {cause}",
        )
    if served.namespaced != saved.namespaced:
        scope = "namespaced" if served.namespaced else "cluster-scoped"
        return VersionChoice(
            saved, f"{saved.kind} is {scope} in the cluster, but not in the backup"
        )
    if saved.version in served.versions:
        return VersionChoice(served.at(saved.version))
    if type := served_successor(saved.api_version, saved.kind, inputs.live.catalog):
        return VersionChoice(type)
    for version in served.versions:
        if _alike(saved, version, inputs):
            return VersionChoice(served.at(version))
    advice = f"; {CONVERT}" if is_builtin_group(saved.group) else ""
    return VersionChoice(
        served.at(saved.version),
        f"it was saved as {saved.api_version}, but the cluster serves {served.id} only in "
        f"{', '.join(served.versions)}, and no safe conversion is known{advice}",
    )


def _as_defined(saved: ResourceType, inputs: RuleInputs) -> ResourceType:
    """Return the type as its saved CRD will serve it. An import had no discovery to ask."""
    definition = inputs.saved.get(Key.of(CRD, saved.id))
    defined = defined_by(definition, saved.version) if definition else None
    return defined if defined and defined.version == saved.version else saved


def _alike(saved: ResourceType, version: str, inputs: RuleInputs) -> bool:
    """Return whether a CRD's converter would change only apiVersion, or the schemas agree."""
    key = Key.of(CRD, saved.id)
    old, new = inputs.saved.get(key), inputs.live.get(key)
    for definition in (old, new):
        plain = dig(definition, "spec", "conversion", "strategy") in (None, "None")
        if plain and {saved.version, version} <= _schemas(definition).keys():
            return True
    schema = _schemas(old).get(saved.version)
    return schema is not None and schema == _schemas(new).get(version)


def _schemas(definition: Manifest | None) -> dict[str, Manifest | None]:
    # A CRD of v1beta1 may have one version, and one schema for all.
    spec = dig(definition, "spec")
    versions = list(each(spec, "versions")) or [{"name": dig(spec, "version")}]
    return {one["name"]: one.get("schema") or dig(spec, "validation") for one in versions}
