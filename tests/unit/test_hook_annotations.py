import pytest

from kbackup._volumes.hook_annotations import AFTER_RESTORE, PRE, hook_in


def hook(prefix=PRE, **given):
    return hook_in({prefix + key.replace("_", "-"): value for key, value in given.items()}, prefix)


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ('["fsfreeze", "-f", "/a b"]', ("fsfreeze", "-f", "/a b")),
        (' ["sync"]\n', ("sync",)),
        ("/bin/sync", ("/bin/sync",)),
        ("sync; reboot", ("sync; reboot",)),
        ("['single', 'quotes']", ("['single', 'quotes']",)),
    ],
)
def test_a_command_is_an_array_or_one_program(text, command):
    assert hook(command=text).command == command


def test_the_defaults_are_veleros():
    assert hook(container="app") is None
    assert (hook(command="x").must_succeed, hook(command="x").seconds) == (True, 30)
    assert not hook(AFTER_RESTORE, command="x").must_succeed
    assert hook(AFTER_RESTORE, command="x", exec_timeout="1m30s").seconds == 90


@pytest.mark.parametrize("given", [{"on_error": "Ignore"}, {"timeout": "soon"}])
def test_a_value_that_cannot_be_followed_is_named(given):
    assert next(iter(given.values())) in hook(command="x", **given).problem
