"""Finding a revision with few round trips. No I/O."""

from collections.abc import Callable, Iterator

from kbackup._base.threads import map_each

AT_ONCE = 16
"""How many revisions a search tries at once, where the past may be compacted while it waits."""


def first_where(holds: Callable[[int], bool], low: int, high: int, at_once: int = 1) -> int:
    """Return the first revision in [low, high] from which `holds` is true, or high + 1."""
    end = max(low, high + 1)
    while low < end:
        tries = sorted({low + (end - low) * n // (at_once + 1) for n in range(1, at_once + 1)})
        answers = map_each(holds, tries, at_once) if at_once > 1 else map(holds, tries)
        end = next((at for at, is_true in zip(tries, answers, strict=True) if is_true), end)
        low = max((at + 1 for at in tries if at < end), default=low)
    return end


def backwards(present: int) -> Iterator[int]:
    """Yield revisions before the present at doubling distances, ending with revision 1."""
    distance = 1
    while present - distance > 1:
        yield present - distance
        distance *= 2
    yield 1


def spread(low: int, high: int) -> Iterator[int]:
    """Yield every revision in [low, high] once, in an order that covers the range evenly."""
    if low > high:
        return
    yield high
    step = 1 << (high - low).bit_length()
    while step > 1:
        yield from range(high - step // 2, low - 1, -step)
        step //= 2
