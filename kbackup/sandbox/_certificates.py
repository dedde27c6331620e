"""A new certificate authority for each sandbox."""

import ipaddress
from datetime import timedelta
from pathlib import Path

from kbackup._base.errors import missing_extra
from kbackup._base.times import now

try:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec
except ImportError:
    raise missing_extra("The sandbox", "sandbox") from None


class Authority:
    """Writes NAME.crt and NAME.key files into a private folder, starting with its own: ca."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._subject = _subject("kbackup-sandbox", "kbackup")
        self._write("ca", self._key, self._subject, x509.BasicConstraints(True, None))

    def issue(self, name: str, group: str = "kbackup") -> None:
        """Write a certificate that serves on loopback, and signs in as `name`."""
        hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        key = ec.generate_private_key(ec.SECP256R1())
        self._write(name, key, _subject(name, group), x509.SubjectAlternativeName(hosts))

    def _write(
        self,
        name: str,
        key: ec.EllipticCurvePrivateKey,
        subject: x509.Name,
        extension: x509.ExtensionType,
    ) -> None:
        certificate = (
            x509.CertificateBuilder(self._subject, subject, key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now() - timedelta(hours=1))
            .not_valid_after(now() + timedelta(days=365))
            .add_extension(extension, critical=name == "ca")
            .sign(self._key, hashes.SHA256())
        )
        pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
        private = key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, plain)
        (self._folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
        (self._folder / f"{name}.key").write_bytes(private)


def _subject(name: str, group: str) -> x509.Name:
    return x509.Name(
        [
            x509.NameAttribute(x509.NameOID.COMMON_NAME, name),
            x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, group),
        ]
    )
