"""Signatures that show every option, where the source says `**filters: Unpack[...]`."""

import inspect
import re
from collections.abc import Callable
from typing import Any, Unpack, get_args, get_origin

_MODULE = re.compile(r"\b(?:kbackup|collections\.abc)(?:\.[a-z_]\w*)*\.(?=[A-Z])")
# Every other option of a TypedDict is off, or takes None for its default.
_ON_BY_DEFAULT = {"volume_data"}


class _Parameter(inspect.Parameter):
    """A parameter that prints `Backup`, and not the private module that defines it."""

    def __str__(self) -> str:
        return _MODULE.sub("", super().__str__())


class _ShortSignature(inspect.Signature):
    def __str__(self) -> str:
        return _MODULE.sub("", super().__str__())


def full_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return a function's signature, with a keyword for each key of an unpacked TypedDict."""
    written, parameters = inspect.signature(function), []
    for each in written.parameters.values():
        if get_origin(each.annotation) is Unpack:
            keys = get_args(each.annotation)[0].__annotations__
            parameters += [
                _keyword(*key) for key in keys.items() if key[0] not in written.parameters
            ]
        else:
            parameters.append(
                _Parameter(each.name, each.kind, default=each.default, annotation=each.annotation)
            )
    return _ShortSignature(parameters, return_annotation=written.return_annotation)


def _keyword(name: str, annotation: Any) -> _Parameter:
    default = name in _ON_BY_DEFAULT if annotation is bool else None
    return _Parameter(name, _Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
