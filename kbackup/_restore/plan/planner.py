"""Making a plan: everything that is decided before the first write."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from kbackup._archive.objects import StoredObjects
from kbackup._base.errors import UsageError, suggestion
from kbackup._base.threads import run_each
from kbackup._cluster.client import Client
from kbackup._cluster.discovery import discover
from kbackup._kube.identity import CRD, NAMESPACE, Entry, Key
from kbackup._kube.manifests import Manifest
from kbackup._model.filters import Filters
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreOptions
from kbackup._model.results import Gap
from kbackup._model.selection import Selection
from kbackup._restore.plan.order import Arrangement, arrange
from kbackup._restore.plan.releases import split_warnings
from kbackup._restore.plan.select import Drafter
from kbackup._restore.types import Step
from kbackup._rules.context import RuleInputs
from kbackup._rules.engine import BoundTransform, Preparer
from kbackup._rules.lookups import LiveObjects, SavedObjects
from kbackup._rules.registry import RuleRegistry
from kbackup._rules.renames import Renames
from kbackup._rules.transforms import load_modifiers


@dataclass(frozen=True)
class Blueprint:
    """A plan, with all that applying it takes."""

    snapshot: StoredObjects
    client: Client
    preparer: Preparer
    selection: Selection
    status_types: frozenset[str]
    drafts: dict[Key, Step]
    arrangement: Arrangement
    gaps: tuple[Gap, ...]
    warnings: tuple[str, ...]

    @property
    def options(self) -> RestoreOptions:
        return self.preparer.around.options


def make_blueprint(
    snapshot: StoredObjects,
    client: Client,
    filters: Filters,
    options: RestoreOptions,
    meter: Meter,
    only: Collection[Key] | None = None,
    extra_transforms: Iterable[BoundTransform] = (),
) -> Blueprint:
    selection = snapshot.selection(filters, options.salvage)
    naming = Renames(options.namespace_map, options.rename, snapshot.catalog)
    transforms = [*(_bound(each, snapshot) for each in options.transforms), *extra_transforms]
    rulebook = RuleRegistry(options.disable_plugins)
    resolve = snapshot.catalog.resolve
    status_types = frozenset(t.id for kind in options.restore_status for t in resolve(kind))
    entries = _selected(snapshot, selection, only)
    _check_mappings(naming, snapshot)
    snapshot.forget()  # What was read earlier says nothing about the store now.
    live = LiveObjects(client, discover(client.transport))
    around = RuleInputs(SavedObjects(snapshot, options.salvage), live, options, naming)
    preparer = Preparer(around, rulebook, transforms)
    drafts = Drafter(snapshot, selection, client, preparer, meter).draft(entries)
    _check_renames(naming, drafts)
    warnings = split_warnings(snapshot, drafts, client, around)
    return Blueprint(
        snapshot,
        client,
        preparer,
        selection,
        status_types,
        drafts,
        _arranged(drafts, drafts, around, client),
        tuple(filter(selection.touches, snapshot.details.gaps)),
        tuple(warnings) if entries or only is not None else (selection.why_empty(),),
    )


def narrowed(blueprint: Blueprint, filters: Filters) -> Blueprint:
    """The same decisions for fewer objects, and for what those need."""
    snapshot, around = blueprint.snapshot, blueprint.preparer.around
    selection = snapshot.selection(filters, around.options.salvage)
    sources = {step.key: source for source, step in reversed(blueprint.drafts.items())}
    waiting = [source for source, step in blueprint.drafts.items() if selection.owns(step.entry)]
    kept: dict[Key, Step] = {}
    while waiting:
        source = waiting.pop()
        if source not in kept:
            step = kept[source] = blueprint.drafts[source]
            needs = [k for k in step.needs if around.options.with_dependencies or not k.namespace]
            needs += [Key.of(NAMESPACE, step.key.namespace), Key.of(CRD, step.type.id)]
            found = (sources[key] for key in needs if key in sources)
            waiting += [key for key in found if blueprint.drafts[key].action == "create"]
    warnings = split_warnings(snapshot, kept, blueprint.client, around)
    return replace(
        blueprint,
        drafts=kept,
        arrangement=_arranged(kept, blueprint.drafts, around, blueprint.client),
        gaps=tuple(filter(selection.touches, blueprint.gaps)),
        warnings=tuple(warnings) if kept else (selection.why_empty(),),
    )


def _selected(
    snapshot: StoredObjects, selection: Selection, only: Collection[Key] | None
) -> list[Entry]:
    entries = list(snapshot.select(selection))
    if (type := snapshot.catalog.named(NAMESPACE)) and not selection.wants_type(type):
        entries += filter(selection.owns, snapshot.entries(type))
    return entries if only is None else [entry for entry in entries if entry.key in only]


def _arranged(
    drafts: dict[Key, Step], known: dict[Key, Step], around: RuleInputs, client: Client
) -> Arrangement:
    def find_owner(source: Key) -> tuple[Key, str]:
        if step := known.get(source):
            return step.key, step.live_uid
        key = around.naming.target(source)
        metadata = (around.live.get(key) or {}).get("metadata", {})
        return key, "" if metadata.get("deletionTimestamp") else metadata.get("uid", "")

    undecided = (step for step in drafts.values() if step.writes or step.subordinate)
    outside = {owner.key for step in undecided for owner in step.owners} - known.keys()
    run_each(find_owner, outside, client.concurrency)  # Fills the lookups' memory in parallel.
    return arrange(drafts, find_owner)


def _bound(transform: object, snapshot: StoredObjects) -> BoundTransform:
    if callable(transform):
        function: Callable[[Manifest], Manifest | None] = transform
        return lambda manifest, _: function(manifest)
    return load_modifiers(transform, snapshot.catalog)


def _check_mappings(naming: Renames, snapshot: StoredObjects) -> None:
    """A misspelt source would restore over the original, not beside it."""
    for name in naming.namespaces.keys() - snapshot.namespaces.keys():
        hint = suggestion(name, snapshot.namespaces)
        raise UsageError(f"No namespace {name!r} to map in the backup.{hint}")


def _check_renames(naming: Renames, drafts: Collection[Key]) -> None:
    for kind, name in naming.renames:
        names = {key.name for key in drafts if key.qualified_kind == kind}
        if name not in names:
            hint = suggestion(name, names)
            raise UsageError(f"No {kind} {name!r} to rename among the selected objects.{hint}")
