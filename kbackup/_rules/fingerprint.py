"""Telling whether someone has edited a live object, without keeping the object."""

import hashlib
import threading
from collections.abc import Callable
from functools import cache

from kbackup._kube.catalog import Catalog
from kbackup._kube.conversion.autoscalers import STATUS_ANNOTATIONS
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig, drop, encode
from kbackup._model.restore_options import RestoreOptions
from kbackup._rules.context import Rejection, RuleInputs
from kbackup._rules.engine import RuleEngine
from kbackup._rules.lookups import FixedLookup
from kbackup._rules.metadata import without_nulls, without_server_fields
from kbackup._rules.registry import RuleRegistry
from kbackup._rules.renames import Renames

_REPLICAS = "x"
_making = threading.Lock()


def without_replicas(fingerprint: str) -> str:
    """Return the part of a fingerprint that scaling does not change."""
    return fingerprint.partition(_REPLICAS)[0]


class Fingerprinter:
    """Digests an object as diffs see it, so that what controllers write does not count.

    Its rules see no backup, target or option, so a later process gets the same digest. So they
    know no type either, and status never counts.
    """

    def __call__(self, key: Key, live: Manifest) -> str:
        contents = _contents(key, live, _engine(RuleRegistry.shipped))
        if not isinstance(dig(contents, "spec", "replicas"), int):
            return _digest(contents)
        replicas = contents["spec"].pop("replicas")
        return f"{_digest(contents)}{_REPLICAS}{replicas}"

    def recognises(self, key: Key, live: Manifest, recorded: str) -> bool:
        """Return whether an object is as a record of this or an earlier release says."""
        return recorded == self(key, live) or recorded in self.as_earlier_releases(key, live)

    def as_earlier_releases(self, key: Key, live: Manifest) -> set[str]:
        """Return the fingerprints that the records of earlier releases may hold for an object.

        Those used no rule pack, had the replicas in the digest, and counted the annotations that
        show an autoscaler's status.
        """
        contents = _contents(key, live, _engine(RuleRegistry.built_in))
        found, annotations = {_digest(contents)}, live["metadata"].get("annotations") or {}
        if status := {
            name: annotations[name] for name in STATUS_ANNOTATIONS if name in annotations
        }:
            metadata = contents["metadata"]
            metadata["annotations"] = metadata.get("annotations", {}) | status
            found.add(_digest(contents))
        return found


def _engine(registry: Callable[[], RuleRegistry]) -> RuleEngine:
    with _making:  # Or each thread of a restore would load the rules at its first write.
        return _made_engine(registry)


@cache
def _made_engine(registry: Callable[[], RuleRegistry]) -> RuleEngine:
    nothing = FixedLookup()
    inputs = RuleInputs(nothing, nothing, RestoreOptions(), Renames({}, {}, Catalog(())))
    return RuleEngine(inputs, registry())


def _contents(key: Key, live: Manifest, engine: RuleEngine) -> Manifest:
    cleaned = engine.cleaned(key, live, live)
    if isinstance(cleaned, Rejection):
        cleaned = without_server_fields(live)
    drop(cleaned, "metadata", "finalizers")  # An operator adds its own to what it meets.
    return cleaned


def _digest(contents: Manifest) -> str:
    return hashlib.sha256(encode(without_nulls(contents))).hexdigest()[:24]
