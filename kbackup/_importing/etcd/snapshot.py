"""One cluster's objects in a database, sorted into those that can be decoded and the rest."""

from collections.abc import Iterator
from contextlib import suppress

from kbackup._base.errors import DamagedError
from kbackup._importing.etcd.database.keys import Stored
from kbackup._importing.etcd.database.opening import Database
from kbackup._importing.etcd.database.protobuf import MalformedError
from kbackup._importing.etcd.encryption import EncryptionKeys, UndecryptableError
from kbackup._importing.etcd.ledger import Ledger, LedgerRow
from kbackup._importing.etcd.paths import SYSTEM_NAMESPACE, Place, choose_prefix, place_of
from kbackup._importing.etcd.values import PROTOBUF, ValueHead, head_of
from kbackup._kube.identity import split_api_version
from kbackup._kube.manifests import Manifest, decode
from kbackup._kube.types.builtin import builtin_catalog, plural_of
from kbackup._model.filters import Filters
from kbackup._model.progress import Meter
from kbackup._model.selection import Selection

NOT_SELECTED = "not selected by the filters"
ONLY_WHEN_NAMED = "of kinds that a backup takes only when they are named, such as Events"

_BOOKKEEPING = "the servers' own bookkeeping"
_INTERNAL_FOLDERS = ("masterleases", "peerserverleases", "ranges", "health")
_INTERNAL_KEYS = (b"compact_rev_key", b"/bootstrap/")
_KEYS_PER_REPORT = 1000
_LONGEST_NAME = 320


class Snapshot:
    """The keys of one cluster, with a ledger of what becomes of each key in the database."""

    def __init__(
        self, database: Database, ledger: Ledger, encryption: EncryptionKeys, prefix: str | None
    ) -> None:
        self.keys, self.where, self.warnings = database.keys, database.where, database.warnings
        self.ledger, self._encryption = ledger, encryption
        self.prefix, prefixes = choose_prefix(self.keys, prefix, self.where)
        self.has_system_namespace = self.keys.get(self.prefix + SYSTEM_NAMESPACE) is not None
        if not self.has_system_namespace:
            self.warnings.append(
                "The snapshot has no kube-system namespace, so it does not tell its cluster, and "
                "it may be only a part of one."
            )
        self._others = tuple(
            other + b"/" for other in prefixes if not (self.prefix + b"/").startswith(other + b"/")
        )

    def sort_keys(self, filters: Filters, meter: Meter) -> None:
        """Add a ledger row for each key. A key that no filter can select is not decoded."""
        selection = Selection(filters, builtin_catalog(), {}, lenient=True)
        total = len(self.keys)
        for count, stored in enumerate(self.keys):
            if count % _KEYS_PER_REPORT == 0:
                meter.advance(0, f"sorting keys, {count:,} of {total:,}")
            row = self._row_of(stored)
            if row.fate != "left out" and (reason := _why_unwanted(row.place, selection)):
                row = row._replace(fate="left out", reason=reason)
            self.ledger.add(row)

    def value(self, key: bytes) -> bytes:
        """Return the decrypted value of a key."""
        stored = self.keys.get(key)
        assert stored
        return self._encryption.decrypt(key, stored.value)

    def readable(self, stored: Iterator[Stored]) -> Iterator[bytes]:
        """Yield the values that can be decrypted. The ledger has the others as gaps."""
        for each in stored:
            with suppress(UndecryptableError):
                yield self._encryption.decrypt(each.key, each.value)

    def under(self, path: str) -> Iterator[bytes]:
        return self.readable(self.keys.starting_with(b"%s/%s" % (self.prefix, path.encode())))

    def manifest(self, row: LedgerRow) -> Manifest | None:
        try:
            return decode(self.value(row.key))
        except (DamagedError, UnicodeError):
            return None

    def _row_of(self, stored: Stored) -> LedgerRow:
        key, start = stored.key, self.prefix + b"/"
        is_inside = key.startswith(start)
        path = key.removeprefix(start).decode(errors="replace")
        place = place_of(path) if is_inside else _foreign_place(path)
        row = LedgerRow(key, stored.revision, place, "left out")
        if key.startswith(self._others):
            return row._replace(reason="another cluster's")
        if key.startswith(_INTERNAL_KEYS) or (
            is_inside and place.resource in _INTERNAL_FOLDERS and place.group == "*"
        ):
            return row._replace(reason=_BOOKKEEPING)
        try:
            value = self._encryption.decrypt(key, stored.value)
            head = head_of(value)
        except UndecryptableError as error:
            return row._replace(fate="gap", reason=str(error))
        except MalformedError:
            if stored.value.startswith(PROTOBUF) or (is_inside and place.group != "*"):
                return row._replace(fate="gap", reason="damaged, or in an unknown encoding")
            return row._replace(reason="not Kubernetes objects")
        return _object_row(row, head, is_inside)._replace(is_protobuf=value.startswith(PROTOBUF))


def _object_row(row: LedgerRow, head: ValueHead, is_inside: bool) -> LedgerRow:
    if max(map(len, head[:3])) > _LONGEST_NAME:
        return row._replace(fate="gap", reason="damaged")
    group, _ = split_api_version(head.api_version)
    if not (is_inside and row.place.name):
        place = Place(group, plural_of(head.kind), head.namespace, head.name)
        return row._replace(place=place, fate="gap", reason="stored by another API server")
    place = row.place._replace(group=group) if row.place.group == "*" else row.place
    if (head.namespace, head.name) != (place.namespace, place.name):
        return row._replace(place=place, fate="gap", reason="stored under another object's key")
    return row._replace(place=place, fate="waiting", api_version=head.api_version)


def _foreign_place(path: str) -> Place:
    """Name what is outside the prefix by its first two folders, as in `routes.openshift.io`."""
    group, resource, *_ = [*path.strip("/").split("/"), "*"]
    return Place(group, resource)


def _why_unwanted(place: Place, selection: Selection) -> str:
    if place.type_id == "events" and "events" not in selection.named_kinds:
        return ONLY_WHEN_NAMED
    by_name = place.namespace and not selection.filters.namespace_selector
    return NOT_SELECTED if by_name and not selection.wants_namespace(place.namespace) else ""
