"""The keys of a store that are kbackup's."""

import re
import secrets

from kbackup._base.errors import UsageError
from kbackup._base.times import now

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
ATTEMPT = r"[0-9]{8}T[0-9]{6}Z-[0-9a-f]{16}"
REPOSITORY = r"[0-9a-f]{32}"
WRITES_TO = "writes-to/"
_PACKED = r"jsonl\.zst(?:\.age)?"
FILE = (
    rf"(?:bases/[0-9]{{12}}-[0-9a-f]{{16}}/)?(?:index|[0-9]{{6,}})\.{_PACKED}"
    rf"|log/[0-9]{{12}}\.json|changes/[0-9]{{12}}-[0-9a-f]{{16}}\.{_PACKED}"
    r"|dumps/[0-9]{4,}-[0-9]{6,}\.zst(?:\.age)?"
    rf"|pruned/[0-9]{{12}}-[0-9]{{12}}|started|key\.age|{WRITES_TO}{REPOSITORY}"
)
# What the file store leaves behind when it is killed in the middle of a write.
_TEMPORARY = r"\.[0-9a-f]{8}\.tmp"

COMMITS = "commits/"
DATA = "data/"
HINTS = "hints/"
VOLUMES = "volumes/"
DUMPS = "dumps/"
HINT_KEY = re.compile(rf"{HINTS}{ATTEMPT}\.jsonl\.zst(?:{_TEMPORARY})?")
COMMIT_KEY = re.compile(rf"{COMMITS}({NAME})\.json")
TEMPORARY_COMMIT_KEY = re.compile(rf"{COMMITS}{NAME}\.json{_TEMPORARY}")
DATA_KEY = re.compile(rf"{DATA}({NAME})/({ATTEMPT})/(?:{FILE})(?:{_TEMPORARY})?")


def check_name(name: str) -> str:
    if name == "latest":
        raise UsageError("'latest' stands for the newest backup. Give the backup's own name.")
    if not isinstance(name, str) or not re.fullmatch(NAME, name):
        raise UsageError(
            f"{name!r} cannot name a backup. Use up to 128 letters, digits, dots, dashes and "
            "underscores, starting with a letter or digit."
        )
    return name


def generated_name(prefix: str) -> str:
    return f"{prefix}-{now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def new_attempt() -> str:
    return f"{now():%Y%m%dT%H%M%SZ}-{secrets.token_hex(8)}"


def commit_key(name: str) -> str:
    return f"{COMMITS}{check_name(name)}.json"


def attempt_prefix(name: str, attempt: str) -> str:
    return f"{DATA}{name}/{attempt}/"
