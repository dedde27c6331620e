"""Kubernetes' quantities, such as `250m` and `1.5Gi`."""

import re
from decimal import MAX_PREC, Context, Decimal

_DECIMAL = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
# The lengths are bounded so that no input overflows a Decimal.
_QUANTITY = re.compile(
    r"(?P<number>[+-]?(?:[0-9]{1,99}(?:\.[0-9]{0,99})?|\.[0-9]{1,99}))"
    r"(?:[eE](?P<exponent>[+-]?[0-9]{1,3})|(?P<suffix>[KMGTPE]i|[numkMGTPE]))?"
)
_EXACT = Context(prec=MAX_PREC)


def parse_quantity(value: object) -> Decimal | None:
    """Return the exact amount of a quantity, given as text or a number. None if it is neither."""
    found = _QUANTITY.fullmatch(str(value).strip())
    if found is None:
        return None
    number, suffix = Decimal(found["number"]), found["suffix"]
    if suffix in _BINARY:
        return _EXACT.multiply(number, 2 ** _BINARY[suffix])
    return _EXACT.scaleb(number, _DECIMAL[suffix] if suffix else int(found["exponent"] or 0))
