"""URLs of the form scheme://bucket/prefix?option=value."""

from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from kbackup._base.errors import StoreError, UsageError, suggestion
from kbackup.stores._protocol import check_key


class BucketUrl(NamedTuple):
    """The parts of a bucket's URL."""

    bucket: str
    prefix: str
    """The key prefix, which is empty or ends in a slash."""
    options: dict[str, str]

    @classmethod
    def parse(cls, url: str, known_options: Collection[str]) -> "BucketUrl":
        """Split and check a URL. Errors never quote it, in case it does hold a secret."""
        try:
            parts = urlsplit(url, allow_fragments=False)
            options = dict(parse_qsl(parts.query, keep_blank_values=True))
            prefix = unquote(parts.path).strip("/")
            prefix = prefix and check_key(prefix) + "/"
        except (ValueError, StoreError):
            raise UsageError("The store URL is malformed. Write scheme://bucket/prefix.") from None
        if "@" in parts.netloc or "@" in options.get("endpoint", ""):
            raise UsageError("A store URL must not hold credentials. Set them in the environment.")
        if not parts.netloc or ":" in parts.netloc:
            raise UsageError(
                f"The store URL names no bucket. Write {parts.scheme}://bucket/prefix, "
                "and ?endpoint=https://host:port for a server of your own."
            )
        for name in options.keys() - set(known_options):
            raise UsageError(
                f"Unknown option {name!r} in the store URL.{suggestion(name, known_options)} "
                f"Known: {', '.join(known_options)}."
            )
        return cls(parts.netloc, prefix, options)
