"""Reading what a mover printed."""

import enum
import re
from dataclasses import dataclass, field
from typing import Any

import msgspec

from kbackup._base.text import size_text, some_of
from kbackup._kube.manifests import dig
from kbackup._volumes.objects import VolumeError

_CHATTER = re.compile(
    r"restoring <|restoring snapshot|created restic|exit status |repository \w+ opened"
)


class ExitStatus(enum.IntEnum):
    """The exit statuses of mover.sh that have a meaning of their own."""

    SOME_UNREAD = 3
    NOT_EMPTY = 90
    """The volume holds files that the mover must not replace."""
    NOT_BEGUN = 91
    """The mover failed before it wrote anything, or the files are not those that were signed."""
    SQUASHED = 92
    """The file system does not let root be root, and nothing was written."""
    HALF_FILLED = 93
    """The files that it was to keep or to save are those of an unfinished fill."""
    DAMAGED = 94
    """The repository can be opened, but not read whole."""


class HalfFilledError(VolumeError):
    """The files have arrived, but were unfinished when they were saved, and stay marked so."""


@dataclass
class Output:
    """restic's lines, sorted. It prints JSON or text, depending on its version."""

    summary: dict[str, Any] = field(default_factory=dict)
    status: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What mover.sh has noted, such as the kinds of error that it has excused."""

    @classmethod
    def of(cls, text: str) -> "Output":
        output = cls()
        for line in filter(None, map(str.strip, text.splitlines())):
            try:
                message = msgspec.json.decode(line, type=dict[str, Any])
            except msgspec.DecodeError:
                if not (_CHATTER.match(line) or '"message_type":"status"' in line):
                    output.problems.append(line)
            else:
                output._add(message)
        return output

    def _add(self, message: dict[str, Any]) -> None:
        if message.get("message_type") == "summary":
            self.summary = message
        elif message.get("message_type") == "status":
            self.status = message
        elif message.get("message_type") == "note":
            self.notes.append(str(message.get("note")))
        else:
            text = dig(message, "error", "message") or message.get("message")
            self.problems.append(str(text or f"cannot read {message.get('item')}"))

    def noted(self, name: str) -> str:
        """Return the value that mover.sh has noted under this name, or ""."""
        pairs = (note.partition(" ") for note in self.notes)
        return next((value for found, _, value in pairs if found == name), "")

    @property
    def bytes_done(self) -> int:
        return int(self.status.get("bytes_done") or self.status.get("bytes_restored") or 0)

    @property
    def progress(self) -> str:
        total = self.status.get("total_bytes")
        return f"{size_text(self.bytes_done)} of {size_text(total)}" if total else ""

    @property
    def cause(self) -> str:
        return some_of(dict.fromkeys(" ".join(each.split()) for each in self.problems), 4).rstrip(
            "."
        )
