"""Holding back listed objects until it is known whether a selected one owns them."""

import threading
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kbackup._capture.sinks import Objects, Sink
from kbackup._kube.identity import Entry
from kbackup._model.ownership import Ownership, Ties
from kbackup._model.selection import Selection


class _HeldPage(NamedTuple):
    """The unselected objects of one page that have owners. Most are never needed."""

    entries: list[Entry]
    ties: list[Ties]
    compressed_bodies: bytes


class OwnedObjects:
    """Finds the dependents of the selected objects in the lists that are made anyway."""

    def __init__(self, selection: Selection) -> None:
        self.ownership = Ownership(selection)
        self._pages: list[_HeldPage] = []
        self._lock = threading.Lock()

    def note_taken(self, body: bytes) -> None:
        if self.ownership.applies:
            uid = Ties.of(body).uid
            with self._lock:
                self.ownership.take(uid)

    def holding(self, sink: Sink, selects: Callable[[Entry, bytes], bool]) -> Sink:
        """Return a sink that passes everything on, and holds what may come along later."""
        return _HoldingSink(sink, selects, self.ownership, self._keep)

    def _keep(self, pages: list[_HeldPage]) -> None:
        with self._lock:
            self._pages += pages
            for page in pages:
                for entry, ties in zip(page.entries, page.ties, strict=True):
                    self.ownership.wait(entry.key, ties)

    def owned(self) -> Iterator[list[tuple[Entry, bytes]]]:
        """Yield the dependents, in groups of one type.

        Those that the caller notes as taken lead on to their own dependents.
        """
        while keys := self.ownership.ready():
            for key in keys:
                del self.ownership.waiting[key]
            for page in self._pages:
                if any(entry.key in keys for entry in page.entries):
                    bodies = zlib.decompress(page.compressed_bodies).split(b"\n")
                    pairs = zip(page.entries, bodies, strict=True)
                    yield [(entry, body) for entry, body in pairs if entry.key in keys]


@dataclass
class _HoldingSink:
    """Holds the possible dependents of one try at one list."""

    sink: Sink
    selects: Callable[[Entry, bytes], bool]
    ownership: Ownership
    on_keep: Callable[[list[_HeldPage]], None]
    pages: list[_HeldPage] = field(default_factory=list)

    def add(self, objects: Objects) -> None:
        objects = list(objects)
        self.sink.add(objects)
        held = [
            (entry, body)
            for entry, body in objects
            if b'"ownerReferences"' in body
            if not self.selects(entry, body) and self.ownership.may_add(entry)
        ]
        if held:
            entries, bodies = [entry for entry, _ in held], [body for _, body in held]
            compressed = zlib.compress(b"\n".join(bodies), 1)
            self.pages.append(_HeldPage(entries, list(map(Ties.of, bodies)), compressed))

    def keep(self) -> None:
        self.sink.keep()
        self.on_keep(self.pages)

    def discard(self) -> None:
        self.sink.discard()
