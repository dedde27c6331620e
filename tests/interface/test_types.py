"""The types of public parameters, results and fields, which types.txt pins."""

import inspect
import re
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel

from kbackup._model.restore_options import RestoreArguments

MODULES = ("kbackup", "kbackup.rules", "kbackup.sandbox", "kbackup.stores")


def spelled(annotation):
    """Without module paths, which are private."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"\b(?:\w+\.)+(?=\w)", "", text)


def signature(path, function):
    for name, annotation in function.__annotations__.items():
        if name not in ("arguments", "filters", "keep"):  # Their keys are pinned one by one.
            yield f"{path}({name}): {spelled(annotation)}"


def members(path, cls):
    if issubclass(cls, BaseModel):
        for name, field in cls.model_fields.items():
            yield f"{path}.{name}: {spelled(field.annotation)}"
    for base in (base for base in cls.__mro__ if base.__module__.startswith("kbackup")):
        for name, value in vars(base).items():
            function = value.fget if isinstance(value, property) else value
            if inspect.isfunction(function) and not name.startswith(("_", "model_")):
                yield from signature(f"{path}.{name}", function)


def types():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(value):
                yield from signature(path, value)
            elif inspect.isclass(value):
                yield from members(path, value)
    for name, annotation in RestoreArguments.__annotations__.items():
        yield f"**{name}: {spelled(annotation)}"


def test_the_types_are_as_released():
    released = Path(__file__).with_name("types.txt").read_text().splitlines()
    assert sorted(set(released) - set(types())) == []
