"""Decrypting the values that an API server encrypted at rest."""

import base64
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Self

from kbackup._base.arguments import expand_path
from kbackup._base.errors import EncryptionError, UsageError, missing_extra
from kbackup._base.limited_reading import TooLargeError, read_limited
from kbackup._kube.manifests import Manifest, dig, each
from kbackup._kube.yaml.reading import read_documents

try:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives import ciphers, padding
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    from nacl.exceptions import CryptoError
    from nacl.secret import SecretBox
except ImportError:
    raise missing_extra("Importing an etcd snapshot or an encrypted backup", "sandbox") from None

ENCRYPTED = b"k8s:enc:"

_MAX_FILE_BYTES = 1 << 20


class UndecryptableError(Exception):
    """No key opens the value. The text says why, and finishes the phrase "3 objects, ..."."""


def _aescbc(secret: bytes, data: bytes, _key: bytes) -> bytes:
    cipher = ciphers.Cipher(ciphers.algorithms.AES(secret), ciphers.modes.CBC(data[:16]))
    decryptor, unpadder = cipher.decryptor(), padding.PKCS7(128).unpadder()
    padded = decryptor.update(data[16:]) + decryptor.finalize()
    plain = unpadder.update(padded) + unpadder.finalize()
    # CBC has no tag, and one wrong key in 256 gives a valid padding.
    if not plain.startswith((b"k8s\0", b'{"')):
        raise ValueError
    return plain


def _aesgcm(secret: bytes, data: bytes, key: bytes) -> bytes:
    return AESGCM(secret).decrypt(data[:12], data[12:], key)


def _secretbox(secret: bytes, data: bytes, _key: bytes) -> bytes:
    return SecretBox(secret).decrypt(data)


_PROVIDERS: dict[str, tuple[Callable[[bytes, bytes, bytes], bytes], tuple[int, ...]]] = {
    "aescbc": (_aescbc, (16, 24, 32)),
    "aesgcm": (_aesgcm, (16, 24, 32)),
    "secretbox": (_secretbox, (32,)),
}


class EncryptionKeys:
    """The keys of an EncryptionConfiguration. A KMS plugin that it names is never called."""

    def __init__(self) -> None:
        self._secrets: dict[tuple[str, str], list[bytes]] = defaultdict(list)
        self._is_given = False

    @classmethod
    def read(cls, path: str | os.PathLike[str] | None) -> Self:
        keys = cls()
        if path is not None:
            keys._is_given = True
            for provider, name, secret in _secrets_in(_configuration(path), path):
                keys._secrets[provider, name].append(secret)
        return keys

    def decrypt(self, key: bytes, value: bytes) -> bytes:
        """Return the plain value. One that is not encrypted is returned as it is."""
        if not value.startswith(ENCRYPTED):
            return value
        provider = value.split(b":", 3)[2][:20].decode(errors="replace")
        if provider == "kms":
            raise UndecryptableError("encrypted with KMS, which only the cluster's plugin can undo")
        if provider not in _PROVIDERS:
            raise UndecryptableError("encrypted in a way that kbackup does not know")
        if not self._is_given:
            raise UndecryptableError(f"encrypted with {provider}; pass --encryption-config")
        problem = "--encryption-config lacks"
        for (kind, name), secrets in self._secrets.items():
            start = b"%s%s:v1:%s:" % (ENCRYPTED, kind.encode(), name.encode())
            for secret in secrets if value.startswith(start) else ():
                try:
                    return _PROVIDERS[kind][0](secret, value[len(start) :], key)
                except (ValueError, InvalidTag, CryptoError):
                    problem = "has another secret in --encryption-config"
        name = b"".join(value.split(b":", 5)[4:5])[:63].decode(errors="replace")
        raise UndecryptableError(f"encrypted with the {provider} key {name!r}, which {problem}")


def _configuration(path: str | os.PathLike[str]) -> Manifest:
    try:
        with expand_path(path).open("rb") as file:
            documents = read_documents(read_limited(file, _MAX_FILE_BYTES), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except TooLargeError as error:
        raise UsageError(f"{path} {error}.") from None
    if len(documents) != 1 or dig(documents[0][1], "kind") != "EncryptionConfiguration":
        raise UsageError(
            f"{path} is not an EncryptionConfiguration. Give the file that the API server's "
            "--encryption-provider-config names."
        )
    configuration: Manifest = documents[0][1]
    return configuration


def _secrets_in(configuration: Manifest, path: object) -> Iterator[tuple[str, str, bytes]]:
    for provider, (_, sizes) in _PROVIDERS.items():
        for key in each(configuration, "resources", "providers", provider, "keys"):
            name = str(key.get("name"))
            try:
                secret = base64.b64decode(key.get("secret") or "")
            except (ValueError, TypeError):
                secret = b""
            if len(secret) not in sizes:
                raise EncryptionError(
                    f"The {provider} key {name!r} in {path} is not the base64 of "
                    f"{' or '.join(map(str, sizes))} bytes."
                )
            yield provider, name, secret
