"""Turning a file's bytes into text, and small pieces of English for messages."""

import json
from collections.abc import Iterable
from typing import Any

from kbackup._base.errors import Error, UsageError


def decode_text(data: bytes, where: object, failure: type[Error] = UsageError) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte order mark, or raise `failure`.

    `json.loads` takes bytes in just these encodings, and tells them apart by fixed rules, as YAML
    does. A statistical detector such as charset-normalizer misreads some valid UTF-8 as UTF-16.
    """
    try:
        return str(json.loads(data, cls=_Unparsed))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
    except UnicodeEncodeError as error:
        line = error.object.count("\n", 0, error.start) + 1
    raise failure(f"{where}, line {line}: the text is neither UTF-8, UTF-16 nor UTF-32.")


class _Unparsed(json.JSONDecoder):
    """Makes `json.loads` return the text that it has decoded."""

    def decode(self, s: str, *_: Any) -> str:
        s.encode()  # Raises for half a surrogate pair, which json lets through.
        return s


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some_of(items: Iterable[object], most: int = 5) -> str:
    """Return the first few items, and how many more there are."""
    texts = [str(item) for item in items]
    shown = ", ".join(texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def with_bytes_escaped(text: str) -> str:
    r"""Write each byte of a file's name that is not UTF-8 as `\xff`."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
