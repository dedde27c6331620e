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
from kbackup._kube.selectors import Selector

AuditFile = str | os.PathLike[str]

# How far a change's time may lie from its request's: the watch's delay, and the clocks' difference.
_TOLERANCE = timedelta(seconds=5)
# The same, once the usual difference is known and taken off.
_CLOSE = timedelta(seconds=1.5)
_ENOUGH_TO_TELL_LAG = 5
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
    request_received_timestamp: datetime | None = None
    stage_timestamp: datetime | None = None


class AuditedWrite(NamedTuple):
    """A write that the API server carried out."""

    time: datetime
    verb: str
    user: str
    manager: str
    revision: str
    began: datetime
    selector: str
    """The label selector of a request that deletes a collection."""


_Place = tuple[str, str, str]
"""A type's id, a namespace and a name. A request without a name may concern any."""


class AuditLog(NamedTuple):
    """The writes in some files, oldest first, and the time that the files cover."""

    writes: dict[_Place, list[AuditedWrite]]
    start: datetime
    end: datetime


def read_audit_logs(files: Iterable[AuditFile], warnings: list[str]) -> AuditLog | None:
    found: dict[_Place, list[AuditedWrite]] = defaultdict(list)
    events: dict[str, _AuditEvent] = {}
    times = []
    for event in (each for file in files for each in _events(file, warnings)):
        if event.stage_timestamp and event.stage_timestamp.tzinfo:
            times.append(event.stage_timestamp)
            events |= {event.audit_id: event} if _is_write(event) else {}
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
            event.request_received_timestamp or event.stage_timestamp,
            query.get("labelSelector", [""])[0],
        )
        found[
            qualified(about.resource, about.api_group), namespace, about.name or answer.name
        ].append(request)
    writes = {place: sorted(requests) for place, requests in found.items()}
    return AuditLog(writes, min(times), max(times)) if times else None


def _is_write(event: _AuditEvent) -> bool:
    about, code = event.object_ref, event.response_status.code if event.response_status else 0
    return bool(
        about
        and about.subresource in ("", "scale")
        and event.stage == "ResponseComplete"
        and event.verb in ("create", "update", "patch", "delete", "deletecollection")
        and 200 <= code < 300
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


def requests_of(steps: Iterable[LogStep], log: AuditLog) -> Iterator[tuple[LogStep, AuditedWrite]]:
    """Yield each change with the request that made it. One that is in doubt is left out."""
    by_place: dict[_Place, list[LogStep]] = defaultdict(list)
    for step in steps:
        transition = step.transition
        if step.change and transition.operation != "base":
            by_place[transition.entry.type.id, *transition.key[2:]].append(step)
    matches = [
        pair for place, own in by_place.items() for pair in _by_name(own, log.writes.get(place, []))
    ]
    lags = [step.transition.time - request.time for step, request in matches]
    lag = sorted(lags)[len(lags) // 2] if len(lags) >= _ENOUGH_TO_TELL_LAG else timedelta()
    # Outside the log, a request that changed nothing would be the only one in sight.
    yield from (
        (step, request)
        for step, request in matches
        if request.revision or log.start - _CLOSE <= step.transition.time - lag <= log.end + _CLOSE
    )
    for place, own in by_place.items():
        named, unnamed = log.writes.get(place, []), log.writes.get((*place[:2], ""), [])
        for step in (s for s in own if unnamed and not any(_fits(s, each) for each in named)):
            if request := _choose(step, [each for each in unnamed if _reaches(each, step, lag)]):
                yield step, request


def _by_name(
    steps: list[LogStep], named: list[AuditedWrite]
) -> Iterator[tuple[LogStep, AuditedWrite]]:
    """Match the changes of one object to the requests that name it."""
    earliest, latest = _in_order(steps, named), _in_order(steps[::-1], named[::-1])
    for at, step in enumerate(steps):
        if earliest and latest:  # Each change has a request of its own, in the same order.
            request = _choose(step, named[earliest[at] : len(named) - latest[-at - 1]])
        else:  # Some requests are missing, so being the only one is not enough.
            request = _choose(step, named)
            is_told = request and (request.revision or (step.change and step.change.manager))
            is_alone = sum(each.removes for each in steps) == 1 and step.removes
            request = request if is_told or is_alone else None
        if request:
            yield step, request


def _reaches(request: AuditedWrite, step: LogStep, lag: timedelta) -> bool:
    """Return whether a request without a name was under way, and selects the object."""
    if not request.began - _CLOSE <= step.transition.time - lag <= request.time + _CLOSE:
        return False
    try:
        labels = step.transition.entry.labels
        return not request.selector or Selector.parse(request.selector).matches(labels)
    except UsageError:
        return False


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
