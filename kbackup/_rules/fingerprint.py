"""Telling whether someone has edited a live object, without keeping the object."""

import hashlib

from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, drop, encode
from kbackup._model.restore_options import RestoreOptions
from kbackup._rules.context import Rejection, RuleInputs
from kbackup._rules.engine import RuleEngine
from kbackup._rules.lookups import FixedLookup
from kbackup._rules.metadata import without_nulls, without_server_fields
from kbackup._rules.registry import RuleRegistry
from kbackup._rules.renames import Renames


class Fingerprinter:
    """Digests an object as diffs see it, so that what controllers write does not count.

    Its rules see no backup, target or option, so a later process gets the same digest. So they
    know no type either, and status never counts.
    """

    def __init__(self) -> None:
        nothing = FixedLookup()
        inputs = RuleInputs(nothing, nothing, RestoreOptions(), Renames({}, {}, Catalog(())))
        self._engine = RuleEngine(inputs, RuleRegistry.built_in())

    def __call__(self, key: Key, live: Manifest) -> str:
        cleaned = self._engine.cleaned(key, live, live)
        if isinstance(cleaned, Rejection):
            cleaned = without_server_fields(live)
        drop(cleaned, "metadata", "finalizers")  # An operator adds its own to what it meets.
        return hashlib.sha256(encode(without_nulls(cleaned))).hexdigest()[:24]
