"""interface.txt has what programs rely on: flags, JSON fields and the names that the docs show."""

import enum
import inspect
import re
from importlib import import_module
from pathlib import Path
from typing import get_args, get_origin

from pydantic import BaseModel

import kbackup
from kbackup._cli.command_table import COMMANDS, build_app

HERE = Path(__file__).parent
MODULES = ("kbackup", "kbackup.rules", "kbackup.sandbox", "kbackup.stores", "kbackup.testing")


def parameters(name, function):
    yield name
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        default = "" if each.default is each.empty else f"={each.default!r}"
        place = "" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f"{position}:"
        if each.name not in ("self", "_"):
            yield f"{name}({place}{'**' * (each.kind == each.VAR_KEYWORD)}{each.name}{default})"


def members(name, cls):
    yield name
    if issubclass(cls, BaseException):
        yield f"{name} < {cls.__base__.__name__}"
    if issubclass(cls, BaseModel):
        for field, info in {**cls.model_fields, **cls.model_computed_fields}.items():
            alias = getattr(info, "serialization_alias", None)
            yield f"{name}.{field}" + (f" as {alias}" if alias else "")
    elif issubclass(cls, enum.Enum | tuple):
        yield from (f"{name}.{each}" for each in getattr(cls, "_fields", None) or cls.__members__)
    is_made_by_users = cls.__name__ in ("Cluster", "Sandbox", "FileStore", "MemoryStore")
    own = (vars(base) for base in cls.__mro__ if base.__module__.startswith("kbackup"))
    for member in {member for names in own for member in names if not member.startswith("model_")}:
        value = getattr(cls, member, None)
        if inspect.isroutine(value) and (
            member[0] != "_" or (member == "__init__" and is_made_by_users)
        ):
            yield from parameters(f"{name}.{member}", value)
        elif isinstance(value, property) and member[0] != "_":
            yield f"{name}.{member}"


def interface():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value) and name != "StoreConformance":
                yield from members(path, value)
            else:
                yield from parameters(path, value) if inspect.isfunction(value) else [path]
    for result in (kbackup.Pruning, kbackup.Verification):
        part = get_args(result.model_fields["items"].annotation)[0]
        yield from members(part.__name__, part)
    for command in COMMANDS:
        yield f"$ {command}"
        app = build_app(command)
        for argument in app[command].assemble_argument_collection(
            default_parameter=app.default_parameter
        ):
            yield from (f"$ {command} {name}" for name in argument.names if name[0] == "-")


def test_the_released_interface_is_there_and_every_flag_is_pinned():
    present, pinned = set(interface()), set((HERE / "interface.txt").read_text().splitlines())
    assert sorted(pinned - present) == []
    assert sorted(line for line in present - pinned if line.startswith("$")) == []


def test_every_public_name_is_documented():
    page = (HERE.parents[1] / "docs/reference/api.md").read_text()
    shown = re.findall(r"(?m)^::: (.+)$", page)  # mkdocstrings shows a module with its `__all__`.
    assert sorted(shown) == sorted([*MODULES[1:], *(f"kbackup.{n}" for n in kbackup.__all__)])
    for name in kbackup.__all__:
        value = getattr(kbackup, name)
        assert value.__doc__ or get_origin(value), name  # An alias has no docstring of its own.


def test_every_command_stands_beside_its_call():
    page = (HERE.parents[1] / "docs/reference/commands.md").read_text()
    assert set(re.findall(r"(?m)^\| \[`(\w+)", page)) == set(COMMANDS)
