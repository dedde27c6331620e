"""The dumps of databases: what was saved, and how to load it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from pydantic import Field

from kbackup._base.schema import Frozen
from kbackup._kube.identity import Key
from kbackup._model.results import Gap
from kbackup._model.volumes import CLAIM

UNLOADED = "kbackup.io/unloaded"
"""The mark of a workload whose dump has not been loaded to its end. It is never an annotation,
because a Deployment would copy it to its ReplicaSet, and get it back with a rollback."""
BY_UNDO = "(undo)"
"""Stands before the backup's name in that mark, if an undo loads from a safety backup."""


class Dump(Frozen):
    """The output of one Pod's dump command, which a backup has."""

    namespace: str
    name: str
    """The Pod's name, or the workload's if one Pod was dumped for all of its replicas."""
    workload: str
    """What made the Pod, as `StatefulSet.apps/db`, or else the Pod itself."""
    pod: str
    container: str
    size: int
    stored_size: int
    """Its bytes in the store, where it is compressed."""

    @property
    def key(self) -> Key:
        """The key of its workload."""
        return workload_key(self.workload, self.namespace)


class SavedDump(Dump):
    """A Dump with what only a restore needs."""

    number: int = Field(ge=1)
    """The number that its files in the store begin with."""
    claims: tuple[str, ...] = ()
    """The claims that its Pod could write to."""
    other_volumes: tuple[str, ...] = ()
    """The types of the other volumes that its Pod could write to."""
    dump_command: tuple[str, ...] = Field(default=(), repr=False)
    load_command: tuple[str, ...] = Field(default=(), repr=False)
    extension: str = ""
    """The ending that K8up's annotation asks for in a file's name."""
    unfinished: str = ""
    """In a safety backup, the workload's mark, if this database was only half loaded."""

    @property
    def claim_keys(self) -> list[Key]:
        return [Key.of(CLAIM, name, self.namespace) for name in self.claims]

    @property
    def pod_key(self) -> Key:
        return Key.of("Pod", self.pod, self.namespace)

    def name_under(self, workload: Key) -> str:
        """Return the dump's name if its workload is restored under this key."""
        own = self.key.name
        return workload.name + self.name[len(own) :] if self.name.startswith(own) else self.name

    def public(self) -> Dump:
        return Dump(**self.model_dump(include=set(Dump.model_fields)))


class StoredDump(NamedTuple):
    """A dump, and the way to its bytes."""

    saved: SavedDump
    read: Callable[[], Iterator[bytes]]
    """Yields the checked bytes in order. It raises DamagedError or StoreError."""

    def check(self) -> None:
        """Read every byte."""
        for _ in self.read():
            pass


class Unloaded(NamedTuple):
    """The value of the mark: which backup's dumps a workload still lacks."""

    backup: str
    names: tuple[str, ...]
    withheld: tuple[str, ...] = ()
    """The dumps that were not loaded on purpose, so that the user must decide."""
    was_in_use: bool = False
    """Whether the database was there before the restore, so that clients may go on writing."""
    untouched: tuple[str, ...] = ()
    """The dumps that are still to overwrite their databases, which are whole so far."""

    @classmethod
    def parse(cls, text: str) -> "Unloaded":
        backup, *names = text.removesuffix(",!").split(",")
        lacking = tuple(name for name in names if not name.endswith(("?", "+")))
        withheld, untouched = (tuple(n[:-1] for n in names if n.endswith(sign)) for sign in "?+")
        return cls(backup, lacking, withheld, text.endswith(",!"), untouched)

    def __str__(self) -> str:
        others = [*(f"{n}?" for n in self.withheld), *(f"{n}+" for n in self.untouched)]
        return ",".join([self.backup, *self.names, *others, *"!" * self.was_in_use])

    @property
    def remaining(self) -> tuple[str, ...]:
        """The dumps that are not loaded, for whatever reason."""
        return *self.names, *self.withheld, *self.untouched

    @property
    def run(self) -> str:
        """What left the load unfinished, in words."""
        return "an undo" if self.backup.startswith(BY_UNDO) else f"a restore of {self.backup}"


def workload_text(key: Key) -> str:
    return f"{key.qualified_kind}/{key.name}"


def workload_key(text: str, namespace: str) -> Key:
    kind, _, name = text.partition("/")
    return Key.of(kind, name, namespace)


def dump_gap(workload: Key, name: str, why: str) -> Gap:
    """Make the gap of a dump that could not be saved."""
    return Gap(
        group="",
        resource="pods",
        namespace=workload.namespace,
        reason=f"the dump of {name}: {why}",
        workload=workload_text(workload),
    )
