import threading

import pytest

from kbackup._base import retry
from kbackup._base.retry import Budget, with_retries
from kbackup._base.threads import Cancelled, in_background, stop_with

BUDGETS = {KeyError: Budget(3, first_wait=1, longest_wait=100), OSError: Budget(3, 1, 100)}


def budget_for(error):
    return BUDGETS.get(type(error))


def raising(*errors):
    left = list(errors)

    def call():
        if left:
            raise left.pop(0)
        return "done"

    return call


@pytest.fixture
def pauses(monkeypatch):
    pauses = []
    monkeypatch.setattr(retry, "pause", pauses.append)
    return pauses


def test_each_kind_of_failure_has_its_own_tries_and_backoff(pauses):
    assert with_retries(raising(KeyError, OSError, KeyError, OSError), budget_for) == "done"
    assert pauses == pytest.approx([1, 1, 2, 2], rel=0.21)


@pytest.mark.parametrize(
    ("before", "last"),
    [(0, ValueError()), (1, ValueError()), (2, KeyError()), (1, KeyboardInterrupt())],
)
def test_a_failure_without_a_budget_left_is_raised_as_it_is(pauses, before, last):
    with pytest.raises(type(last)) as caught:
        with_retries(raising(*[KeyError] * before, last), budget_for)
    assert (caught.value, len(pauses)) == (last, before)


def test_before_wait_hears_of_what_is_retried_and_sets_the_wait(pauses):
    errors, heard = [KeyError(n) for n in range(3)], []
    with pytest.raises(KeyError):
        with_retries(raising(*errors), budget_for, lambda error, _: heard.append(error) or 7)
    assert (heard, pauses) == (errors[:2], [7, 7])


def test_the_wait_has_a_ceiling():
    assert Budget(float("inf"), longest_wait=5).wait_after(10_000) == pytest.approx(5, rel=0.21)


def test_a_stop_ends_the_wait():
    def work():
        stop_with(stop)
        with_retries(raising(KeyError), lambda _: stop.set() or Budget(2, 1000, 1000))

    stop = threading.Event()
    with pytest.raises(Cancelled):
        in_background(work)()
