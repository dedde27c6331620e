"""The groups of options for volume data and hooks."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

from kbackup._cli.options import Many, NewLabels, SkipForbidden, option, pairs

_OPTIONS = Group("The backup", sort_key=-1)
_VOLUMES = Group("Volume data and dumps", sort_key=5)


@Parameter(name="*", group=_VOLUMES)
@dataclass(frozen=True, kw_only=True)
class MoverFlags:
    """The flags for hooks, and for the Pods that move files."""

    hooks: Annotated[
        bool | None,
        Parameter(
            help="Run the Pods' hook annotations. By default only with volume data.",
            negative="--no-hooks",
        ),
    ] = None
    mover_image: Annotated[
        str | None, option(help="An image with restic and sh.", metavar="IMAGE")
    ] = None
    mover_endpoint: Annotated[
        str | None, option(help="The store's address as Pods see it.", metavar="URL")
    ] = None
    mover_credentials: Annotated[
        str | None,
        option(
            help="scoped (the default), scoped:ROLE_ARN, secret:NAME, account:NAME or shared.",
            metavar="HOW",
        ),
    ] = None
    mover_patch: Annotated[
        str | None, option(help="A strategic merge patch for the movers' Pods.", metavar="FILE")
    ] = None

    def arguments(self) -> dict[str, Any]:
        return asdict(self)


@Parameter(name="*", group=_VOLUMES)
@dataclass(frozen=True, kw_only=True)
class ExclusionFlags:
    """The flags that leave volume data out."""

    exclude_volumes: Annotated[
        Many,
        option(
            "--exclude-volume",
            help="Not the data of these claims. Takes globs.",
            metavar="[NAMESPACE/]NAME",
        ),
    ] = None
    exclude_paths: Annotated[
        Many,
        option(
            "--exclude-path",
            help="Not these files: *.tmp, or /cache from a volume's root.",
            metavar="PATTERN",
        ),
    ] = None

    def arguments(self) -> dict[str, Any]:
        return asdict(self)


@Parameter(name="*", group=_VOLUMES)
@dataclass(frozen=True, kw_only=True)
class BackupFlags(MoverFlags, ExclusionFlags):
    """The flags for `BackupOptions`, which `backup` and `schedule` share."""

    labels: Annotated[NewLabels, Parameter(group=_OPTIONS)] = None
    ttl: Annotated[
        str | None,
        option(help="Let prune remove the backup after this long.", metavar="30d"),
        Parameter(group=_OPTIONS),
    ] = None
    skip_forbidden: Annotated[SkipForbidden, Parameter(group=_OPTIONS)] = False
    volume_data: Annotated[
        Literal["files", "snapshots"] | None, option(help="Also save what the claims hold.")
    ] = None
    dumps: Annotated[bool, option(help="Also save the output of the Pods' dump commands.")] = False
    timeout: Annotated[
        str | None,
        option(help="For a mover to start or a snapshot to be cut (5m), or a silent dump (1h)."),
    ] = None

    def arguments(self) -> dict[str, Any]:
        return asdict(self) | {"labels": pairs(self.labels, "=", "--label")}


@Parameter(name="*", group=_VOLUMES)
@dataclass(frozen=True, kw_only=True)
class DataFlags(MoverFlags):
    """The flags for giving new claims and workloads their data."""

    volume_data: Annotated[
        bool,
        Parameter(
            help="Fill missing claims with their saved data, or restore only objects.",
            negative="--no-volume-data",
            show_default=False,
        ),
    ] = True
    dumps: Annotated[
        bool | None,
        Parameter(
            help="Use the dumps instead of their claims' files, or load no dump.",
            negative="--no-dumps",
        ),
    ] = None


AllowUnsaved = Annotated[
    bool, option(help="Load a dump even if the present data cannot be dumped first.")
]


@Parameter(name="*", group=_VOLUMES)
@dataclass(frozen=True, kw_only=True)
class FillingFlags(DataFlags):
    """The same for a restore, which may also replace data."""

    overwrite_volumes: Annotated[
        bool, option(help="Also replace the data of claims and databases that exist.")
    ] = False


@Parameter(name="*", group=_VOLUMES)
@dataclass(frozen=True, kw_only=True)
class OverwritingFlags(FillingFlags):
    """The same, with what only `restore` has."""

    allow_unsaved: AllowUnsaved = False
