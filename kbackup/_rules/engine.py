"""Running one saved object through the rules and the user's transforms."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from kbackup._kube.fields import only_declared
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, clone, encode, key_of
from kbackup._model.restore_options import RestoreOptions
from kbackup._rules.context import Context, Objects, RuleInputs, Verdict
from kbackup._rules.crashes import GuardedContext, TransformError
from kbackup._rules.metadata import unmark, without_server_fields
from kbackup._rules.registry import RuleRegistry
from kbackup._rules.renames import Renames
from kbackup.rules import Stage

BoundTransform = Callable[[Manifest, Key], Manifest | None]
"""Gets the mapped manifest and the object's identity in the backup."""


@dataclass(slots=True)
class Prepared:
    """A saved object, split into the body to send and what is put back afterwards."""

    key: Key
    body: Manifest
    context: Context
    uid: str
    generation: int | None
    owners: list[Manifest]
    managed_fields: list[Manifest]
    status: Manifest | None
    same_as_live: bool = False


@dataclass(slots=True)
class Comparison:
    live: Manifest
    saved: Manifest

    @property
    def equal(self) -> bool:
        return encode(self.live) == encode(self.saved)

    @property
    def live_digest(self) -> bytes:
        return hashlib.sha256(encode(self.live)).digest()

    @property
    def live_is_blank(self) -> bool:
        contents = self.live.keys() - {"apiVersion", "kind", "metadata"}
        return not contents and self.live["metadata"].keys() <= {"name", "namespace"}


class Preparer:
    def __init__(
        self, around: RuleInputs, rulebook: RuleRegistry, transforms: Sequence[BoundTransform] = ()
    ) -> None:
        self.around = around
        self.rulebook = rulebook
        self._transforms = transforms
        self._one_transform_at_a_time = threading.Lock()

    @classmethod
    def plain(cls, saved: Objects, live: Objects, rulebook: RuleRegistry) -> "Preparer":
        """With no mapping, option or transform."""
        naming = Renames({}, {}, saved.catalog)
        return cls(RuleInputs(saved, live, RestoreOptions(), naming), rulebook)

    def prepare(
        self,
        source: Key,
        manifest: Manifest,
        existing: Manifest | None = None,
        *,
        comparing: bool = False,
    ) -> Prepared:
        """Takes the manifest over. Raises a Verdict if it is not to be restored."""
        context = GuardedContext(self.around, source, existing, comparing)
        metadata = manifest["metadata"]
        if metadata.get("deletionTimestamp"):
            raise Verdict("skip", "it was being deleted when it was saved")
        unmark(manifest)
        self._run("select", manifest, context)
        metadata["name"] = context.target.name
        if context.target.namespace:
            metadata["namespace"] = context.target.namespace
        self._run("rewrite", manifest, context)
        if self._transforms:
            manifest = self._transformed(manifest, context)
            context.target = key_of(manifest)
        same = bool(
            comparing
            and existing
            and encode(without_server_fields(manifest)) == encode(without_server_fields(existing))
        )
        self._run("clean", manifest, context)
        metadata = manifest["metadata"]
        return Prepared(
            context.target,
            without_server_fields(manifest),
            context,
            metadata.get("uid") or "",
            metadata.get("generation"),
            metadata.get("ownerReferences") or [],
            metadata.get("managedFields") or [],
            manifest.get("status"),
            same,
        )

    def compare(self, prepared: Prepared, live: Manifest) -> Comparison:
        """Both sides are cleaned alike, so that cleaning is never a difference."""
        cleaned = self.cleaned(prepared.context.source, clone(live), live)
        # A manifest that never was in a cluster lacks every default.
        return Comparison(
            cleaned if prepared.uid else only_declared(cleaned, prepared.body), prepared.body
        )

    def cleaned(
        self, source: Key, manifest: Manifest, existing: Manifest | None = None
    ) -> Manifest:
        try:
            self._run(
                "clean", manifest, GuardedContext(self.around, source, existing, comparing=True)
            )
        except Verdict as verdict:
            if verdict.action == "fail":
                raise
        return without_server_fields(manifest)

    def is_left_to_the_cluster(self, source: Key, manifest: Manifest) -> bool:
        context = GuardedContext(self.around, source, None, comparing=True)
        try:
            self._run("select", manifest, context)
        except Verdict as verdict:
            return verdict.action == "skip"
        return context.subordinate

    def _run(self, stage: Stage, manifest: Manifest, context: GuardedContext) -> None:
        for pack, rule in self.rulebook.rules_for(context.source.qualified_kind, stage):
            context.pack = pack
            context.run_rule(f"the rule {rule.name}", partial(rule, manifest, context))
        context.pack = ""

    def _transformed(self, manifest: Manifest, context: GuardedContext) -> Manifest:
        try:
            with self._one_transform_at_a_time:
                for transform in self._transforms:
                    result = transform(manifest, context.source)
                    manifest = manifest if result is None else result
                    if not isinstance(manifest, dict):
                        returned = type(result).__name__
                        raise TransformError(f"it returned {returned}, not a dict or None")
            return _checked_result(manifest, context.source)
        except Exception as error:
            cause = context.describe(error)
        # Outside the `except`, so that the Verdict is not chained to the crash.
        raise Verdict("fail", f"a transform failed ({cause})")


def _checked_result(manifest: Manifest, source: Key) -> Manifest:
    """A copy of what the transforms made, if that is still the same kind of object."""
    try:
        manifest = clone(manifest)
    except TypeError as error:  # It names the type, not the value.
        raise TransformError(f"its result is not JSON: {error}") from None
    try:
        key = key_of(manifest)
    except (KeyError, TypeError, AttributeError):
        raise TransformError("its result lacks apiVersion, kind or metadata.name") from None
    if key[:2] != source[:2] or not all(isinstance(part, str) for part in key):
        raise TransformError("it changed the kind, or spoilt the name")
    return manifest
