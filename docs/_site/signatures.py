"""A Griffe extension that shows each call as `help()` does, and each class's fields as a list.

Griffe reads the source, which keeps the names of types such as `Moment`. But `@public` adds the
shared options to a call's signature and docstring only when the call is imported.
"""

import inspect
import re
import textwrap

import griffe

_EXAMPLE = re.compile(r"(?m)^Example:\n((?:(?: {4}.*)?\n)*(?: {4}.*))")


class PublicInterface(griffe.Extension):
    def on_package(self, *, pkg, **_):
        defined = list(_defined_in(pkg))
        for each in defined:
            if each.is_function and any(str(d.value) == "public" for d in each.decorators):
                _complete(each, griffe.dynamic_import(each.path))
            if each.docstring:
                each.docstring.value = _EXAMPLE.sub(_fenced, each.docstring.value)
        _list_fields([each for each in defined if each.is_class])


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


def _list_fields(classes):
    """Move each class's fields into one list in its docstring, instead of a section for each."""
    fields = [(cls, list(filter(_is_field, cls.all_members.values()))) for cls in classes]
    for cls, members in fields:
        if members:
            cls.docstring = cls.docstring or griffe.Docstring("", parent=cls)
            cls.docstring.parser = "google"
            cls.docstring.parsed.append(griffe.DocstringSectionAttributes([*map(_row, members)]))
    for cls, members in fields:
        for each in members:
            cls.members.pop(each.name, None)


def _is_field(member):
    if member.is_alias and not member.inherited:  # An import.
        return False
    is_public = not member.name.startswith(("_", "model_"))
    return is_public and member.is_attribute


def _row(field):
    text = field.docstring.value if field.docstring else ""
    annotation = field.annotation
    if "_WithPaths" in str(annotation):  # A private alias, which only changes how JSON is written.
        annotation = str(annotation).replace("_WithPaths", "str")
    return griffe.DocstringAttribute(field.name, annotation=annotation, description=text)
