"""How to take a backup."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from kbackup._base.errors import UsageError
from kbackup._base.schema import validate_options
from kbackup._base.times import parse_duration
from kbackup._kube.selectors import is_label
from kbackup._model.volumes import Method, SavingOptions


class BackupOptions(SavingOptions):
    """The options that `backup` and `schedule` share. docs/reference/volumes.md explains most."""

    labels: dict[str, str] = Field(default_factory=dict)
    ttl: Annotated[timedelta, BeforeValidator(parse_duration)] | None = None
    skip_forbidden: bool = False
    volume_data: Method | None = None
    dumps: bool = False
    hooks: bool | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "BackupOptions":
        """Validate those of a call's arguments that are options of a backup."""
        method = arguments.get("volume_data")
        if method not in (None, "files", "snapshots"):
            raise UsageError(f"volume_data is 'files' or 'snapshots', not {method!r}.")
        own = {name: arguments.get(name) for name in cls.model_fields}
        return validate_options(cls, own | {"labels": checked_labels(own["labels"])})

    @property
    def of_series(self) -> dict[str, Any]:
        """The options that are set and that, like filters, are part of what makes a series."""
        names = {"volume_data", "dumps", "exclude_volumes", "exclude_paths"}
        return self.model_dump(include=names, exclude_defaults=True)

    @property
    def runs_hooks(self) -> bool:
        return bool(self.volume_data) if self.hooks is None else self.hooks

    def _check_as_arguments(self) -> None:
        """Refuse the options that would have no effect."""
        if self.volume_data != "files":
            if any(name.startswith("mover_") for name in self.model_fields_set):
                raise UsageError("The --mover options are for --volume-data files.")
            if self.exclude_paths:
                raise UsageError("--exclude-path is for --volume-data files.")
        if not self.volume_data and self.exclude_volumes:
            raise UsageError("--exclude-volume is for --volume-data.")
        if "timeout" in self.model_fields_set and not (self.volume_data or self.dumps):
            raise UsageError("--timeout is for --volume-data and --dumps.")


def checked_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    for key, value in (labels or {}).items():
        if not (isinstance(key, str) and isinstance(value, str) and is_label(key, value)):
            raise UsageError(f"{key}={value} is not a valid label.")
    return dict(labels or {})
