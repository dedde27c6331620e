"""Ed25519 signatures in OpenSSH's format, which PROTOCOL.sshsig in its source describes."""

import base64
import hashlib
import re

NAMESPACE = "kbackup"
KEY_TYPE = "ssh-ed25519"

_MAGIC = b"SSHSIG"
_BEGIN, _END = "-----BEGIN SSH SIGNATURE-----", "-----END SSH SIGNATURE-----"


def _strings(*parts: bytes) -> bytes:
    return b"".join(len(part).to_bytes(4) + part for part in parts)


_TYPE = KEY_TYPE.encode()
_PURPOSE = _strings(NAMESPACE.encode(), b"", b"sha512")


def public_key_of(seed: bytes) -> str:
    """Return the public half of a private key, in base64 as OpenSSH's files have it."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    raw = Ed25519PrivateKey.from_private_bytes(seed).public_key().public_bytes_raw()
    return base64.b64encode(_strings(_TYPE, raw)).decode()


def sign(seed: bytes, message: bytes) -> str:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    raw = Ed25519PrivateKey.from_private_bytes(seed).sign(_signed_data(message))
    text = base64.b64encode(_blob(base64.b64decode(public_key_of(seed)), raw)).decode()
    return "\n".join([_BEGIN, *re.findall(".{1,70}", text), _END])


def signer_of(signature: str) -> str:
    """Return the public key that a signature names, or "" if the signature is malformed."""
    return base64.b64encode(_parts(signature)[0]).decode()


def is_valid(signature: str, message: bytes) -> bool:
    """Return whether the key that a signature names has signed this message."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    key, raw = _parts(signature)
    try:
        Ed25519PublicKey.from_public_bytes(key[-32:]).verify(raw, _signed_data(message))
    except (InvalidSignature, ValueError):
        return False
    return True


def _signed_data(message: bytes) -> bytes:
    return _MAGIC + _PURPOSE + _strings(hashlib.sha512(message).digest())


def _blob(key: bytes, raw: bytes) -> bytes:
    return _MAGIC + (1).to_bytes(4) + _strings(key) + _PURPOSE + _strings(_strings(_TYPE, raw))


def _parts(signature: str) -> tuple[bytes, bytes]:
    """Return the public key and the raw signature. Both are empty unless all else is as written."""
    try:
        blob = base64.b64decode(signature.strip().removeprefix(_BEGIN).removesuffix(_END))
    except ValueError:
        return b"", b""
    key, raw = _strings(_TYPE, blob[33:65]), blob[-64:]
    return (key, raw) if blob == _blob(key, raw) else (b"", b"")
