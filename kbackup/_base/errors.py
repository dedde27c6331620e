"""Every failure that kbackup raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


def _reduced(error: BaseException) -> tuple[Any, ...]:
    """Pickle an exception by its attributes, since its `__init__` may not take its `args`."""
    return _blank, (type(error), error.args), vars(error)


def _blank(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    return error


class Error(Exception):
    """The base of all of kbackup's failures."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result
        """The call's partial result, if it has one."""

    __reduce__ = _reduced


class UsageError(Error, ValueError):
    """An argument is malformed, or names a kind or namespace that does not exist."""


class NotFoundError(Error):
    """The backup, object or moment that was asked for is not there."""


class ExistsError(Error):
    """Something is in the way, and kbackup was not told to change it."""


class ClusterError(Error):
    """The cluster could not be reached, or refused a request."""


class StoreError(Error):
    """The store could not be reached, or refused a request."""


class DamagedError(Error):
    """Stored data is missing, fails its checksum or is beyond a safety limit."""


class SignatureError(DamagedError):
    """A backup or the record of a restore is not signed with a key that the caller trusts."""


class EncryptionError(Error):
    """The key is missing, malformed or not the right one."""


class PartialError(Error):
    """Part of the work was done. `result` is the backup, diff or report that says which."""


class CancelledError(Error):
    """The call's `cancel` event was set. After a restore or a rescue, `result` says what was done.

    It is no KeyboardInterrupt, which would stop an event loop or a pool's worker.
    """


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a restore. `result` reports what was done.

    It is no `Error`, so that `except kbackup.Error` cannot swallow a Ctrl-C.
    """

    def __init__(self, result: Any = None) -> None:
        what = "undo" if getattr(result, "undoes", None) else "restore"
        super().__init__(f"The {what} was interrupted. Run it again to finish.")
        self.result = result

    __reduce__ = _reduced


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest known word, with a leading space, or ""."""
    nearest = get_close_matches(word, sorted(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def missing_extra(feature: str, extra: str) -> Error:
    return Error(
        f"{feature} needs the {extra!r} extra. Install it with: pip install 'kbackup-k8s[{extra}]' "
        f"(from a clone: pip install '.[{extra}]')."
    )
