"""The tests that every store must pass."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from kbackup._base.errors import StoreError
from kbackup.stores import KeyExistsError, KeyMissingError, Store


def _read(store: Store, key: str) -> bytes:
    with closing(store.open(key)) as stream:
        return b"".join(iter(lambda: stream.read(1 << 20), b""))


def _keys(store: Store, prefix: str = "") -> list[str]:
    return sorted(each.key for each in store.list(prefix))


class StoreConformance:
    """The tests that every store must pass. Subclass this, and give it a `store` fixture.

    class TestMyStore(StoreConformance):
        @pytest.fixture
        def store(self):
            return MyStore(...)  # new and empty for each test
    """

    def test_is_a_store_with_a_url(self, store: Store) -> None:
        assert isinstance(store, Store)
        assert store.url

    @pytest.mark.parametrize("size", [0, 1, 6_000_000])
    def test_returns_what_was_put(self, store: Store, size: int) -> None:
        data = random.Random(size).randbytes(size)
        store.put("a/b/c.bin", data)
        assert _read(store, "a/b/c.bin") == data

    def test_reads_no_more_than_asked(self, store: Store) -> None:
        store.put("key", b"0123456789")
        with closing(store.open("key")) as stream:
            assert stream.read(4) in (b"0", b"01", b"012", b"0123")

    def test_missing_key(self, store: Store) -> None:
        with pytest.raises(KeyMissingError):
            store.open("not/there")

    def test_never_overwrites(self, store: Store) -> None:
        store.put("key", b"first")
        with pytest.raises(KeyExistsError):
            store.put("key", b"second")
        assert _read(store, "key") == b"first"

    def test_one_of_many_writers_wins(self, store: Store) -> None:
        def wins(number: int) -> bool:
            try:
                store.put("contested", bytes([number]) * 1000)
            except KeyExistsError:
                return False
            return True

        with ThreadPoolExecutor(8) as pool:
            outcomes = list(pool.map(wins, range(8)))
        assert outcomes.count(True) == 1
        assert _read(store, "contested") == bytes([outcomes.index(True)]) * 1000
        assert _keys(store) == ["contested"]

    def test_lists_below_a_prefix(self, store: Store) -> None:
        assert _keys(store) == []
        for key in ("a/1", "a/deep/2", "ab/3", "top"):
            store.put(key, b"x")
        assert _keys(store) == ["a/1", "a/deep/2", "ab/3", "top"]
        assert _keys(store, "a/") == ["a/1", "a/deep/2"]
        assert _keys(store, "none/") == []

    def test_lists_sizes_and_times(self, store: Store) -> None:
        store.put("key", b"12345")
        (listed,) = store.list("")
        assert listed.size == 5
        assert abs(listed.modified - datetime.now(UTC)) < timedelta(minutes=15)

    def test_lists_more_than_one_page(self, store: Store) -> None:
        keys = [f"many/{number:04}" for number in range(1005)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda key: store.put(key, b"x"), keys))
        assert _keys(store, "many/") == keys

    def test_deletes_one_key_and_may_repeat(self, store: Store) -> None:
        store.put("a/1", b"x")
        store.put("a/2", b"x")
        store.delete("a/1")
        store.delete("a/1")
        assert _keys(store) == ["a/2"]
        store.put("a/1", b"again")
        assert _read(store, "a/1") == b"again"

    @pytest.mark.parametrize("key", ["../out", "a/../../out", "/out", "a//b", ""])
    def test_refuses_keys_that_leave_it(self, store: Store, key: str) -> None:
        with pytest.raises(StoreError):
            store.put(key, b"x")
        with pytest.raises(StoreError):
            store.open(key)
        with pytest.raises(StoreError):
            store.delete(key)
        assert _keys(store) == []
