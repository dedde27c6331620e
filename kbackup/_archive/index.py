"""The index: a header line, then a line for each run of one type's objects in one chunk."""

import sys
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from pydantic import ValidationError

from kbackup._archive.records import Details
from kbackup._base.errors import DamagedError
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry, ResourceType

_Row = tuple[str, str, dict[str, str], str]


class Run(msgspec.Struct):
    """Consecutive objects of one type in one chunk."""

    type: str
    chunk: str
    line: int
    count: int
    namespaces: list[str]
    objects: msgspec.Raw
    """Rows of namespace, name, labels and Helm release; decoded only when they are asked for."""

    @classmethod
    def of(cls, entries: list[Entry]) -> "Run":
        rows = [(entry.namespace, entry.name, entry.labels, entry.release) for entry in entries]
        namespaces = sorted({entry.namespace for entry in entries})
        encoded = msgspec.Raw(msgspec.json.encode(rows))
        return cls(entries[0].type.id, "", 0, len(rows), namespaces, encoded)

    def entries(self, type: ResourceType) -> list[Entry]:
        try:
            rows = _decode_rows(self.objects)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise DamagedError(f"The index is malformed: {error}.") from None
        # Neighbours mostly have the same namespace, and often the same labels.
        label_sets: dict[tuple[tuple[str, str], ...], dict[str, str]] = {}

        def shared(labels: dict[str, str]) -> dict[str, str]:
            return label_sets.setdefault(tuple(labels.items()), labels)

        return [
            Entry(type, sys.intern(namespace), name, shared(labels), release, self.chunk, line)
            for line, (namespace, name, labels, release) in enumerate(rows, self.line)
        ]


class Index(NamedTuple):
    """A decoded index."""

    details: Details
    catalog: Catalog
    runs: list[Run]


class _IndexHeader(msgspec.Struct):
    details: msgspec.Raw
    types: list[ResourceType]


_decode_rows = msgspec.json.Decoder(list[_Row]).decode


def encode_index(details: Details, types: Iterable[ResourceType], runs: Iterable[Run]) -> bytes:
    absent = {name for name in ("volumes", "dumps") if not getattr(details, name)}
    header = _IndexHeader(
        msgspec.Raw(details.model_dump_json(exclude=absent).encode()), list(types)
    )
    return msgspec.json.Encoder().encode_lines([header, *runs])


def decode_index(data: bytes) -> Index:
    end = data.find(b"\n")
    try:
        header = msgspec.json.decode(data[:end], type=_IndexHeader)
        runs = msgspec.json.Decoder(Run).decode_lines(memoryview(data)[end + 1 :])
        details = Details.model_validate_json(bytes(header.details))
    except (msgspec.DecodeError, ValidationError, RecursionError, UnicodeDecodeError):
        raise DamagedError("The index is malformed.") from None
    catalog = Catalog(header.types)
    if any(catalog.by_id(run.type) is None for run in runs):
        raise DamagedError("The index names a type that it does not describe.")
    return Index(details, catalog, runs)
