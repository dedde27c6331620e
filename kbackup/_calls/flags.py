"""Spelling the flags in a message as Python's arguments."""

import json
import re
import shlex
from collections.abc import Collection, Iterator, Sequence

SWITCHES = frozenset(
    "allow-network allow-unsaved allow-unsigned continuous delete-claims dumps empty-volumes live "
    "no-encryption overwrite-volumes own-series paused prune rebind-volumes recreate-crds "
    "recursive salvage show-secrets skip-forbidden successor wait with-dependencies "
    "with-infrastructure".split()
)
"""The flags that take no value."""

_SAME_NAME = (
    "at audit-log base-every before check claim cluster-name cluster-resources credentials-secret "
    "cron default-namespace deleted-since drill-cron drill-ping encrypt-to encryption-config "
    "exclude existing expect identity image keep-daily keep-hourly keep-last keep-monthly "
    "keep-weekly keep-within key-prefix manager max-age max-delay max-drill-age mover-credentials "
    "mover-endpoint mover-image mover-patch namespace-selector passphrase patch ping push-gateway "
    "rename restore-status retire retire-at run-in safety-store selector since store timeout "
    "trust ttl until user verify-cron verify-ping volume-data writer-for writer-key"
)
_PLURAL = (
    "bypass-webhook disable-plugin exclude-kind exclude-name exclude-namespace exclude-path "
    "exclude-volume helm-release kind label name namespace or-selector transform"
)
ARGUMENTS = {
    **{f"--{each}": each.replace("-", "_") for each in (*SWITCHES, *_SAME_NAME.split())},
    **{f"--{each}": f"{each.replace('-', '_')}s" for each in _PLURAL.split()},
    "--map-host": "host_map",
    "--map-image": "image_map",
    "--map-namespace": "namespace_map",
    "--map-storage-class": "storage_class_map",
    "--as": "name",
    "--context": "context",
    "--kubeconfig": "kubeconfig",
    "-n": "namespaces",
}
"""The argument for each flag."""

PHRASES = {
    "--dry-run": "dry_run=True",
    "--no-dumps": "dumps=False",
    "--no-hooks": "hooks=False",
    "--no-safety": "safety=False",
    "--no-volume-data": "volume_data=False",
    "--keep": "keep_*",
    "--mover": "mover_*",
    "-v": "logging at DEBUG",
}
"""The flags, and families of flags, that have a fixed spelling."""

PROSE = frozenset(
    "and annotate are as deletes file for gives in instead is it lacks leaves must names needs "
    "of on only or restores takes tell that the to too waits with".split()
)
"""The words that go on with the sentence after a flag, and so are not its value."""

_SEPARATORS = {"namespace_map": ":", "storage_class_map": ":", "rename": ":"}
_SEPARATORS |= {"host_map": "=", "image_map": "=", "labels": "="}
_OF_CLUSTER = ("context", "kubeconfig")
_OF_OPEN = ("identity", "trust", "cluster_name", "labels")
# So many characters beside a flag tell whether it is the one in someone else's text.
_CONTEXT = 12

_FLAG = re.compile(r"(?P<article>\ba )?(?<![^\s(])(?P<flag>--[a-z]+(?:-[a-z]+)*|-[nv])(?![\w=/-])")
_VALUE = re.compile(r""" ('[^']*'|[^\s(`-]\S*?)(?=[.,;:)]*(?:\s|$))""")
_QUOTED = re.compile(r"""`[^`]*`|(?<!\w)'[^']*'(?!\w)|(?<!\w)"[^"]*"(?!\w)""")
_COMMANDS = (
    "backup copy delete diff drill export files get history import keygen list log prune rescue "
    "restore restores revert schedule show status undo verify watch"
)
_COMMAND = re.compile(
    rf"(?<![\w/.-])(?:kubectl|helm|oc|kbackup (?:{_COMMANDS.replace(' ', '|')})) .*?(?=[.;] |$)",
    re.MULTILINE,
)


def with_arguments(
    message: str,
    parameters: Collection[str] = (),
    given: Sequence[str] = (),
    verbatim: Sequence[str] = (),
) -> str:
    """Return the message with `existing="update"` for `--existing update`, and so on.

    Quotations, shell commands and unknown flags stay. So do the strings that the caller has
    `given`, and any part of the `verbatim` texts of others. `parameters` are those of the call.
    """
    kept, parts, done, named = list(_kept_spans(message, given)), [], 0, []
    for found in _FLAG.finditer(message):
        flag, (start, end) = found["flag"], found.span("flag")
        if start < done or not (flag in ARGUMENTS or flag in PHRASES):
            continue
        if any(first <= start and end <= last for first, last in kept):
            continue
        if _is_from(verbatim, message, start, end):
            continue
        spelled, end = _spelled(flag, message, end)
        has_noun = message.startswith((" file", " rule"), end)
        parts += [message[done : start if has_noun else found.start()], spelled]
        done = end
        named.append(ARGUMENTS.get(flag))
    return "".join([*parts, message[done:], _where_to_give(named, parameters)])


def _kept_spans(message: str, given: Sequence[str]) -> Iterator[tuple[int, int]]:
    own = (re.compile(re.escape(text)) for text in given if "-" in text and text in message)
    for pattern in (_QUOTED, _COMMAND, *own):
        yield from (found.span() for found in pattern.finditer(message))


def _is_from(texts: Sequence[str], message: str, start: int, end: int) -> bool:
    """Return whether a flag lies in one of the texts, of which the message may have only a part."""
    sides = message[max(0, start - _CONTEXT) : end], message[start : end + _CONTEXT]
    telling = [side for side in sides if len(side) == end - start + _CONTEXT]
    return any(
        any(side in text for side in telling)
        or (" " in text and 0 <= message.find(text, max(0, end - len(text))) <= start)
        for text in texts
    )


def _spelled(flag: str, message: str, end: int) -> tuple[str, int]:
    """Return the argument for a flag that ends here, and where the flag's value ends."""
    if flag in PHRASES:
        return PHRASES[flag], end
    name = ARGUMENTS[flag]
    if flag[2:] in SWITCHES:
        return f"{name}=True", end
    value, found = "", _VALUE.match(message, end)
    if found and found[1] not in PROSE:
        value, end = _literal(name, found[1]), found.end()
    if name in _OF_CLUSTER:
        return f"cluster=Cluster({name}={value or '...'})", end
    return f"{name}={value}", end


def _literal(name: str, word: str) -> str:
    if re.fullmatch(r"[A-Z_]+", word):  # A placeholder, such as FILE.
        return word
    if word.startswith("'") and word.count("'") == 2:
        word = shlex.split(word)[0]
    old, separator, new = word.rpartition(_SEPARATORS.get(name, "\0"))
    if name.startswith("keep_") and word.isdecimal():
        return word
    return json.dumps({old: new} if separator else word, ensure_ascii=False)


def _where_to_give(named: list[str | None], parameters: Collection[str]) -> str:
    """Say so if the call takes its Backup as it was opened, and so lacks an argument."""
    if not parameters or "store" in parameters:
        return ""
    lacking = [f"{name}=" for name in _OF_OPEN if name in named and name not in parameters]
    return f" It is kbackup.open() that takes {' and '.join(lacking)}." if lacking else ""
