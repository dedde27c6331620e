"""An option is declared as a model's field, a keyword argument and a flag. These must agree."""

import inspect

import pytest

import kbackup
from kbackup._api.prune import RetentionArguments
from kbackup._cli.commands import restore
from kbackup._cli.options import FilterFlags, MappingFlags, ReadingFlags, RetentionFlags
from kbackup._cli.volume_options import OverwritingFlags
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.restore_options import RestoreArguments, RestoreOptions
from kbackup._model.retention_policy import Policy


@pytest.mark.parametrize(
    ("model", "keywords", "flags"),
    [(Filters, FilterArguments, FilterFlags), (Policy, RetentionArguments, RetentionFlags)],
)
def test_filters_and_retention(model, keywords, flags):
    assert set(model.model_fields) == set(keywords.__annotations__) == set(flags().arguments())


def test_restore_options():
    fields = set(RestoreOptions.model_fields)
    assert fields == set(RestoreArguments.__annotations__) - set(FilterArguments.__annotations__)
    own_flags = fields & set(inspect.signature(restore.run).parameters)
    own_flags |= fields & {*ReadingFlags().checking, "bypass_webhooks"}
    assert fields == set(MappingFlags().arguments() | OverwritingFlags().arguments()) | own_flags


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        (Filters, FilterFlags),
        (Policy, RetentionFlags),
        (RestoreOptions, MappingFlags),
        (RestoreOptions, OverwritingFlags),
    ],
)
def test_flags_default_to_what_the_library_does(model, flags):
    given = {name: value for name, value in flags().arguments().items() if value is not None}
    assert model(**given) == model()


@pytest.mark.parametrize(
    ("flags", "traceback"), [([], False), (["-v"], True), (["-qv"], True), (["--verbose"], True)]
)
def test_an_unexpected_exception_has_a_traceback_only_with_v(cli, monkeypatch, flags, traceback):
    monkeypatch.setattr(kbackup, "backups", lambda *_, **__: 1 / 0)
    ran = cli("list", *flags)
    assert (ran.status, "Unexpected ZeroDivisionError" in ran.err) == (1, True)
    assert ("Traceback" in ran.err, "Run again with -v" in ran.err) == (traceback, not traceback)
