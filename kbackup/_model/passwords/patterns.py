"""Passwords within a text of any format: a URL, a command, a script or a file of settings.

Each repetition is bounded or can begin in one place only, so that time stays linear.
"""

import base64
import binascii
import re
from collections.abc import Iterator

from kbackup._model.passwords.names import Meaning, is_secret_value, meaning_of

Span = tuple[int, int]

# Each of these has the secret in its last group that matches.
_BY_SHAPE = [
    re.compile(pattern)
    for pattern in (
        r"(?s)-----BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY[A-Z ]{0,10}-----\s*+(.*?)(?:\n?-----END|\Z)",
        # user:password@ in a URL. The password may hold any character, but a port is none.
        r"""://[^\s/:"]{0,200}:(?!\d+[/?#,])([^\s"]{1,500})@(?!sha256:)""",
        # A token in the place of the user, as in Sentry's and GitHub's URLs.
        r"""https?://([^\s/:@"]{12,500}):?@""",
        # The same without a scheme, as Go's and Oracle's drivers take it.
        r"""(?<![\w/:.-])[\w.-]++:(?!//)([^\s"]{1,200})@(?!sha256:)(?:tcp\(|unix\(|[\w.-]*+[:/]\w)""",
        r"""jdbc:oracle:\w+:[\w$#]+/([^\s"]{1,200})@""",
        r"""(?i)[?&](?:key|code|sig|signature|x-amz-signature|x-goog-signature)=([^\s&#"']+)""",
        r"(?:hooks\.slack\.com/\w+|discord(?:app)?\.com/api/webhooks|office\.com/webhook\w*)/([\w/@-]+)",
        r"api\.telegram\.org/bot([\w:-]+)",
        r"\b(?:Bearer|Basic) +(?![A-Za-z][a-z]*\b(?![+/=.~-]))([\w+/=.~-]{8,})",
        r"(?<![\w-])(eyJ[\w-]{8,}+\.eyJ[\w-]++\.[\w-]+)",
        r"\b((?:gh[pousr]_|github_pat_|glpat-|xox[abps]-|[sr]k_live_|AGE-SECRET-KEY-)[\w-]{10,})",
        r"""\bcurl\b[^\n]{0,500}? (?:-u ?|--user[ =])["']?[^\s:]{1,200}:([^\s"']+)""",
        r"""\b(?:mysql|mariadb)[^\n]{0,500}? -p("[^"\n]*"|'[^'\n]*'|\S+)""",
        r"""\b(?:redis-cli\b[^\n]{0,500}? -a|sshpass -p) ?("[^"\n]*"|'[^'\n]*'|\S+)""",
        r"\bmachine +\S+\s+login +\S+\s+password +(\S+)",
        r"(?i)\bidentified (?:with \w+ )?by +'([^'\n]*)",
    )
]

_NAME = r"(?<![\w.-])(?P<name>[\w.-]++)"
_END_OF_NAME = r"""(?:\\*+["'])?\]?"""
# Each of these ends where a value begins.
_ASSIGNMENT = re.compile(rf"{_NAME}{_END_OF_NAME}[ \t]*+(?:=>|:=|=|:(?!//))[ \t]*+")
_BY_NAME = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        # --password x
        r"(?<![\w-])--?(?P<name>\w[\w.-]*+)(?:[ \t]++|[ \t]*+\\\n\s*+)(?![-\\])",
        # requirepass x, alone on its line, and PASSWORD 'x'
        r"^[ \t]*+(?P<name>[\w.-]++)(?<!_pass)[ \t]++(?=[^\s=:{]\S*+[ \t\r]*+$)",
        rf"""{_NAME}[ \t]++(?=["'])""",
        # define('PASSWORD', 'x')
        r"""\(\s*+["'](?P<name>[\w.-]++)["'],\s*+(?=["'])""",
        # A name and a value side by side, in XML or in YAML that is a template.
        r"""\b(?:name|key)["']?[ \t]*+[=:>][ \t]*+["']?(?P<name>[\w.-]++)["']?(?:</\w+>)?"""
        r"""[\s,]*+[<"']?value["']?[ \t]*+[=:>][ \t]*+""",
    )
]
_ELEMENT = re.compile(
    r"<(?P<name>[\w.:-]++)(?:\s[^<>]{0,200})?>(<!\[CDATA\[[^\n]{0,500}?\]\]>|[^<]++)</"
)

