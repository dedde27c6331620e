from decimal import Decimal

import pytest

from kbackup._kube.quantities import parse_quantity


@pytest.mark.parametrize(
    ("value", "amount"),
    [
        ("250m", "0.25"),
        (0.25, "0.25"),
        (".5", "0.5"),
        (3, "3"),
        (1e-07, "0.0000001"),
        ("-2k", "-2000"),
        ("1.5Gi", "1610612736"),
        ("7Ei", str(7 * 2**60)),
        ("1E", "1000000000000000000"),
        ("1E3", "1000"),
        ("129e6", "129000000"),
        ("5n", "0.000000005"),
    ],
)
def test_amounts(value, amount):
    assert parse_quantity(value) == Decimal(amount)


@pytest.mark.parametrize(
    "value", [None, True, "", "Gi", "1K", "1mi", "1 Gi", "25%", "1_0", "NaN", "1e9999999", [1], {}]
)
def test_what_is_no_quantity(value):
    assert parse_quantity(value) is None
