"""Checking a URL that may hold a secret, and so is never quoted."""

import contextlib
from urllib.parse import urlsplit

from kbackup._base.errors import UsageError


def check_http_url(what: str, url: str | None) -> None:
    if url is None:
        return
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        is_plain = url.isascii() and url.isprintable() and " " not in url
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return
    raise UsageError(f"{what} takes a URL that begins with http:// or https://.")
