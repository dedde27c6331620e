"""Reading a whole file or stream that must not exceed a size."""

import os
import stat
from typing import IO

# One read of the whole limit would allocate all of it, however short the file.
_PART_BYTES = 1 << 20


class TooLargeError(Exception):
    """The input is over the limit. The text finishes a sentence that begins with its name."""

    def __init__(self, limit: int) -> None:
        super().__init__(f"is larger than the limit of {limit >> 20} MiB")


def read_limited(stream: IO[bytes], limit: int) -> bytes:
    """Read to the end, or raise TooLargeError: for a file at once, for a pipe at the limit."""
    if _known_size(stream) > limit:
        raise TooLargeError(limit)
    parts: list[bytes] = []
    size = 0
    try:
        while part := stream.read(min(_PART_BYTES, limit + 1 - size)):
            size += len(part)
            if size > limit:
                raise TooLargeError(limit)
            parts.append(part)
        return b"".join(parts)
    finally:
        parts.clear()  # A traceback would hold them, and leave no memory to clean up with.


def _known_size(stream: IO[bytes]) -> int:
    """Return the bytes that are left in a regular file, and 0 for any other stream."""
    try:
        status = os.fstat(stream.fileno())
        return status.st_size - stream.tell() if stat.S_ISREG(status.st_mode) else 0
    except (OSError, AttributeError):
        return 0
