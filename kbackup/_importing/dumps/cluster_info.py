"""The output of `kubectl cluster-info dump`, which has the containers' logs between its lists."""

import re
from collections import Counter

from kbackup._base.errors import UsageError

_CONTAINER = rb"logs for container \S{1,253} of pod \S{1,320} ===="
_START = re.compile(rb"^==== START (%s)\r?$" % _CONTAINER, re.MULTILINE)
# A log need not end its last line.
_END = re.compile(rb"==== END (%s)" % _CONTAINER)


def without_logs(content: bytes, where: str) -> bytes:
    """Put empty lines in the place of the logs, so that the objects keep their line numbers."""
    if content.startswith(b"\xff\xfe") and "\n==== START".encode("utf-16-le") in content:
        content = content.decode("utf-16", errors="replace").encode()  # PowerShell wrote it.
    if b"==== START logs" not in content:
        return content
    ends = list(_END.finditer(content))
    counts, end_of = Counter(end[1] for end in ends), {end[1]: end.end() for end in ends}
    parts, position = [], 0
    while start := _START.search(content, position):
        end = end_of.get(start[1], 0)
        # A container that prints the closing line itself could pass its output off as objects.
        if counts[start[1]] != 1 or end < start.end():
            line = content.count(b"\n", 0, start.start()) + 1
            raise UsageError(
                f"{where}, line {line}: the log that starts here does not have exactly one end, "
                "so it cannot be told from the objects. If the dump is not cut short, make it "
                "again with --output-directory."
            )
        parts += [
            content[position : start.start()],
            b"\n" * content.count(b"\n", start.start(), end),
        ]
        position = end
    return b"".join([*parts, content[position:]])
