"""The one retry policy: exponential backoff, with a budget for each kind of failure."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from kbackup._base.threads import pause

if TYPE_CHECKING:
    from tenacity import RetryCallState

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Budget:
    """How many tries one kind of failure may cost, and the seconds to wait between them."""

    tries: float
    first_wait: float = 0.1
    longest_wait: float = 5

    def wait_after(self, failures: int) -> float:
        seconds = min(self.first_wait * 2.0 ** min(failures - 1, 30), self.longest_wait)
        return seconds * random.uniform(0.8, 1.2)

    def only_for(self, failure: type[Exception]) -> Callable[[Exception], "Budget | None"]:
        """Return a `budget_for` that retries one class of exception."""
        return lambda error: self if isinstance(error, failure) else None


def with_retries(
    call: Callable[[], T],
    budget_for: Callable[[Exception], Budget | None],
    before_wait: Callable[[Exception, float], float] = lambda _, seconds: seconds,
) -> T:
    """Call until it succeeds, or raise the failure that has no budget or has spent it.

    `before_wait` hears of each failure that is retried, and returns the seconds to wait.
    """
    try:
        return call()
    except Exception as error:
        if budget_for(error) is None:
            raise
        unhandled = [error]
    # Nearly every call succeeds at once, and so pays neither for the import nor for the set-up.
    import tenacity

    spent: Counter[Budget] = Counter()

    def attempt() -> T:
        if unhandled:
            raise unhandled.pop()
        return call()

    def wait(state: "RetryCallState") -> float:
        """Count the failure. tenacity asks this before it asks `stop`."""
        error = state.outcome and state.outcome.exception()
        assert isinstance(error, Exception)
        budget = budget_for(error) or Budget(1)
        spent[budget] += 1
        return 0 if stop(state) else before_wait(error, budget.wait_after(spent[budget]))

    def stop(_: "RetryCallState") -> bool:
        return any(failures >= budget.tries for budget, failures in spent.items())

    return tenacity.Retrying(sleep=pause, stop=stop, wait=wait, reraise=True)(attempt)
