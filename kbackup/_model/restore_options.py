"""How to restore."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictBool, field_validator

from kbackup._base.schema import Names, OneOrMany
from kbackup._base.times import Duration
from kbackup._kube.manifests import Manifest
from kbackup._model.filters import FilterArguments
from kbackup._model.volumes import MoverOptions

Existing = Literal["skip", "update", "replace", "fail"]
Transform = Callable[[Manifest], Manifest | None]
TransformOrFile = Transform | str | os.PathLike[str]

_NAMESPACE_NAME = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?")
_HOST = re.compile(rf"(?:\*\.)?{_NAMESPACE_NAME.pattern}(?:\.{_NAMESPACE_NAME.pattern})*")


def _one_or_many(value: Any) -> Any:
    return (value,) if callable(value) or isinstance(value, str | os.PathLike) else value


class RestoreOptions(MoverOptions):
    """How to restore. docs/reference/restore.md and clones.md explain each option."""

    existing: Existing = "skip"
    prune: bool = False
    namespace_map: dict[str, str] = Field(default_factory=dict)
    storage_class_map: dict[str, str] = Field(default_factory=dict)
    image_map: dict[str, str] = Field(default_factory=dict)
    host_map: dict[str, str] = Field(default_factory=dict)
    paused: bool = False
    rename: dict[str, str] = Field(default_factory=dict)
    transforms: Annotated[tuple[Any, ...], BeforeValidator(_one_or_many)] = ()
    with_dependencies: bool = False
    with_infrastructure: bool = False
    bypass_webhooks: Names = ()
    restore_status: Names = ()
    rebind_volumes: bool = False
    empty_volumes: bool = False
    volume_data: bool = True
    dumps: bool | None = None
    overwrite_volumes: bool = False
    allow_unsaved: bool = False
    hooks: bool | None = None
    disable_plugins: Names = ()
    salvage: bool = False
    allow_unsigned: StrictBool = False

    @property
    def updates_existing(self) -> bool:
        return self.existing in ("update", "replace")

    @property
    def _loads_dumps(self) -> bool:
        return self.volume_data if self.dumps is None else self.dumps

    @field_validator("namespace_map")
    @classmethod
    def _check_namespaces(cls, mapping: dict[str, str]) -> dict[str, str]:
        for name in mapping.values():
            if not _NAMESPACE_NAME.fullmatch(name):
                raise ValueError(f"{name!r} cannot name a namespace")
        return mapping

    @field_validator("host_map")
    @classmethod
    def _check_hosts(cls, mapping: dict[str, str]) -> dict[str, str]:
        for old, new in mapping.items():
            for host in (old, new):
                if not _HOST.fullmatch(host):
                    raise ValueError(f"{host!r} is not a lower-case host, such as shop.example.com")
            if old.startswith("*") != new.startswith("*"):
                raise ValueError(f"both of {old!r} and {new!r} must be wildcards, or neither")
        return mapping

    @field_validator("rename", "image_map")
    @classmethod
    def _check_filled(cls, mapping: dict[str, str]) -> dict[str, str]:
        if "" in mapping or "" in mapping.values():
            raise ValueError("neither side may be empty")
        return mapping


class RestoreArguments(FilterArguments, total=False):
    """`Filters` and `RestoreOptions` as keyword arguments."""

    existing: Existing | None
    prune: bool
    namespace_map: Mapping[str, str] | None
    storage_class_map: Mapping[str, str] | None
    image_map: Mapping[str, str] | None
    host_map: Mapping[str, str] | None
    paused: bool
    rename: Mapping[str, str] | None
    transforms: TransformOrFile | Iterable[TransformOrFile] | None
    with_dependencies: bool
    with_infrastructure: bool
    bypass_webhooks: OneOrMany | None
    restore_status: OneOrMany | None
    rebind_volumes: bool
    empty_volumes: bool
    volume_data: bool
    dumps: bool | None
    overwrite_volumes: bool
    allow_unsaved: bool
    hooks: bool | None
    mover_image: str | None
    mover_endpoint: str | None
    mover_credentials: str | None
    mover_patch: str | os.PathLike[str] | None
    disable_plugins: OneOrMany | None
    salvage: bool
    allow_unsigned: bool
    timeout: Duration | None
