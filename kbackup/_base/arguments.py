"""Refusing a caller's wrong types and paths before they fail deep inside."""

import contextlib
import functools
import inspect
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from numbers import Real
from pathlib import Path
from types import UnionType
from typing import IO, Any, ParamSpec, TypeVar, Union, get_args, get_origin
from urllib.parse import urlsplit

from kbackup._base.errors import UsageError

P = ParamSpec("P")
R = TypeVar("R")


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Make a public call raise UsageError for an argument that does not fit its annotation.

    A generator among the filters and options becomes a tuple, because a call may read them twice.
    """
    parameters = inspect.signature(function).parameters

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        for name, value in [*zip(parameters, args, strict=False), *kwargs.items()]:
            if name in parameters:
                check_type(name, value, parameters[name].annotation)
            elif isinstance(value, Iterator):
                kwargs[name] = tuple(value)
        return function(*args, **kwargs)

    return call


def check_type(name: str, value: object, annotation: Any) -> None:
    """Raise UsageError unless the value fits. It may be a secret, so only its type is named."""
    if not _fits(value, annotation):
        wanted = inspect.formatannotation(annotation).replace("collections.abc.", "")
        raise UsageError(f"Invalid {name}: expected {wanted}, not this {type(value).__name__}.")


def _fits(value: Any, annotation: Any) -> bool:
    base, parts = get_origin(annotation) or annotation, get_args(annotation)
    if base in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    # Any value has a truth, and the code that takes kbackup's own types has better advice.
    if base in (bool, Any, inspect.Parameter.empty) or not isinstance(base, type):
        return True
    if base.__module__.startswith("kbackup."):
        return True
    if base is IO:
        return hasattr(value, "readinto")
    if base in (int, float):
        return isinstance(value, Real)
    if not isinstance(value, base):
        return False
    if isinstance(value, Mapping) and len(parts) == 2:
        return all(_fits(key, parts[0]) and _fits(item, parts[1]) for key, item in value.items())
    if parts and isinstance(value, Collection):
        return all(_fits(item, parts[0]) for item in value)
    return True


def check_unicode(*texts: str | None) -> None:
    """Refuse surrogates, which stand for the bytes of a command line that are not UTF-8."""
    for text in filter(None, texts):
        if re.search("[\ud800-\udfff]", text):
            raise UsageError(f"{text!a} is not valid Unicode.")


def expand_path(path: str | os.PathLike[str]) -> Path:
    """Return a caller's path, with `~` expanded."""
    if "\0" in os.fspath(path):
        raise UsageError("A path must not hold a NUL character.")
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise UsageError(f"The path {path} begins with an unknown home folder.") from None


def check_http_url(what: str, url: str | None) -> None:
    if url is None:
        return
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        is_plain = url.isascii() and url.isprintable() and " " not in url
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return
    raise UsageError(f"{what} takes a URL that begins with http:// or https://.")
