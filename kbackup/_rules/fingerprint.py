"""Telling whether someone has edited a live object, without keeping the object."""

import hashlib

from kbackup._kube.catalog import Catalog
from kbackup._kube.conversion.autoscalers import STATUS_ANNOTATIONS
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
        return _digest(self._contents(key, live))

    def with_status_annotations(self, key: Key, live: Manifest) -> str:
        """Return the fingerprint that earlier releases gave an autoscaler, or "" for the same."""
        annotations = live["metadata"].get("annotations") or {}
        if annotations.keys().isdisjoint(STATUS_ANNOTATIONS):
            return ""
        contents = self._contents(key, live)
        status = {name: annotations[name] for name in STATUS_ANNOTATIONS if name in annotations}
        contents["metadata"]["annotations"] = contents["metadata"].get("annotations", {}) | status
        return _digest(contents)

    def _contents(self, key: Key, live: Manifest) -> Manifest:
        cleaned = self._engine.cleaned(key, live, live)
        if isinstance(cleaned, Rejection):
            cleaned = without_server_fields(live)
        drop(cleaned, "metadata", "finalizers")  # An operator adds its own to what it meets.
        return cleaned


def _digest(contents: Manifest) -> str:
    return hashlib.sha256(encode(without_nulls(contents))).hexdigest()[:24]
