"""The output of `kubectl cluster-info dump`, which has the containers' logs between its lists."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import cycle

from kbackup._base.errors import UsageError

_CONTAINER = rb"logs for container \S{1,253} of pod \S{1,320} ===="
_START = re.compile(rb"^==== START (%s)\r?$" % _CONTAINER, re.MULTILINE)
# A log need not end its last line.
_END = re.compile(rb"==== END (%s)" % _CONTAINER)

# After the nodes, kubectl writes these lists for each namespace, in this order.
_FILES = {
    "Event": "events",
    "ReplicationController": "replication-controllers",
    "Service": "services",
    "DaemonSet": "daemonsets",
    "Deployment": "deployments",
    "ReplicaSet": "replicasets",
    "Pod": "pods",
}


def refuse_cut_dump(kinds: Sequence[str], where: str) -> None:
    """Refuse a file whose lists, of these kinds, are a dump's that stops within a namespace."""
    done = len(kinds[1:]) % len(_FILES)
    if done and kinds[0] == "Node" and all(a == b for a, b in zip(kinds[1:], cycle(_FILES))):
        raise UsageError(
            f"{where} is a cluster-info dump that is cut short: "
            f"it ends before a namespace's {list(_FILES)[done]}List."
        )


def files_of_dumps(paths: Collection[str]) -> set[str]:
    """Return the paths at which the dumps among these files have their lists."""
    known, found = set(paths), set()
    for path in paths:
        folder, sign, ending = path.rpartition("replication-controllers.")
        if sign and f"{folder}events.{ending}" in known:
            found |= {f"{folder}{name}.{ending}" for name in _FILES.values()}
            found.add(re.sub(r"[^/]*/$", "", folder) + f"nodes.{ending}")
    return found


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
