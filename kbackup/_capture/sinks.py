"""Where listed objects go."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from kbackup._kube.identity import Entry
from kbackup._model.progress import Meter

Objects = Iterable[tuple[Entry, bytes]]
OnObject = Callable[[Entry, bytes], None]


class Sink(Protocol):
    """Receives the objects of one try at one list. Each try is kept or discarded whole."""

    def add(self, objects: Objects) -> None: ...
    def keep(self) -> None: ...
    def discard(self) -> None: ...


@dataclass
class FilteredSink:
    """Passes the wanted objects on to another sink, and counts them."""

    sink: Sink
    wanted: Callable[[Entry, bytes], bool]
    meter: Meter
    label: str = ""
    on_keep: Callable[[], None] | None = None
    _count: int = 0

    def add(self, objects: Objects) -> None:
        kept = [(entry, body) for entry, body in objects if self.wanted(entry, body)]
        self.sink.add(kept)
        self._count += len(kept)
        self.meter.advance(len(kept), self.label)

    def keep(self) -> None:
        self.sink.keep()
        if self.on_keep:
            self.on_keep()

    def discard(self) -> None:
        self.sink.discard()
        self.meter.advance(-self._count)


@dataclass
class ListSink:
    """Appends the objects of a try to a list, if the try is kept."""

    kept: list[tuple[Entry, bytes]]
    _tried: list[tuple[Entry, bytes]] = field(default_factory=list)

    def add(self, objects: Objects) -> None:
        self._tried += objects

    def keep(self) -> None:
        self.kept += self._tried

    def discard(self) -> None:
        pass


@dataclass
class CallbackSink:
    """Calls a function for each object, even of a try that is then discarded."""

    callback: OnObject

    def add(self, objects: Objects) -> None:
        for entry, body in objects:
            self.callback(entry, body)

    def keep(self) -> None:
        pass

    def discard(self) -> None:
        pass
