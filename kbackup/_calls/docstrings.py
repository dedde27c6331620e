"""Docstrings that explain every option, from a call's own `Args:` and from the glossary."""

import functools
import inspect
import re
from collections.abc import Collection

from kbackup._calls import glossary

_ARGS = re.compile(r"(?m)^Args:\n((?: {4}.*\n?)+)\n*")
_ENTRY = re.compile(r"(?m)^ {4}(\w+): .*(?:\n {8}.*)*")


def full_docstring(written: str | None, parameters: Collection[str]) -> str | None:
    """Return the docstring with an `Args:` section that has every parameter, after its example.

    The example comes first because a notebook's tooltip shows only the start.
    """
    if not written:  # As under `python -OO`.
        return written
    text = inspect.cleandoc(written)
    known = _entries(glossary.SHARED)
    if "encrypt_to" in parameters:
        known = known | _entries(glossary.STORING)
    if "allow_network" in parameters:
        known = known | _entries(glossary.DRILLING)
    if own := _ARGS.search(text):
        known, text = known | _entries(own[1]), text.replace(own[0], "")
    lines = [known[name] for name in parameters if name in known]
    return "\n".join([text.rstrip(), "", "Args:", *lines]) if lines else text


@functools.cache
def _entries(section: str) -> dict[str, str]:
    return {found[1]: found[0] for found in _ENTRY.finditer(section)}
