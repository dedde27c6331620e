"""Reporting a crash of a rule or a transform without the Secret values that it may quote."""

import logging
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NoReturn, ParamSpec, TypeVar

from kbackup._base.errors import Error
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest
from kbackup._model.redaction import is_secret, scrubbed
from kbackup._rules.context import Context, RejectedError, Verdict
from kbackup._rules.registry import BoundRule

log = logging.getLogger("kbackup")

P = ParamSpec("P")
R = TypeVar("R")

_PACKAGE = Path(__file__).parent.parent


class TransformError(ValueError):
    """kbackup's own complaint about a transform. It quotes no value, so it is always shown."""


class GuardedContext(Context):
    """A Context that knows whether the code that ran for its object has seen a Secret."""

    _looked_up_secret = False
    _manifest: Manifest | None = None

    @property
    def has_seen_secret(self) -> bool:
        return self._looked_up_secret or is_secret(self.source)

    def saved(self, kind: str, name: str, namespace: str | None = None) -> Manifest | None:
        self._record_lookup(kind)
        return super().saved(kind, name, namespace)

    def all_saved(self, kind: str, namespace: str | None = None) -> list[Manifest]:
        self._record_lookup(kind)
        return super().all_saved(kind, namespace)

    def live(self, kind: str, name: str, namespace: str | None = None) -> Manifest | None:
        self._record_lookup(kind)
        return super().live(kind, name, namespace)

    def all_live(self, kind: str, namespace: str | None = None) -> list[Manifest]:
        self._record_lookup(kind)
        return super().all_live(kind, namespace)

    def wait_until(self, condition: Callable[[Manifest], object], meaning: str) -> None:
        super().wait_until(self._guarded(condition), meaning)

    def on_refusal(self, mend: Callable[[Manifest, str], str | None]) -> None:
        super().on_refusal(self._guarded(mend))

    def run_rules(self, rules: Iterable[BoundRule], manifest: Manifest) -> None:
        """Call each rule. A crash fails the object, and a kbackup.Error ends the whole run."""
        self._manifest = manifest
        try:
            for rule in rules:
                self.pack = rule.pack
                rule.function(manifest, self)
        except Exception as error:
            crash = error
        else:
            self.pack = ""
            return
        self._report(f"the rule {rule.name}", crash)

    def _report(self, label: str, crash: Exception) -> NoReturn:
        """Call it outside the `except`, so that what it raises is not chained to the crash."""
        if not isinstance(crash, Error):
            self.fail(f"{label} failed ({self.describe(crash)})")
        if not self.has_seen_secret:
            raise crash
        if _is_own(_frames(crash)[-1]):
            crash.__cause__ = crash.__context__ = None
            raise crash
        raise Error(f"On {self.source}, {label} failed ({self.describe(crash)}).")

    def describe(self, error: Exception) -> str:
        return describe_crash(error, self.source, self.has_seen_secret, self._manifest)

    def _record_lookup(self, kind: str) -> None:
        if is_secret(Key.of(kind, "", "")):
            self._looked_up_secret = True

    def _guarded(self, callback: Callable[P, R]) -> Callable[P, R]:
        def guarded(*arguments: P.args, **options: P.kwargs) -> R:
            try:
                try:
                    return callback(*arguments, **options)
                except Exception as error:
                    crash = error
                self._report("a rule's callback", crash)
            except Verdict as verdict:  # It is called while applying, long after the rules.
                raise RejectedError(*verdict.rejection) from None

        return guarded


def describe_crash(
    error: Exception, key: Key, has_seen_secret: bool, manifest: Manifest | None
) -> str:
    """Log the traceback for -v, and return the exception's type with its text or its place."""
    if isinstance(error, TransformError):
        return str(error)
    description = f"{type(error).__name__}: {scrubbed(str(error), [manifest])}"
    if has_seen_secret:
        place = _place(error)
        description = (
            f"{type(error).__name__} at {place.filename}, line {place.lineno}, in {place.name}; "
            "its text is hidden, as it may quote a Secret"
        )
    if log.isEnabledFor(logging.DEBUG):
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.debug("Traceback for %s:\n%s%s", key, frames, description)
    return description


def _place(error: Exception) -> traceback.FrameSummary:
    """The innermost frame in the file of the rule or transform, not in a library that it called."""
    frames = _frames(error)
    entry = next((frame for frame in frames if not _is_own(frame)), frames[-1])
    return [frame for frame in frames if frame.filename == entry.filename][-1]


def _frames(error: Exception) -> list[traceback.FrameSummary]:
    return traceback.extract_tb(error.__traceback__)


def _is_own(frame: traceback.FrameSummary) -> bool:
    return Path(frame.filename).is_relative_to(_PACKAGE)
