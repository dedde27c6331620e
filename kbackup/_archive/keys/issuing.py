"""Issuing writer keys from an identity, and listing the keys that it has issued."""

import os
import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

from kbackup._archive.encryption import public_half
from kbackup._archive.keys.allowed_signers import AllowedSigner
from kbackup._archive.keys.files import KeySource, create_private_file, is_text
from kbackup._archive.keys.identities import IdentityFile, Issued
from kbackup._archive.keys.signers import Claim, Signer
from kbackup._archive.keys.writer_keys import WriterKey
from kbackup._base.arguments import expand_path
from kbackup._base.errors import EncryptionError, UsageError
from kbackup._base.times import now, timestamp

# Anything else has a meaning in a trust file.
_CLUSTER = re.compile(r"\w[\w.:/@+=-]{0,252}")


def checked_cluster(cluster: str) -> str:
    if not _CLUSTER.fullmatch(cluster):
        raise UsageError(
            f"A writer key cannot be for {cluster!r}. Use up to 253 letters, digits and "
            "characters of . : / @ + = - _, starting with a letter or digit."
        )
    return cluster


def issue_writer_key(
    path: Path, cluster: str, source: KeySource, recipients: list[str], retires: datetime | None
) -> WriterKey:
    """Write the cluster's present writer key, or with `retires` a successor, to a new file."""
    checked_cluster(cluster)
    identity = IdentityFile.read(source)
    if len(identity.secrets) > 1:
        raise UsageError("The identity file has several keys. Give a file with only one.")
    issued = _next(identity, cluster, retires)
    knowing = IdentityFile(identity.secrets, (*identity.issued, issued))
    key = WriterKey(
        Signer.of_identity(identity.secrets[0], Claim("writer", cluster, issued.serial)),
        tuple(dict.fromkeys([public_half(identity.secrets[0]), *recipients])),
        tuple(allowed_signers(knowing, [cluster])),
    )
    create_private_file(path, key.text())
    try:
        if issued not in identity.issued:
            _note(source, issued)
    except BaseException:
        path.unlink()
        raise
    return key


def allowed_signers(
    identity: IdentityFile, clusters: Iterable[str] | None = None
) -> list[AllowedSigner]:
    """Return an identity's own key, and the writer keys of these clusters or of all."""
    names = sorted({each.cluster for each in identity.issued} if clusters is None else clusters)
    found = []
    for secret in identity.secrets:
        found.append(AllowedSigner("*", Signer.of_identity(secret).public_key))
        for name in names:
            for serial in sorted({0, *(e.serial for e in identity.issued if e.cluster == name)}):
                key = Signer.of_identity(secret, Claim("writer", name, serial)).public_key
                found.append(AllowedSigner(name, key, None, identity.retired_at(name, serial)))
    return found


def _next(identity: IdentityFile, cluster: str, retires: datetime | None) -> Issued:
    own = [each for each in identity.issued if each.cluster == cluster]
    present = max(own, key=lambda each: each.serial, default=Issued(cluster, 0))
    if retires is None:
        return present
    if identity.issued and not own:
        known = ", ".join(sorted({each.cluster for each in identity.issued}))
        raise UsageError(
            f"This identity has issued no writer key for {cluster!r}, only for {known}. If another "
            "copy of the identity has, issue the first key here too, and then its successor."
        )
    if retires - now() > timedelta(days=7):
        raise UsageError(
            f"{timestamp(retires)} is over a week from now, and until then the earlier keys would "
            "stay trusted. Give an earlier time."
        )
    # A trust file has whole seconds, and what was stored just before must stay trusted.
    whole = retires.replace(microsecond=0) + timedelta(seconds=bool(retires.microsecond))
    # The time keeps an old copy of the identity from issuing a leaked successor again.
    return Issued(cluster, max(int(now().timestamp()), present.serial + 1), whole)


def _note(source: KeySource, issued: Issued) -> None:
    """Add a comment to the identity file, by which it knows that backups must be signed."""
    advice = "Nothing was issued, because the identity file must note each writer key."
    if is_text(source) or not (path := expand_path(source)).is_file():
        raise UsageError(f"{advice} Give the identity as a file that can be written.")
    try:
        content = path.read_bytes()
        if b"\0" in content:
            raise UsageError(f"{advice} Save {source} as UTF-8 first.")
        with path.open("ab") as file:
            file.write(b"\n" * (not content.endswith(b"\n")) + f"{issued}\n".encode())
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise EncryptionError(f"{advice} Cannot write {source}: {error.strerror}.") from None
