import sys
import threading

import pytest

import kbackup
from kbackup._display import bars
from kbackup._model.progress import Meter
from tests.support.offline import written


@pytest.fixture
def slow_work(monkeypatch, store):
    """Work that is being reported lasts until a line about it was printed."""
    written(store, "one")
    printed, leave = threading.Event(), Meter.__exit__

    def print_and_tell(*arguments, **options):
        assert options["file"] is sys.stderr
        print(*arguments, **options)
        printed.set()

    def leave_later(meter, *arguments):
        if meter._callback:
            assert printed.wait(30)
        leave(meter, *arguments)

    monkeypatch.setattr(bars, "_SECONDS_BETWEEN_LINES", 0.01)
    monkeypatch.setattr(bars, "print", print_and_tell, raising=False)
    monkeypatch.setattr(Meter, "__exit__", leave_later)


def test_long_work_prints_lines_when_redirected(cli, slow_work):
    ran = cli("verify", "one", "-o", "json")
    assert ran.err.startswith("Verifying ")
    assert "\x1b" not in ran.err
    assert ran.json
    assert cli("verify", "one", "-q").err == ""


@pytest.mark.parametrize("progress", [None, False, True])
def test_the_library_prints_lines_only_when_asked(store, capsys, slow_work, progress):
    kbackup.verify(store, "one", progress=progress)
    assert ("Verifying" in capsys.readouterr().err) == bool(progress)
