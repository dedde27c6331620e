"""A pytest fixture that rolls a cluster back after a test. pytest finds it by its entry point."""

import contextlib
from collections.abc import Callable, Iterator

import pytest

import kbackup


@pytest.fixture
def kbackup_checkpoint() -> Iterator[Callable[..., "kbackup.Checkpoint"]]:
    """A function that takes the arguments of `kbackup.checkpoint`. The test's end rolls it back."""
    with contextlib.ExitStack() as stack:
        yield lambda **arguments: stack.enter_context(kbackup.checkpoint(always=True, **arguments))
