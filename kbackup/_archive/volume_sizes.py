"""How much data a backup has of each claim and dump, in a form that needs no key."""

import hashlib
import hmac
import os
from collections.abc import Iterable, Mapping
from functools import cache

from kbackup._archive.envelope import digest
from kbackup._archive.records import Contents, Details, Record
from kbackup._kube.identity import NAMESPACE, Key
from kbackup._model.dumps import Dump
from kbackup._model.volumes import Volume

PASSWORD_VARIABLE = "KBACKUP_VOLUME_PASSWORD"
DATA = "data:"
"""The prefix of each place that is counted in bytes. No namespace has a colon in its name."""
ALL_DATA = f"{DATA}*"


def is_data(place: str) -> bool:
    return place.startswith(DATA)


def claim_name(volume: Volume) -> str:
    return f"{volume.namespace}/{volume.claim}"


def dump_name(dump: Dump) -> str:
    return f"{dump.namespace}/dump/{dump.name}"


def sizes_of(details: Details) -> dict[str, int]:
    """Return the bytes of each claim and dump, by name."""
    sizes = {claim_name(each): size_of(each) for each in details.volumes or ()}
    return sizes | {dump_name(each): each.size for each in details.dumps or ()}


def size_of(volume: Volume) -> int:
    # A driver may not report a snapshot's size, yet a missing snapshot must still be noticed.
    return volume.size if volume.method == "files" else max(volume.size, 1)


def marks_of(volumes: Iterable[Volume], uids: Mapping[Key, str]) -> dict[str, str]:
    """Map each claim's name to the digest that replaces it in an encrypted backup's record.

    A plain digest of the name could be matched against guesses. One that the password keys
    outlasts the claim, its repository and its cluster. Snapshots have no password, only the UID.
    """
    password = os.fsencode(os.environ.get(PASSWORD_VARIABLE, ""))

    @cache
    def key_for(namespace: str) -> bytes:
        return hashlib.scrypt(password, salt=f"claims/{namespace}".encode(), n=1 << 14, r=8, p=4)

    def mark(volume: Volume) -> str:
        if volume.method == "files" and password:
            return hmac.digest(key_for(volume.namespace), volume.claim.encode(), "sha256").hex()
        return digest(uids.get(volume.key, volume.snapshot).encode())

    return {claim_name(each): mark(each)[:12] for each in volumes}


def dump_marks_of(dumps: Iterable[Dump], uids: Mapping[Key, str]) -> dict[str, str]:
    """Do the same for dumps. The Namespace's UID keys the digest, or else its position is used."""
    marks = {}
    for position, dump in enumerate(dumps):
        uid = uids.get(Key.of(NAMESPACE, dump.namespace))
        text = f"dump/{uid}/{dump.name}" if uid else f"dump/{position}"
        marks[dump_name(dump)] = digest(text.encode())[:12]
    return marks


def data_counts(contents: Contents, record: Record | None = None) -> dict[str, int] | None:
    """Return the bytes of each claim, each dump and all, or None if only the index has them."""
    if contents.details:
        sizes = sizes_of(contents.details)
    elif contents.volume_sizes is None and record and record.volumes:
        return None
    else:
        sizes = contents.volume_sizes or {}
    counts = {DATA + claim: size for claim, size in sizes.items()}
    return counts and counts | {ALL_DATA: sum(sizes.values())}
