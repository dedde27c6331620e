"""Giving restic's files the Object Lock that the store gives its own."""

from urllib.parse import parse_qs, urlsplit

from kbackup.stores import Store


def lock_repository(store: Store, repository: str) -> str:
    """Return why a repository's files lack the store's lock, or "" if they need none."""
    if "lock_for" in parse_qs(urlsplit(store.url).query):
        return "lock_for does not reach its files"
    return ""
