"""Reading the API server's audit log, and joining it to recorded changes."""

import gzip
import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

import msgspec

from kbackup._base.arguments import expand_path
from kbackup._base.errors import UsageError
from kbackup._base.text import decode_text
from kbackup._history.steps import LogStep
from kbackup._kube.identity import qualified

AuditFile = str | os.PathLike[str]

# How far a change's time may lie from its request's: the watch's delay, and the clocks' difference.
_TOLERANCE = timedelta(seconds=5)
_VERBS = {
    "added": ("create", "patch", "update"),
    "changed": ("patch", "update"),
    "removed": ("delete", "deletecollection"),
}


class _AuditUser(msgspec.Struct):
    username: str = ""


class _AuditReference(msgspec.Struct, rename="camel"):
    resource: str = ""
    api_group: str = ""
    namespace: str = ""
    name: str = ""
    subresource: str = ""


class _AuditMetadata(msgspec.Struct, rename="camel"):
    name: str = ""
    resource_version: str = ""


class _AuditAnswer(msgspec.Struct):
    code: int = 0
    metadata: _AuditMetadata | None = None


class _AuditEvent(msgspec.Struct, rename="camel"):
    """An Event of audit.k8s.io/v1, or with `items` an EventList. Request bodies are not read."""

    items: "list[_AuditEvent] | None" = None
    audit_id: str = msgspec.field(default="", name="auditID")
    stage: str = ""
    verb: str = ""
    uri: str = msgspec.field(default="", name="requestURI")
    user: _AuditUser | None = None
    impersonated_user: _AuditUser | None = None
    user_agent: str = ""
    object_ref: _AuditReference | None = None
    response_status: _AuditAnswer | None = None
    response_object: _AuditAnswer | None = None
    stage_timestamp: datetime | None = None


class AuditedWrite(NamedTuple):
    """A write that the API server carried out."""

    time: datetime
    verb: str
    user: str
    manager: str
    revision: str


_Place = tuple[str, str, str]
"""A type's id, a namespace and a name. A request without a name may concern any."""
AuditedWrites = dict[_Place, list[AuditedWrite]]


def read_audit_logs(files: Iterable[AuditFile], warnings: list[str]) -> AuditedWrites:
    """Return the writes in these files, oldest first."""
    found: AuditedWrites = defaultdict(list)
    events = {e.audit_id: e for file in files for e in _events(file, warnings) if _is_write(e)}
    for event in events.values():
        if not (event.object_ref and event.user and event.stage_timestamp):
            continue
        about, query = event.object_ref, parse_qs(urlsplit(event.uri).query)
        if "dryRun" in query:
            continue
        answer = (event.response_object and event.response_object.metadata) or _AuditMetadata()
        namespace = "" if about.resource == "namespaces" else about.namespace
        users = filter(None, (event.user, event.impersonated_user))
        request = AuditedWrite(
            event.stage_timestamp,
            event.verb,
            " as ".join(each.username for each in users),
            query.get("fieldManager", [event.user_agent.partition("/")[0]])[0],
            "" if about.subresource or "delete" in event.verb else answer.resource_version,
        )
        found[
            qualified(about.resource, about.api_group), namespace, about.name or answer.name
        ].append(request)
    return {place: sorted(requests) for place, requests in found.items()}


def _is_write(event: _AuditEvent) -> bool:
    about, code = event.object_ref, event.response_status.code if event.response_status else 0
    return bool(
        about
        and about.subresource in ("", "scale")
        and event.stage == "ResponseComplete"
        and event.verb in ("create", "update", "patch", "delete", "deletecollection")
        and 200 <= code < 300
        and event.stage_timestamp
        and event.stage_timestamp.tzinfo
    )


def _events(file: AuditFile, warnings: list[str]) -> Iterator[_AuditEvent]:
    path = expand_path(file)
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"Cannot read the audit log {file}: {error}.") from None
    lines = decode_text(data, file).split("\n")
    decode, count = msgspec.json.Decoder(_AuditEvent).decode, 0
    for number, line in enumerate(lines, 1):
        try:
            event = decode(line) if line.strip() else _AuditEvent(items=[])
        except (msgspec.DecodeError, RecursionError):
            if number == len(lines) and count:  # The server was writing it.
                warnings.append(f"The last line of {file} is cut short, and is left out.")
                return
            event = _AuditEvent()
        if event.items is None and not event.audit_id:
            raise UsageError(
                f"{file}, line {number}: this is not an audit event. Each line must be one JSON "
                "object of audit.k8s.io/v1, as the API server's --audit-log-path writes it."
            )
        found = [event] if event.items is None else event.items
        count += len(found)
        yield from found
    if not count:
        raise UsageError(f"The audit log {file} is empty.")


def requests_of(
    steps: Iterable[LogStep], requests: AuditedWrites
) -> Iterator[tuple[LogStep, AuditedWrite]]:
    """Yield each change with the request that made it. One that is in doubt is left out."""
    by_place: dict[_Place, list[LogStep]] = defaultdict(list)
    for step in steps:
        transition = step.transition
        if step.change and transition.operation != "base":
            by_place[transition.entry.type.id, *transition.key[2:]].append(step)
    for place, own in by_place.items():
        named, unnamed = requests.get(place, []), requests.get((*place[:2], ""), [])
        earliest, latest = _in_order(own, named), _in_order(own[::-1], named[::-1])
        for at, step in enumerate(own):
            possible = named if any(_fits(step, each) for each in named) else unnamed
            if earliest and latest:  # Each change has a request of its own, in the same order.
                possible = named[earliest[at] : len(named) - latest[-at - 1]]
            if request := _choose(step, possible):
                yield step, request


def _in_order(steps: list[LogStep], requests: list[AuditedWrite]) -> list[int] | None:
    """Return the first position that each step's request can have, or None if one is missing."""
    positions, rest = [], enumerate(requests)
    for step in steps:
        if (position := next((at for at, each in rest if _fits(step, each)), None)) is None:
            return None
        positions.append(position)
    return positions


def _fits(step: LogStep, request: AuditedWrite) -> bool:
    transition = step.transition
    if request.revision:
        return request.revision == transition.revision
    verbs = _VERBS[step.change.change if step.change else "changed"]
    return request.verb in verbs and abs(request.time - transition.time) <= _TOLERANCE


def _choose(step: LogStep, requests: list[AuditedWrite]) -> AuditedWrite | None:
    """Choose among requests of which some changed nothing, and so left no change."""
    possible = [each for each in requests if _fits(step, each)]
    if exact := [each for each in possible if each.revision]:
        return exact[0]  # A later one with that revision changed nothing.
    if step.change and step.change.manager:
        possible = [each for each in possible if each.manager in step.change.manager.split(", ")]
    return possible[0] if len({each.user for each in possible}) == 1 else None
