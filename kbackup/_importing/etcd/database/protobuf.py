"""Reading protobuf messages by field number.

The protobuf library's UnknownFieldSet could do that too, but would save too little to depend on.
"""

from collections.abc import Iterator


class MalformedError(Exception):
    """The bytes do not have the expected layout. The text never quotes them."""


Value = int | bytes

_FIXED_BYTES = {1: 8, 5: 4}


def fields(message: bytes) -> Iterator[tuple[int, Value]]:
    """Yield each field's number and value, in the order written."""
    at, end = 0, len(message)
    while at < end:
        tag, at = _varint(message, at)
        number, wire_type = tag >> 3, tag & 7
        if number == 0 or wire_type not in (0, 1, 2, 5):
            raise MalformedError("a protobuf field has an invalid tag")
        if wire_type == 0:
            value, at = _varint(message, at)
            yield number, value
            continue
        size, at = _varint(message, at) if wire_type == 2 else (_FIXED_BYTES[wire_type], at)
        if at + size > end:
            raise MalformedError("a protobuf field runs past its message")
        part, at = message[at : at + size], at + size
        yield number, part if wire_type == 2 else int.from_bytes(part, "little")


def _varint(message: bytes, at: int) -> tuple[int, int]:
    if at < len(message) and message[at] < 0x80:
        return message[at], at + 1
    value = 0
    for place, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise MalformedError("a protobuf number does not end")


class Message:
    """A message whose fields are looked up by number. An absent field is empty or zero."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        # Only low field numbers are looked up, and keeping the rest would let memory grow with the
        # input.
        self._last = {number: value for number, value in fields(data) if number < 32}

    def __contains__(self, number: int) -> bool:
        return number in self._last

    def number(self, number: int) -> int:
        """Read an int64."""
        value = self._last.get(number, 0)
        if not isinstance(value, int) or value >> 64:
            raise MalformedError("a protobuf field is not a number")
        return value - (value >> 63 << 64)

    def data(self, number: int) -> bytes:
        return _as_bytes(self._last.get(number, b""))

    def text(self, number: int) -> str:
        return self.data(number).decode(errors="replace")

    def child(self, *path: int) -> "Message":
        child = Message(self.data(path[0]))
        return child.child(*path[1:]) if path[1:] else child

    def repeated(self, number: int) -> Iterator[bytes]:
        return (_as_bytes(value) for each, value in fields(self._data) if each == number)


def _as_bytes(value: Value) -> bytes:
    if isinstance(value, int):
        raise MalformedError("a protobuf field is a number where bytes belong")
    return value
