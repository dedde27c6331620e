"""Files of trusted keys, in the format that ssh-keygen(1) describes under ALLOWED SIGNERS."""

import base64
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from kbackup._archive.keys.sshsig import KEY_TYPE, NAMESPACE
from kbackup._base.errors import EncryptionError

_WORD = r'(?:"[^"]*"|[^\s"])+'
_LINE = re.compile(
    rf"(?P<names>{_WORD})\s+(?:(?P<options>{_WORD})\s+)??"
    r"(?P<type>(?:ssh|ecdsa|sk)-\S+)\s+(?P<key>[A-Za-z0-9+/]+=*)(?:\s.*)?"
)
_OPTION = re.compile(r'([^=,"]+)(?:="([^"]*)")?(?:,|$)')
_TIME_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


class AllowedSigner(NamedTuple):
    """A key that may sign as the clusters that the patterns match, between two times."""

    names: str
    public_key: str
    valid_after: datetime | None = None
    valid_before: datetime | None = None

    def __str__(self) -> str:
        options = [f'namespaces="{NAMESPACE}"']
        if self.valid_before:
            options.append(f'valid-before="{self.valid_before.astimezone(UTC):%Y%m%d%H%M%S}Z"')
        return f"{self.names} {','.join(options)} {KEY_TYPE} {self.public_key}"

    def may_sign_as(self, cluster: str) -> bool:
        return _matches(self.names, cluster)

    def is_named_for(self, cluster: str) -> bool:
        return cluster in self.names.split(",")

    def is_valid_at(self, moment: datetime) -> bool:
        return (self.valid_after or moment) <= moment <= (self.valid_before or moment)


def parse_allowed_signers(text: str, where: str) -> list[AllowedSigner]:
    """Return the Ed25519 keys that may sign backups. A malformed line is refused, never skipped."""
    found: list[AllowedSigner] = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        try:
            found += _parsed(line) if line and line[0] != "#" else ()
        except ValueError as error:
            raise EncryptionError(f"{where}, line {number}: {error}.") from None
    if not found:
        raise EncryptionError(
            f"{where} has no {KEY_TYPE} key for the namespace {NAMESPACE}. "
            "`kbackup keygen --print-trust --identity FILE` prints such a file."
        )
    return found


def _parsed(line: str) -> Iterator[AllowedSigner]:
    parts = _LINE.fullmatch(line)
    if parts is None or _OPTION.sub("", parts["options"] or ""):
        raise ValueError(f'expected NAME [OPTION="VALUE",...] {KEY_TYPE} KEY')
    options = {name.lower(): value for name, value in _OPTION.findall(parts["options"] or "")}
    if len(options) < len(_OPTION.findall(parts["options"] or "")):
        raise ValueError("an option is given twice")
    if options.keys() - {"cert-authority", "namespaces", "valid-after", "valid-before"}:
        raise ValueError("the options are namespaces, valid-after and valid-before")
    after, before = (_time(options.get(name)) for name in ("valid-after", "valid-before"))
    if parts["type"] != KEY_TYPE or "cert-authority" in options:
        return
    if len(parts["key"]) != 68 or KEY_TYPE.encode() not in base64.b64decode(parts["key"]):
        raise ValueError("its key is cut short or changed")
    if _matches(options.get("namespaces", "*"), NAMESPACE):
        yield AllowedSigner(parts["names"].replace('"', ""), parts["key"], after, before)


def _time(text: str | None) -> datetime | None:
    if text is None:
        return None
    digits = text.upper().removesuffix("Z")
    try:
        moment = datetime.strptime(digits, _TIME_FORMATS[len(digits)])
    except (KeyError, ValueError):
        raise ValueError("write a time as YYYYMMDD[HHMM[SS]], with Z for UTC") from None
    return moment.astimezone() if digits == text else moment.replace(tzinfo=UTC)


def _matches(patterns: str, text: str) -> bool:
    """Match a list of OpenSSH's patterns, in which ! excludes."""

    def fits(pattern: str) -> bool:
        expression = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
        return bool(re.fullmatch(expression, text))

    fitting = [each for each in patterns.split(",") if each and fits(each.removeprefix("!"))]
    return bool(fitting) and not any(each.startswith("!") for each in fitting)
