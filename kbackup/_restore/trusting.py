"""Refusing to restore or undo what the caller's keys do not vouch for."""

from kbackup._archive.hints import Brief, is_start_of_id
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.keys.signers import Signature
from kbackup._archive.overview import Overview
from kbackup._archive.owners import cluster_id
from kbackup._archive.reader import BackupReader
from kbackup._archive.signatures import (
    ask_if_needed,
    how_to_accept,
    is_known_as_signed,
    must_be_signed,
)
from kbackup._base.errors import SignatureError
from kbackup._base.text import some_of
from kbackup._model.results import Source, is_same_cluster
from kbackup.stores import Store


def refuse_untrusted(reader: BackupReader, allow_unsigned: bool, verb: str = "restore") -> bool:
    """Raise SignatureError unless the backup may be used. Returns whether that took the flag."""
    if reader.verdict.problem and not (allow_unsigned or reader.keyring.allow_unsigned):
        ask_if_needed(reader.store, reader.keyring)
    problem, record = reader.verdict.problem, reader.record
    if not (problem and must_be_signed(reader.store, reader.keyring)):
        return False
    if allow_unsigned or reader.keyring.allow_unsigned:
        return True
    advice = reader.where_whole.strip() or how_to_accept(record.signature, verb)
    raise SignatureError(
        f"Nothing was written. The backup {record.name!r} is not trusted: {problem}. {advice}"
    )


def known_backups(store: Store, keyring: Keyring, *clusters: Source) -> list[Brief]:
    """Return these clusters' backups. A name that no trusted record has is left out."""
    signed = keyring if is_known_as_signed(store, keyring) else None
    overview = Overview(store, keyring=signed, by_hints=True)

    def own() -> list[Brief]:
        briefs = (each for each in overview.briefs() if not each.safety)
        return [e for e in briefs if any(is_same_cluster(e.source, each) for each in clusters)]

    if signed:
        overview.commits(
            lambda: {
                (e.cluster_name, e.source_name, e.source_id, not e.signed_since): e for e in own()
            }.values()
        )
    return own()


def refuse_impostor(
    store: Store, keyring: Keyring, name: str, signature: Signature | None, target: Source
) -> None:
    """Refuse a record that claims to be of the target, if another cluster's writer key signed it.

    A writer key can put any cluster's id into a record.
    """
    signer = signature.claim.cluster if signature else ""
    if signer in ("", keyring.cluster):
        return
    # Whoever has that key may also have deleted the target's backups, so the keys are asked too.
    names = {target.name} & keyring.trusted_keys.clusters
    as_tenant = target.model_copy(update={"id": target.fingerprint})
    if not is_start_of_id(keyring.cluster, target.id, cluster_id(target), cluster_id(as_tenant)):
        names |= {keyring.cluster} - {""}
    for each in known_backups(store, keyring, target):
        names |= {each.cluster_name or "a cluster without a name"} if each.signed_since else set()
    if others := sorted(names - {signer}):
        raise SignatureError(
            f"Nothing was written. {name} is signed as the cluster {signer!r}, yet claims to be of "
            f"this cluster, which is known as {some_of(others)}. It may be forged with the key of "
            f"{signer!r}. Only if this cluster is {signer!r}, pass that as --cluster-name."
        )
