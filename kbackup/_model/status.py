"""How well each series of a store is kept up."""

from datetime import datetime
from typing import Literal

from kbackup._base.schema import Frozen

State = Literal["ok", "stale", "partial", "damaged", "missing"]
Period = Literal["complete", "partial", "none"]


class OwedHook(Frozen):
    """A post hook that a backup has left undone, so that its Pod may still be frozen."""

    id: str
    """The start of the SHA-256 of the Pod's UID."""
    cluster: str
    backup: str
    since: datetime
    pod: str | None = None
    """Its namespace and name, unless the backup is encrypted."""


class SeriesStatus(Frozen):
    """One cluster's backups with the same filters, or its watcher."""

    cluster: str
    """Its name, or else its context and id."""
    series: str
    continuous: bool = False
    contents: str = ""
    """Its filters, unless they are encrypted, and its labels."""
    state: State
    reason: str = ""
    """Why the state is not ok."""
    backup: str | None = None
    """The last complete one, which the fields up to `size` describe."""
    created: datetime | None = None
    age: float | None = None
    """In seconds."""
    objects: int | None = None
    trend: int | None = None
    """How many more objects it has than the complete backup before it."""
    size: int | None = None
    gaps: int | None = None
    """Of the newest backup. None if it is partial, and they are encrypted."""
    lag: float | None = None
    """The seconds since the last moment that its watcher is known to have stored."""
    shrunk: bool = False
    """Its last complete backup has lost most of the objects that a recent one has."""
    backups: int = 0
    timeline: tuple[Period, ...] = ()
    """The best backup of each of the latest periods, oldest first."""
    warnings: tuple[str, ...] = ()
