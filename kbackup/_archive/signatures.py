"""Checking the signatures of a store's records, and telling whether the store must have them."""

from collections.abc import Iterable
from datetime import datetime

from kbackup._archive import layout
from kbackup._archive.commits import Commit, all_commits, read_record
from kbackup._archive.envelope import NewerFormatError
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.keys.signers import Signature
from kbackup._archive.keys.trust import SignatureCheck
from kbackup._archive.records import Record
from kbackup._archive.versions import Accepts, as_of_advice, first_stored
from kbackup._base.errors import DamagedError, NotFoundError
from kbackup._base.times import now
from kbackup.stores import Store


def judge_signature(
    store: Store, keyring: Keyring, signature: Signature | None, cluster: str, key: str = ""
) -> SignatureCheck:
    """Judge a record of this cluster. It must be signed for its own key, or else for `key`."""

    def stored() -> datetime:
        assert signature
        if signature.stored is None:
            listed = store.list(signature.key.rpartition("/")[0] + "/")
            signature.stored = next((e.modified for e in listed if e.key == signature.key), now())
        return signature.stored

    verdict = keyring.trusted_keys.judge(signature, cluster, stored)
    if signature and verdict.problem and verdict.is_retired_key:
        # Whoever stores a real record again must not make it look too late for its key.
        signature.stored = first_stored(store, signature.key, signature.message) or stored()
        verdict = keyring.trusted_keys.judge(signature, cluster, stored)
    if verdict.is_own_key:
        keyring.signed_stores.add(store.url)
    if signature and not verdict.problem and signature.signed_key != (key or signature.key):
        return verdict._replace(problem=f"it was signed as {signature.signed_key}")
    return verdict


def judge_backup(store: Store, keyring: Keyring, record: Record) -> SignatureCheck:
    cluster, key = record.cluster_name or "", layout.commit_key(record.name)
    return judge_signature(store, keyring, record.signature, cluster, key)


def is_known_as_signed(store: Store, keyring: Keyring) -> bool:
    """Return whether the keys, or the records judged so far, show that backups must be signed."""
    return keyring.trusted_keys.is_declared or store.url in keyring.signed_stores


def ask_if_needed(store: Store, keyring: Keyring) -> None:
    """Ask for the passphrase, if it can be asked for and would check this store's backups."""
    if callable(keyring.passphrase) and not (
        keyring.known_passphrase or is_known_as_signed(store, keyring)
    ):
        signatures = (each.record.signature for each in all_commits(store)[0])
        if any(each and each.claim.kind == "passphrase" for each in signatures):
            keyring.passphrase = keyring.passphrase()


def must_be_signed(store: Store, keyring: Keyring) -> bool:
    """Return whether an untrusted record of this store is refused. It may read every record."""
    if keyring.trusted_keys.has_keys and not is_known_as_signed(store, keyring):
        any(judge_backup(store, keyring, each.record).is_own_key for each in all_commits(store)[0])
    return is_known_as_signed(store, keyring)


def signing_began(store: Store, keyring: Keyring, commits: Iterable[Commit]) -> datetime | None:
    """Return when signing began, as the trusted backups among these tell, if there are any."""
    trusted = (c.record for c in commits if not judge_backup(store, keyring, c.record).problem)
    return min((each.signed_since or each.created for each in trusted), default=None)


def accepting(store: Store, checking: Keyring | None) -> Accepts:
    """Return a test of whether to believe an older version of a record."""

    def accepts(record: Record, stored: datetime) -> bool:
        if checking is None:
            return True
        if record.signature:
            record.signature.stored = stored
        problem = judge_backup(store, checking, record).problem
        return not (problem and is_known_as_signed(store, checking))

    return accepts


def where_whole(store: Store, keyring: Keyring, name: str) -> str:
    """Return a sentence, with a leading space, on the `as_of` that has a lost backup, or ""."""
    advice = as_of_advice(store, name, accepting(store, keyring))
    if advice or not is_known_as_signed(store, keyring):
        return advice
    return as_of_advice(store, name, accepting(store, None))  # It may be from before signing.


def read_backup(store: Store, keyring: Keyring, name: str) -> Record:
    """Read a backup's record. If it is missing or damaged, say where the bucket still has it."""
    try:
        return read_record(store, name)
    except (NotFoundError, DamagedError, NewerFormatError) as error:
        advice = where_whole(store, keyring, name)
        if isinstance(error, DamagedError) and not advice:
            advice = f" So the backup {name!r} is damaged. `kbackup list` shows the others."
        raise type(error)(f"{error}{advice}") from None


def how_to_accept(signature: Signature | None, verb: str = "restore") -> str:
    """Advise on a record that is not trusted."""
    if signature is None:
        return (
            "Anyone who can write to the store could have made it. If you know that it is from "
            f"before signing began, pass --allow-unsigned to {verb} it."
        )
    return (
        "Anyone who can write to the store could have made or changed it. Give the --identity, "
        f"--trust file or passphrase that it is signed with. To {verb} it unchecked, pass "
        "--allow-unsigned."
    )
