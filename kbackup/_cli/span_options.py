"""The options that choose some of a continuous backup's changes."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Group, Parameter

from kbackup._cli.options import Many, option


@Parameter(name="*", group=Group("Which changes", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class SpanFlags:
    """The flags for a span of time, and for the authors of its changes."""

    since: Annotated[
        str | None, option(help="14:05, RFC 3339, or 1h for that long ago.", metavar="TIME")
    ] = None
    until: Annotated[str | None, option(help="By default now.", metavar="TIME")] = None
    manager: Annotated[Many, option(help="Only this field manager's changes.", metavar="NAME")] = (
        None
    )
    user: Annotated[
        Many, option(help="Only this user's changes. It needs --audit-log.", metavar="NAME")
    ] = None
    audit_log: Annotated[
        Many, option(help="The API server's audit log, which names users.", metavar="FILE")
    ] = None

    def arguments(self) -> Any:
        return asdict(self)
