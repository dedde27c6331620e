"""Reading a bbolt file, the B+tree in which etcd keeps its data.

It is read in small pieces and never mapped, so memory does not follow its size. No page is read
twice, so no file can make a walk loop.
"""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from kbackup._importing.etcd.database.protobuf import MalformedError

# etcd takes 1.5 MiB by default, and advises against more than 10.
MAX_VALUE_BYTES = 16 << 20

_MAGIC = struct.pack("<I", 0xED0CDAED)
_FORMAT = 2
_PAGE = struct.Struct("<QHHI")  # Its number, flags, elements and further pages.
_META = struct.Struct("<4sIIIQQQQQQ")
_BRANCH = struct.Struct("<IIQ")  # The key's distance and size, and the child page.
_LEAF = struct.Struct("<IIII")  # Flags, the key's distance and size, and the value's size.
_BUCKET = struct.Struct("<QQ")  # The root page, or 0 if the page follows in place.
_IS_BRANCH, _IS_LEAF, _IS_BUCKET = 1, 2, 1
_PAGE_SIZES = [1 << bits for bits in range(10, 17)]
_MAX_KEY_BYTES = 32768
_MAX_DEPTH = 16

HEAD_BYTES = _PAGE_SIZES[-1] + _PAGE.size + _META.size


class BoltItem(NamedTuple):
    """A key, and where in the file its value lies."""

    key: bytes
    offset: int
    size: int
    is_bucket: bool


class _Meta(NamedTuple):
    transaction: int
    page_size: int
    root: int
    pages: int


def is_bolt(head: bytes) -> bool:
    """Return whether a file that begins with these bytes has either of the two meta pages."""
    return any(head.startswith(_MAGIC, at + _PAGE.size) for at in (0, *_PAGE_SIZES))


class BoltFile:
    """The buckets of a file as of its last transaction. Each can be walked once."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        head = os.pread(descriptor, HEAD_BYTES, 0)
        metas = [meta for at in (0, *_PAGE_SIZES) if (meta := _meta(head, at))]
        if not metas:
            raise MalformedError("neither of its two meta pages is valid")
        self.lost_a_meta_page = len(metas) == 1
        """True if one meta page is damaged.

        If it was the newer one, the last transaction is lost.
        """
        _, self.page_size, root, pages = max(metas)
        self.size = pages * self.page_size
        if (actual := os.fstat(descriptor).st_size) < self.size:
            raise MalformedError(f"it is cut short, with {actual:,} of {self.size:,} bytes")
        self._visited = bytearray(pages)
        self._buckets = {
            item.key: item
            for item in self._page(root, 0)
            if item.is_bucket and item.key in (b"key", b"meta", b"members")
        }

    def __contains__(self, bucket: bytes) -> bool:
        return bucket in self._buckets

    def items(self, bucket: bytes) -> Iterator[BoltItem]:
        """Yield a bucket's items, in the order of their keys."""
        if (entry := self._buckets.get(bucket)) is None:
            return
        root, _ = _BUCKET.unpack(self._read(entry.offset, _BUCKET.size))
        inline = entry.offset + _BUCKET.size, entry.offset + entry.size
        previous = b""
        for item in self._page(root, 0) if root else self._node(*inline, 0):
            if item.key <= previous:
                raise MalformedError("its keys are out of order")
            previous = item.key
            yield item

    def value(self, item: BoltItem) -> bytes:
        if item.size > MAX_VALUE_BYTES:
            raise MalformedError(f"a value is over the limit of {MAX_VALUE_BYTES >> 20} MiB")
        return self._read(item.offset, item.size)

    def _read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._descriptor, size, offset)
        if len(data) < size:
            raise MalformedError("it is cut short")
        return data

    def _page(self, number: int, depth: int) -> Iterator[BoltItem]:
        if not 2 <= number < len(self._visited) or depth > _MAX_DEPTH:
            raise MalformedError(f"its tree leads to page {number}, which cannot be part of it")
        start = number * self.page_size
        own_number, _, _, further = _PAGE.unpack(self._read(start, _PAGE.size))
        after = number + 1 + further
        if own_number != number or after > len(self._visited):
            raise MalformedError(f"page {number} has an invalid header")
        if self._visited.find(1, number, after) >= 0:
            raise MalformedError(f"page {number} is used twice")
        self._visited[number:after] = b"\1" * (after - number)
        return self._node(start, after * self.page_size, depth)

    def _node(self, start: int, end: int, depth: int) -> Iterator[BoltItem]:
        _, flags, count, _ = _PAGE.unpack(self._read(start, _PAGE.size))
        first = start + _PAGE.size
        free = first + count * _LEAF.size
        invalid = MalformedError(f"page {start // self.page_size} has invalid contents")
        if flags not in (_IS_BRANCH, _IS_LEAF) or free > end or (flags == _IS_BRANCH and not count):
            raise invalid
        elements = self._read(first, free - first)
        if flags == _IS_BRANCH:
            for _, _, child in _BRANCH.iter_unpack(elements):
                yield from self._page(child, depth + 1)
            return
        for index, (kind, distance, key_size, size) in enumerate(_LEAF.iter_unpack(elements)):
            # bbolt packs them without holes, which makes any wrong size show.
            at = first + index * _LEAF.size + distance
            if at != free or key_size > _MAX_KEY_BYTES or at + key_size + size > end:
                raise invalid
            free = at + key_size + size
            yield BoltItem(self._read(at, key_size), at + key_size, size, bool(kind & _IS_BUCKET))


def _meta(head: bytes, page: int) -> _Meta | None:
    data = head[page + _PAGE.size :][: _META.size]
    if len(data) < _META.size:
        return None
    magic, format, page_size, _, root, _, _, pages, transaction, checksum = _META.unpack(data)
    if magic != _MAGIC or checksum != _fnv1a(data[:-8]):
        return None
    if format != _FORMAT:
        raise MalformedError(f"it has bbolt's format {format}, and kbackup reads {_FORMAT}")
    is_in_place = page_size in _PAGE_SIZES and page in (0, page_size)
    return _Meta(transaction, page_size, root, pages) if is_in_place else None


def _fnv1a(data: bytes) -> int:
    value = 0xCBF29CE484222325
    for byte in data:
        value = (value ^ byte) * 0x100000001B3 & (1 << 64) - 1
    return value
