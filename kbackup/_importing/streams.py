"""Reading the start of a stream twice."""

import io
import os
from typing import IO, Protocol

ImportSource = str | os.PathLike[str] | IO[bytes]


class ByteSource(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Rereadable(io.RawIOBase):
    """A stream that keeps what is read in `kept`, until it is rewound."""

    def __init__(self, stream: ByteSource, where: str, kept: IO[bytes]) -> None:
        self.where, self._stream, self._kept, self._is_rewound = where, stream, kept, False

    def readable(self) -> bool:
        return True

    def rewind(self) -> None:
        self._kept.seek(0)
        self._is_rewound = True

    def read(self, size: int = -1, /) -> bytes:
        if size < 0:
            return self.readall()
        if self._is_rewound:
            return self._kept.read(size) or self._stream.read(size)
        data = self._stream.read(size)
        self._kept.write(data)
        return data

    def readinto(self, buffer: bytearray) -> int:  # type: ignore[override]
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def read_fully(stream: ByteSource, size: int) -> bytes:
    """Read `size` bytes, and fewer only at the end. A pipe may give fewer at any time."""
    parts = []
    while size > 0 and (part := stream.read(size)):
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def name_of(source: ImportSource) -> str:
    """Return the name that messages use for a source."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return source.where if isinstance(source, Rereadable) else "the stream"
