"""Trying a rule on a manifest, with no cluster."""

from collections.abc import Iterable
from types import ModuleType
from typing import Any, Literal

from kbackup._base.errors import UsageError
from kbackup._base.schema import Frozen, validate_options
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Key, ResourceType, split_api_version
from kbackup._kube.manifests import Manifest, clone, key_of
from kbackup._kube.types.builtin import builtin_catalog, plural_of
from kbackup._model.restore_options import RestoreOptions
from kbackup._rules.context import Rejection, RuleInputs
from kbackup._rules.engine import RuleEngine
from kbackup._rules.lookups import FixedLookup
from kbackup._rules.registry import RuleRegistry, rules_in
from kbackup._rules.renames import Renames
from kbackup.rules import Phase, Rule


class RuleResult(Frozen):
    """What rules made of one manifest."""

    action: Literal["restore", "skip", "fail"]
    reason: str = ""
    """Why the manifest is skipped or fails, or else the rules' notes."""
    manifest: Manifest | None = None
    """The manifest as it would be sent or compared: without status and the server's metadata."""
    warnings: tuple[str, ...] = ()
    phase: Phase | None = None
    needs: tuple[Key, ...] = ()


def try_rule(
    rules: Rule | Iterable[Rule] | ModuleType,
    manifest: Manifest,
    *,
    saved: Iterable[Manifest] = (),
    live: Iterable[Manifest] = (),
    another_cluster: bool = False,
    **options: Any,
) -> RuleResult:
    """Run only these rules on a copy of the manifest, as a restore would.

    `saved` is the rest of the backup, `live` is the target, and `options` are a restore's. If
    `live` holds the object itself, the rules run for a comparison, and otherwise for a create.
    With `another_cluster`, the target is not the cluster that the backup was taken from.
    """
    chosen = rules_in(rules if isinstance(rules, Iterable | ModuleType) else [rules])
    if not chosen:
        raise UsageError("There is no rule to try. Decorate the function with @rule.")
    registry = RuleRegistry(("", rule) for rule in chosen)
    saved, live = [manifest, *saved], list(live)
    try:
        catalog = _catalog_of([*saved, *live])
    except (KeyError, TypeError, AttributeError):
        raise UsageError("Each manifest needs an apiVersion, a kind and a metadata.name.") from None
    given = validate_options(RestoreOptions, options)
    renames = Renames(given.namespace_map, given.rename, catalog)
    lookups = FixedLookup(saved, catalog), FixedLookup(live, catalog)
    inputs = RuleInputs(*lookups, given, renames, is_another_cluster=another_cluster)
    engine, source = RuleEngine(inputs, registry), key_of(manifest)
    if existing := inputs.live.get(renames.target(source)):
        result = engine.for_compare(source, clone(manifest), existing)
    else:
        result = engine.for_create(source, clone(manifest))
    if isinstance(result, Rejection):
        return RuleResult(action=result.action, reason=result.reason)
    effects = result.effects
    return RuleResult(
        action="restore",
        reason="; ".join(effects.notes),
        manifest=result.body,
        warnings=effects.warnings,
        phase=effects.phase,
        needs=effects.needs,
    )


def _catalog_of(manifests: list[Manifest]) -> Catalog:
    """Return a catalog of Kubernetes' own types, and a guess at the others."""
    guesses = []
    for manifest in manifests:
        key, (_, version) = key_of(manifest), split_api_version(manifest["apiVersion"])
        plural, namespaced = plural_of(key.kind), bool(key.namespace)
        guesses.append(ResourceType(key.group, version, plural, key.kind, namespaced))
    return builtin_catalog().joined(guesses)
