"""What a restore reads from, and which cluster it writes to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from kbackup._archive.encryption import Recipients
from kbackup._archive.keys.keyring import Keyring
from kbackup._model.filters import Filters
from kbackup._model.results import Source
from kbackup._restore.target import Objections
from kbackup.stores import Store


@dataclass(frozen=True)
class Origin:
    """What is being restored and where to, as a record tells it."""

    backup: str
    store: Store
    """Where the backup is."""
    recipients: Callable[[], Recipients]
    """Returns who can read the backup."""
    keyring: Keyring
    target: Source
    cluster_flags: list[str]
    moment: datetime | None = None
    filters: Filters | None = None
    objections: Objections = field(default_factory=Objections)
    other_cluster: str | None = None
    """The cluster that the backup was taken from, if that is not the target."""
    is_doubtful: bool = False
    """True if a stranger or a mere writer key may have chosen the backup's recipients."""
    default_safety_store: Store | None = None
    """Where the safety backup and the record go, if not to the backup's own store."""
    reverts: str | None = None
    undoes: str | None = None
    stops: tuple[str, ...] = ()
    """The restores that an undo takes for dead, since they have no end."""
