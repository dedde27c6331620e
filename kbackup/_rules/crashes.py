"""Reporting a crash of a rule or a transform without the Secret values that it may quote."""

import logging
import traceback
from pathlib import Path

from kbackup._base.wording import note_verbatim
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest
from kbackup._model.redaction import scrubbed

log = logging.getLogger("kbackup")


_PACKAGE = Path(__file__).parent.parent


class TransformError(ValueError):
    """kbackup's own complaint about a transform. It quotes no value, so it is always shown."""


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
    return note_verbatim(description)


def _place(error: Exception) -> traceback.FrameSummary:
    """Return the innermost frame in the rule's or transform's own file, not in a library."""
    frames = frames_of(error)
    entry = next((frame for frame in frames if not is_own_frame(frame)), frames[-1])
    return [frame for frame in frames if frame.filename == entry.filename][-1]


def frames_of(error: Exception) -> list[traceback.FrameSummary]:
    return traceback.extract_tb(error.__traceback__)


def is_own_frame(frame: traceback.FrameSummary) -> bool:
    return Path(frame.filename).is_relative_to(_PACKAGE)
