import pytest


def slow(value):
    """A parameter that only `make test-slow` tries."""
    return pytest.param(value, marks=pytest.mark.slow)
