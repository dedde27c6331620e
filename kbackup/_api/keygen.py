"""Making keys."""

import os

from kbackup._archive.encryption import given_keys, public_keys
from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.identities import write_identity_file
from kbackup._archive.keys.issuing import allowed_signers, checked_cluster, issue_writer_key
from kbackup._archive.keys.keyring import Identity, Keyring
from kbackup._base.arguments import expand_path
from kbackup._base.errors import UsageError
from kbackup._base.schema import OneOrMany, listed
from kbackup._base.times import Moment, now, parse_optional
from kbackup._calls.public import public


@public
def keygen(
    file: str | os.PathLike[str],
    *,
    writer_for: str | None = None,
    identity: Identity | None = None,
    encrypt_to: OneOrMany | None = None,
    successor: bool = False,
    retire_at: Moment | None = None,
) -> str:
    """Write a new age identity to a file that only its owner can read. Returns the public key.

    With `writer_for`, it writes that cluster's writer key instead, and notes that in the
    `identity` file. The writer key encrypts to the identity, and to `encrypt_to`.
    A `successor` is a new writer key. What the earlier ones store from now on, or after
    `retire_at`, is no longer trusted. It returns the writer key's line for a trust file.

    Example:
        public_key = kbackup.keygen("key.txt")
        kbackup.keygen("prod.key", writer_for="prod", identity="key.txt")

    Args:
        file: Where to write the key. An existing file is refused.
        writer_for: The cluster to make a writer key for.
        identity: The identity file that issues the writer key. By default $KBACKUP_IDENTITY.
        encrypt_to: More age public keys that the writer key encrypts to.
        successor: Replace the cluster's earlier writer keys.
        retire_at: The time after which those are no longer trusted. By default now.
    """
    if retire_at is not None and not successor:
        raise UsageError("--retire-at is for the key that a --successor replaces.")
    if writer_for is None:
        if identity or encrypt_to is not None or successor:
            raise UsageError("Say which cluster the writer key is for, with --writer-for CLUSTER.")
        return write_identity_file(expand_path(file))
    source, *others = _sources(identity)
    if others:
        raise UsageError("A writer key comes from one identity. Give only one.")
    retires = (parse_optional(retire_at) or now()) if successor else None
    more = public_keys(given_keys(encrypt_to))
    return str(issue_writer_key(expand_path(file), writer_for, source, more, retires).trust[-1])


@public
def trust_file(identity: Identity | None = None, clusters: OneOrMany | None = None) -> str:
    """Return the text of a trust file, with which others can check what an identity's keys sign.

    It holds no secret. It has the writer keys of these clusters, or else all that were issued.

    Example:
        Path("trust.txt").write_text(kbackup.trust_file("key.txt"))

    Args:
        identity: The age key file, its text, or several. By default $KBACKUP_IDENTITY.
        clusters: Only the writer keys of these clusters.
    """
    keyring = Keyring(_sources(identity))
    names = None if clusters is None else list(map(checked_cluster, listed(clusters)))
    found = (allowed_signers(each, names) for each in keyring.identities)
    return "".join(f"{line}\n" for lines in found for line in lines)


def _sources(identity: Identity | None) -> list[KeySource]:
    if sources := Keyring(identity).identity_sources:
        return sources
    raise UsageError("That needs --identity FILE. `kbackup keygen FILE` makes an identity.")