_QUOTED = re.compile(
    r'''(?s)"""(.*?)(?:"""|\Z)|\'\'\'(.*?)(?:\'\'\'|\Z)'''
    r"""|"((?:[^"\\\n]|\\.)*+)"|'((?:[^'\n]|'')*+)'|\\++"([^\n]*?)(?:\\+"|$)"""
)
_FIRST_WORD = re.compile(r"""\\*+["']?([\w+/.-]{1,200})""")
_REST_OF_LINE = re.compile(r"[^\r\n]*+")
# Up to the next setting of a query or a connection string.
_WITHIN_LINE = re.compile(r"""(?:\{\{[^{}\n]*\}\}|(?![&;][\w .-]{1,40}=|</|["'][,}\]\s])\S)*+""")
_STARTS_LINE = re.compile(r"""[ \t#;/-]*+(?:(?:export|set|ENV) +)?["']?""")
_BLOCK_MARK = re.compile(r"[|>][-+0-9]{0,2}[ \t]*")
_BASE64 = re.compile(r"(?<![\w+/])[A-Za-z0-9+/]{24,}+={0,2}")


def spans_in(text: str) -> Iterator[Span]:
    """Yield the spans of the secrets in a text. They are in no order, and may overlap."""
    yield from _plain_spans(text)
    for found in _BASE64.finditer(text):
        if _encodes_secret(found[0]):
            yield found.span()


def _plain_spans(text: str) -> Iterator[Span]:
    for pattern in _BY_SHAPE:
        for found in pattern.finditer(text):
            if is_secret_value(found[1].strip("\"'"), Meaning.PASSWORD):
                yield found.span(1)
    for found in _ELEMENT.finditer(text):
        if is_secret_value(found[2], meaning_of(found["name"])):
            yield found.span(2)
    for pattern in (_ASSIGNMENT, *_BY_NAME):
        yield from _named_spans(text, pattern)


def _named_spans(text: str, pattern: re.Pattern[str]) -> Iterator[Span]:
    reached = 0
    for found in pattern.finditer(text):
        meaning = meaning_of(found["name"])
        if found.end() <= reached or not meaning.may_hide or _is_part_of_identifier(text, found):
            continue
        if meaning is Meaning.REFERENCE:
            word = _FIRST_WORD.match(text, found.end())
            if not (word and is_secret_value(word[1], meaning)):
                continue
        start, reached = _value_after(text, found, pattern is _ASSIGNMENT)
        if is_secret_value(text[start:reached], meaning):
            yield start, reached


def _is_part_of_identifier(text: str, found: re.Match[str]) -> bool:
    """Return whether a matched `name:` is part of an image, a host or an ARN.

    Examples are example.com/token:1.2, auth:8080 and secret:name.
    """
    is_bare_colon = found[0] == f"{found['name']}:"
    return is_bare_colon and (
        text[found.start() - 1 : found.start()] in ("/", ":", "@")
        or bool(re.match(r"v?\d[\d.]{0,9}(?![^\s/,\"'])", text[found.end() :][:12]))
    )


def _value_after(text: str, found: re.Match[str], may_fill_line: bool) -> Span:
    at = found.end()
    if quoted := _QUOTED.match(text, at):
        return quoted.span(quoted.lastindex or 0)
    if (
        re.match(r"""[{\[]\s*(?:["'\\{\[\]}]|\Z|\w+: )""", text[at : at + 80])
        and text[at : at + 2] != "{{"
    ):
        return at, at  # An object or a list, whose parts have names of their own.
    # A name is seldom this far into a line that it begins.
    head = text[max(found.start() - 200, 0) : found.start()].rpartition("\n")[2]
    fills_line = may_fill_line and _STARTS_LINE.fullmatch(head)
    value = (_REST_OF_LINE if fills_line else _WITHIN_LINE).match(text, at)
    assert value
    if _BLOCK_MARK.fullmatch(value[0]):
        indented = re.compile(rf"(?:\r?\n(?:[ \t]{{{len(head) + 1}}}[^\r\n]*+|(?=\r?\n)))*+")
        block = indented.match(text, value.end())
        assert block
        return block.end() - len(block[0].lstrip()), block.end()
    return value.span()


def _encodes_secret(word: str) -> bool:
    """Return whether base64 holds a text with a secret, or gzip, as Helm's Secrets do."""
    if word.startswith("H4sI"):
        return True
    try:
        text = base64.b64decode(word.rstrip("=") + "==").decode()
    except (binascii.Error, UnicodeDecodeError):
        return False
    return any(_plain_spans(text))
