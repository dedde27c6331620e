"""Every public call shows and explains each of its options."""

import ast
import inspect
import re
import sys
import textwrap
import threading

import pytest

import kbackup
from kbackup._calls import glossary
from kbackup._calls.signatures import full_signature
from kbackup._model.filters import Filters
from kbackup._model.restore_options import RestoreOptions

# Plugins implement a Store, and a Key is a plain tuple. A Picker passes its options on.
NOT_CALLS = ("Store", "Key", "Picker")


def public_callables():
    found = {}
    for name in set(kbackup.__all__) - set(NOT_CALLS):
        value = getattr(kbackup, name)
        if inspect.isfunction(value):
            found[name] = value
        elif inspect.isclass(value):
            for member, method in inspect.getmembers(value, inspect.isroutine):
                is_own = (getattr(method, "__module__", "") or "").startswith("kbackup.")
                if is_own and not member.startswith(("_", "model_")):
                    found[f"{name}.{member}"] = method
    return dict(sorted(found.items())) | {"Cluster": kbackup.Cluster}


CALLS = public_callables()
every_call = pytest.mark.parametrize("name", CALLS)


@every_call
def test_every_option_is_shown_and_explained_with_an_example(name):
    text, parameters = inspect.getdoc(CALLS[name]), inspect.signature(CALLS[name]).parameters
    assert [p for p in parameters.values() if p.kind == p.VAR_KEYWORD] == []
    explained = re.findall(r"(?m)^    (\w+): \S", text.partition("\nArgs:\n")[2])
    assert explained == [each for each in parameters if each != "self"]
    example = textwrap.dedent(re.search(r"Example:\n((?:    .*\n?)+)", text)[1])
    own = [
        node
        for node in ast.walk(ast.parse(example))
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(name.split(".")[-1])
    ]
    assert own
    assert {keyword.arg for call in own for keyword in call.keywords} <= set(parameters)
    assert "kbackup._" not in str(inspect.signature(CALLS[name]))


@every_call
def test_a_call_that_can_take_long_can_be_cancelled(name):
    parameters = inspect.signature(CALLS[name]).parameters
    is_long = {"progress", "store"} & set(parameters) and name != "schedule"
    assert "cancel" in parameters or not is_long
    if "cancel" in parameters:
        assert parameters["cancel"].annotation == threading.Event | None
        assert parameters["cancel"].kind == inspect.Parameter.KEYWORD_ONLY


@every_call
def test_the_types_that_signatures_name_are_exported(name):
    function = inspect.unwrap(CALLS[name].__init__ if name == "Cluster" else CALLS[name])
    node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    arguments = [*node.args.args, *node.args.kwonlyargs, *filter(None, [node.args.vararg])]
    written = filter(None, [node.returns, *(each.annotation for each in arguments)])
    named = {word for each in written for word in re.findall(r"\b[A-Z]\w+", ast.unparse(each))}
    standard = [sys.modules[each] for each in ("typing", "collections.abc", "os", "threading")]
    own = {word for word in named - {"None"} if not any(hasattr(m, word) for m in standard)}
    assert own <= set(kbackup.__all__)


def test_the_defaults_that_are_shown_are_the_real_ones():
    fields = Filters.model_fields | RestoreOptions.model_fields
    shown = full_signature(inspect.unwrap(kbackup.plan)).parameters
    assert set(fields) <= set(shown)
    for name, field in fields.items():
        assert shown[name].default in (None, field.default), name


def test_the_glossary_explains_only_what_some_call_takes():
    taken = {name for call in CALLS.values() for name in inspect.signature(call).parameters}
    explained = glossary.SHARED + glossary.STORING + glossary.DRILLING
    assert set(re.findall(r"(?m)^    (\w+): ", explained)) <= taken
