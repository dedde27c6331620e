"""Finding a revision with few requests. No I/O."""

from bisect import bisect_left
from collections.abc import Callable, Iterator


def first_where(holds: Callable[[int], bool], low: int, high: int) -> int:
    """Return the first revision in [low, high] from which `holds` is true, or high + 1."""
    return low + bisect_left(range(low, high + 1), True, key=holds)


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
