"""A Griffe extension that shows each call as `help()` does.

Griffe reads the source, which keeps the names of types such as `Moment`. But `@public` adds the
shared options to a call's signature and docstring only when the call is imported.
"""

import inspect
import re
import textwrap

import griffe

_EXAMPLE = re.compile(r"(?m)^Example:\n((?:(?: {4}.*)?\n)*(?: {4}.*))")


class PublicCalls(griffe.Extension):
    def on_package(self, *, pkg, **_):
        for each in _defined_in(pkg):
            if each.is_function and any(
                d.callable_path.endswith(".public") for d in each.decorators
            ):
                _complete(each, griffe.dynamic_import(each.path))
            if each.docstring:
                each.docstring.value = _EXAMPLE.sub(_fenced, each.docstring.value)


def _defined_in(parent):
    for member in parent.members.values():
        if not member.is_alias:
            yield member
            yield from _defined_in(member)


def _complete(function, imported):
    """Give a function the docstring and the parameters that it has once it is imported."""
    written = {each.name: each for each in function.parameters}
    options = {}
    for each in written.values():
        if str(each.annotation).startswith("Unpack["):
            options = function.modules_collection[each.annotation.slice.canonical_path].all_members
    parameters = [
        written.get(name)
        or griffe.Parameter(
            name,
            annotation=options[name].annotation,
            kind=griffe.ParameterKind.keyword_only,
            default=repr(each.default),
        )
        for name, each in inspect.signature(imported).parameters.items()
    ]
    function.parameters = griffe.Parameters(*parameters)
    for each in parameters:
        each.function = function
    if function.docstring:
        function.docstring.value = imported.__doc__


def _fenced(example):
    return f"```python\n{textwrap.dedent(example[1]).strip()}\n```"
