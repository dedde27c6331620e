"""Small files in age's passphrase format (https://c2sp.org/age), with a fixed work factor.

pyrage times the machine to choose the factor that it writes, and the highest that it reads. Under
load it writes weak files and refuses strong ones, and it has no setting for either.
"""

import base64
import hmac
import os
import re
import threading

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

# Both as in the age command. 18 takes 256 MiB, and each step doubles memory and time.
WORK_FACTOR = 18
MAX_WORK_FACTOR = 22

# One at a time, so that the memory is taken only once.
_memory = threading.Lock()

_FILE = re.compile(
    rb"(?P<header>age-encryption\.org/v1\n"
    rb"-> scrypt (?P<salt>[A-Za-z0-9+/]{22}) (?P<factor>[1-9][0-9]?)\n"
    rb"(?P<file_key>[A-Za-z0-9+/]{43})\n"
    rb"---) (?P<mac>[A-Za-z0-9+/]{43})\n"
    rb"(?P<nonce>.{16})(?P<payload>.+)",
    re.DOTALL,
)
_FILE_KEY_NONCE = bytes(12)
# A counter of 0 and the flag of the last chunk: a key fits into one chunk of 64 KiB.
_ONLY_CHUNK_NONCE = bytes(11) + b"\x01"


class WrongPassphraseError(Exception):
    """The passphrase does not decrypt the file's key."""


def encrypt(data: bytes, passphrase: str) -> bytes:
    """Encrypt up to 64 KiB."""
    file_key, salt, nonce = os.urandom(16), os.urandom(16), os.urandom(16)
    wrapped = _key_cipher(passphrase, salt, WORK_FACTOR).encrypt(_FILE_KEY_NONCE, file_key, None)
    stanza = b"-> scrypt %s %d\n%s" % (_to_base64(salt), WORK_FACTOR, _to_base64(wrapped))
    header = b"age-encryption.org/v1\n%s\n---" % stanza
    payload = _payload_cipher(file_key, nonce).encrypt(_ONLY_CHUNK_NONCE, data, None)
    return b"%s %s\n%s%s" % (header, _mac(file_key, header), nonce, payload)


def decrypt(content: bytes, passphrase: str) -> bytes:
    """Decrypt a file.

    It raises WrongPassphraseError, or a ValueError that says what is wrong with the file.
    """
    parts = _FILE.fullmatch(content)
    if parts is None:
        raise ValueError("it is not an age file with a passphrase")
    factor = int(parts["factor"])
    if factor > MAX_WORK_FACTOR:
        raise ValueError(f"its work factor of {factor} is over the limit of {MAX_WORK_FACTOR}")
    cipher = _key_cipher(passphrase, _from_base64(parts["salt"]), factor)
    try:
        file_key = cipher.decrypt(_FILE_KEY_NONCE, _from_base64(parts["file_key"]), None)
    except InvalidTag:
        raise WrongPassphraseError from None
    if not hmac.compare_digest(parts["mac"], _mac(file_key, parts["header"])):
        raise ValueError("its header was changed")
    cipher = _payload_cipher(file_key, parts["nonce"])
    try:
        return cipher.decrypt(_ONLY_CHUNK_NONCE, parts["payload"], None)
    except InvalidTag:
        raise ValueError("its contents were changed") from None


def stretch(passphrase: str, salt: bytes, factor: int | None = None) -> bytes:
    """Derive 32 bytes from a passphrase, slowly."""
    scrypt = Scrypt(salt, length=32, n=1 << (factor or WORK_FACTOR), r=8, p=1)
    with _memory:
        return scrypt.derive(passphrase.encode(errors="surrogateescape"))


def _key_cipher(passphrase: str, salt: bytes, factor: int) -> ChaCha20Poly1305:
    return ChaCha20Poly1305(stretch(passphrase, b"age-encryption.org/v1/scrypt" + salt, factor))


def _payload_cipher(file_key: bytes, nonce: bytes) -> ChaCha20Poly1305:
    return ChaCha20Poly1305(HKDF(SHA256(), 32, nonce, b"payload").derive(file_key))


def _mac(file_key: bytes, header: bytes) -> bytes:
    key = HKDF(SHA256(), 32, None, b"header").derive(file_key)
    return _to_base64(hmac.digest(key, header, "sha256"))


def _to_base64(data: bytes) -> bytes:
    return base64.b64encode(data).rstrip(b"=")


def _from_base64(text: bytes) -> bytes:
    return base64.b64decode(text + b"=" * (-len(text) % 4))
