"""Telling apart the clusters that write under one name.

Nothing in a backup tells a rebuilt cluster from one that got the name by mistake. So each stands
alone, until the user retires the old one.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from pydantic import AwareDatetime

from kbackup._archive import layout
from kbackup._archive.blobs import MAX_RECORD_BYTES, create_key, read_key
from kbackup._archive.envelope import NewerFormatError, Sealed, digest, seal, unseal
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.keys.signers import Signer
from kbackup._archive.signatures import judge_signature
from kbackup._base.errors import DamagedError
from kbackup._model.results import Source, is_same_cluster
from kbackup.stores import KeyArchivedError, KeyMissingError, Store

_RETIRED = "retired/"
_RETIREMENT_KEY = re.compile(rf"{_RETIRED}{layout.ATTEMPT}\.json")
# A digest of the address and CA. The UID of kube-system has dashes.
_TENANTS_ID = re.compile("[0-9a-f]{32}")


class Retirement(Sealed):
    """A user's statement that another cluster has replaced the one that had a name."""

    cluster_name: str
    id: str
    successor: str
    until: AwareDatetime
    """The date of the retired cluster's last backup. A later backup makes it separate again."""


def cluster_id(source: Source) -> str:
    """Return the source's id, unless it is a tenant's.

    The clusters behind one gateway share a tenant's id.
    """
    if source.root_ca and source.id == source.fingerprint:
        return digest(f"{source.id}/{source.root_ca}".encode())[:32]
    return source.id


def put_retirement(
    store: Store, retirement: Retirement, signer: Signer | None, key: str = ""
) -> None:
    key = key or f"{_RETIRED}{layout.new_attempt()}.json"
    create_key(store, key, seal(retirement, signer and signer.in_cluster(retirement.id), key))


def read_retirements(store: Store, checking: Keyring | None) -> Iterator[tuple[str, Retirement]]:
    """Yield the readable and trusted retirements with their keys. Others leave clusters apart."""
    for key in [each.key for each in store.list(_RETIRED) if _RETIREMENT_KEY.fullmatch(each.key)]:
        with contextlib.suppress(DamagedError, NewerFormatError, KeyArchivedError, KeyMissingError):
            found = unseal(read_key(store, key, MAX_RECORD_BYTES), Retirement, key)
            name = found.cluster_name
            if not (checking and judge_signature(store, checking, found.signature, name).problem):
                yield key, found


class Owners:
    """Tells which cluster a backup counts for, given the sources that write under each name."""

    def __init__(
        self, sources: Mapping[str, Iterable[Source]], retirements: Iterable[Retirement]
    ) -> None:
        self._same_as = {name: _tenants_clusters(each) for name, each in sources.items()}
        self._retirements = sorted(retirements, key=lambda each: each.until)

    def writer(self, name: str, id: str) -> str:
        """Return one id for a cluster, whether a tenant or an administrator took the backup."""
        return self._same_as.get(name, {}).get(id, id)

    def owner(self, name: str, id: str, created: datetime) -> str:
        """Return the cluster that took the backup, or if that is retired, its last successor."""
        id = self.writer(name, id)
        for each in self._retirements:
            is_about_it = each.cluster_name == name and self.writer(name, each.id) == id
            if is_about_it and created <= each.until:
                id = self.writer(name, each.successor)
        return id


def _tenants_clusters(sources: Iterable[Source]) -> dict[str, str]:
    """Map each tenant's id to the id of its better known cluster.

    A tenant that fits two clusters is left out, so that it does not merge them.
    """
    by_rank: list[list[Source]] = [[], [], []]
    for each in sources:
        by_rank[0 if not _TENANTS_ID.fullmatch(each.id) else 1 if each.root_ca else 2].append(each)
    found: dict[str, str] = {}
    known = by_rank[0]
    for tenants in by_rank[1:]:
        for tenant in tenants:
            fitting = (cluster_id(each) for each in known if is_same_cluster(tenant, each))
            if len(ids := {found.get(id, id) for id in fitting}) == 1:
                found[cluster_id(tenant)] = ids.pop()
        known = known + tenants
    return found
