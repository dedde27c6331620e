"""Deciding and ordering with no server."""

import json

from msgspec.structs import replace

from kbackup._kube.manifests import index_items, key_of
from kbackup._kube.types.builtin import builtin_catalog
from kbackup._model.restore_options import RestoreOptions
from kbackup._restore.plan.decide import decide
from kbackup._restore.types import Candidate
from kbackup._rules.context import RuleInputs
from kbackup._rules.engine import RuleEngine
from kbackup._rules.lookups import FixedLookup
from kbackup._rules.registry import RuleRegistry
from kbackup._rules.renames import Renames

CATALOG = builtin_catalog()
REGISTRY = RuleRegistry.installed()


def stored(manifest, uid=None, **metadata):
    """As a server would have it, in the namespace shop."""
    manifest = json.loads(json.dumps(manifest))
    own = manifest["metadata"]
    if CATALOG.by_kind(*key_of(manifest)[:2]).namespaced:
        own.setdefault("namespace", "shop")
    own |= {"uid": uid or f"saved-{manifest['kind']}-{own['name']}", **metadata}
    return manifest


def decided(manifest, existing_object=None, saved=(), live=(), candidate=None, **options):
    options = RestoreOptions(**options)
    renames = Renames(options.namespace_map, options.rename, CATALOG)
    lookups = FixedLookup([manifest, *saved], CATALOG), FixedLookup(live, CATALOG)
    engine = RuleEngine(RuleInputs(*lookups, options, renames), REGISTRY)
    type = CATALOG.by_kind(*key_of(manifest)[:2])
    ((entry, body),) = index_items(type, [json.dumps(manifest).encode()])
    chosen = replace(Candidate(entry, renames.target(entry.key), type), **candidate or {})
    return decide(chosen, body, existing_object, engine)
