"""Which names of fields, variables and flags announce a password."""

import re
from enum import IntEnum, auto
from functools import lru_cache
from itertools import pairwise

_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+")

# These also count at the end of a word, as in PGPASSWORD.
_PASSWORD = re.compile(
    r".*(?:password|passwd|passphrase|passcode)s?"
    r"|(?:pg|db|require|root|admin|user|key|store|smtp)?(?:pass|pwd?)|bindpw|masterauth|psk|netrc"
)
_TOKEN = re.compile(
    r".*(?:secret|token|credential)s?|creds?|salt|pepper|bearer"
    r"|.*(?:api|access|private|secret|license|master|signing|encryption|auth|app)keys?"
)
# Only as the last word: `auth.provider` and `cookie-domain` say nothing secret.
_AS_LAST_WORD = {"auth", "authorization", "cookie", "pin"}

# After a password's name, one of these says that the value is about the password.
_ABOUT = frozenset(
    """name names namespace namespaces ref refs reference from selector selectors file files
    filename path paths dir directory folder location mount volume url uri endpoint host server
    port arn id ids version type kind class mode format method algorithm encryption encoding
    provider source store backend engine manager driver policy template label labels annotation
    annotations header field prefix suffix env var issuer audience audiences scope scopes enabled
    enable disabled required optional create generate length size limit count ttl timeout
    seconds minutes hours days duration lifetime lifespan validity age interval period expiry
    expiration expires rotation reset review reviews request requests through checksum
    email image sh py js lua html""".split()
)
# As the first word of a name, one of these says that the value is about a secret.
_BEFORE = frozenset("automount max min num enable disable use allow skip".split())
# What stands before `secret` in a field that names a Secret.
_KINDS_OF_SECRET = frozenset(
    "pull push tls ssl ca cert certs certificate password credential credentials config".split()
)
# What stands before `key` if that is a key of a map, or no secret.
_KINDS_OF_KEY = frozenset(
    """public pub topology label annotation taint toleration selector map config file data value
    values field index object tag header group id name partition sort range cache routing primary
    foreign idempotency remote parameter message time level log password user username ca cert
    certificate host port database url uri by kms""".split()
)
# Below a field such as `credentials`, these say where the password is, or how it is used.
_BESIDE = frozenset(
    """items property properties description pattern group region role account login realm uid
    user username status state phase conditions time timestamp""".split()
)


class Meaning(IntEnum):
    """What a name says about its value. A later one hides more."""

    NOTHING = auto()
    HARMLESS = auto()
    """The value is not secret, even below a name that is."""
    REFERENCE = auto()
    """The value names a Secret or a key of a map, unless it looks random."""
    SETTING = auto()
    """A text is secret, but an object is a section of settings."""
    TOKEN = auto()
    """As PASSWORD, except that a small number is a count, as in a quota of Secrets."""
    PASSWORD = auto()
    """The value is secret, and so is what lies below it, unless that has a harmless name."""
    ALL = auto()
    """Everything below the name is secret."""

    @property
    def may_hide(self) -> bool:
        return self > Meaning.HARMLESS


@lru_cache(4096)
def meaning_of(name: str) -> Meaning:
    if name == "stringData":
        return Meaning.ALL
    # A label's domain, as in external-secrets.io/managed, names a project.
    domain, _, own = name.rpartition("/")
    words = [word.lower() for word in _WORD.findall(own[-200:])] or [""]
    if domain == "checksum" or (domain and own == "auth-secret"):
        return Meaning.HARMLESS
    if words[-2:] == ["secret", "id"]:
        return Meaning.TOKEN  # Vault's AppRole password, although it ends in `id`.
    for earlier, word in reversed(list(pairwise(["", *words]))):
        if word in _ABOUT:
            return Meaning.HARMLESS
        if (meaning := _meaning_of_word(word, earlier, words)) is not Meaning.NOTHING:
            return meaning
    if words[-1] in _BESIDE:
        return Meaning.HARMLESS
    return Meaning.SETTING if words[-1] in _AS_LAST_WORD else Meaning.NOTHING


def _meaning_of_word(word: str, earlier: str, words: list[str]) -> Meaning:
    is_reference = "existing" in words or not _BEFORE.isdisjoint(words[:1])
    if word in ("key", "keys"):
        is_reference |= not earlier or earlier in _KINDS_OF_KEY
    elif word in ("secret", "secrets"):
        is_reference |= earlier in _KINDS_OF_SECRET
    elif _PASSWORD.fullmatch(word):
        return Meaning.ALL if word == "passwords" else Meaning.PASSWORD
    elif not _TOKEN.fullmatch(word):
        return Meaning.NOTHING
    return Meaning.REFERENCE if is_reference else Meaning.TOKEN


_RANDOM = re.compile(r"(?<![^\W_])(?=[^\W_]*\d)[^\W_]{20}")
_NO_SECRET = re.compile(
    r"""(?ix) | true | false | yes | no | on | off | null | none | ~ | enabled | disabled
    | \$\(\w+\) | \$\{[\w.]+\} | (?-i:\$[A-Z_]+) | \{\{ [^{}"']* \}\}
    | (?:file://)? /(?:etc|var|run|mnt|opt|home|root|tmp|usr|srv|app|data|conf|config|certs?|keys?
        |tls|ssl|vault|secrets?|credentials?)/[\w./-]*"""
)
_METHODS = frozenset("basic bearer token oauth oauth2 oidc ldap saml jwt tls password".split())


def is_secret_value(value: object, meaning: Meaning) -> bool:
    """Return whether a value is secret under a name of this meaning.

    A switch, a path or a reference to another variable never is.
    """
    if not meaning.may_hide or value is None:
        return False
    text = str(value).strip()
    if meaning is Meaning.REFERENCE and not _RANDOM.search(text):
        return False
    if meaning is Meaning.SETTING and text.lower() in _METHODS:
        return False
    is_count = meaning is Meaning.TOKEN and text.isdigit() and len(text) <= 4
    return not (is_count or _NO_SECRET.fullmatch(text))
