"""What the commands that write a backup share."""

from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import Many, new_passphrase, option

NewName = Annotated[
    str | None, Parameter(help="The new backup's name. By default, made from the time.")
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class EncryptionFlags:
    encrypt_to: Annotated[
        Many, option(help="Encrypt to this age public key.", metavar="AGE_KEY")
    ] = None
    passphrase: Annotated[
        bool, option(help="Encrypt with a passphrase. Setting $KBACKUP_PASSPHRASE does too.")
    ] = False

    def arguments(self) -> dict[str, Any]:
        return {
            "encrypt_to": [key for value in self.encrypt_to or () for key in value.split(",")],
            "passphrase": new_passphrase() if self.passphrase else None,
        }


def summary_of(backup: "kbackup.Backup") -> str:
    from kbackup._base.text import counted
    from kbackup._display.backup_views import size_text, status_of

    traits = [status_of(backup), *(["encrypted"] if backup.encrypted else [])]
    traits += ["not at one moment"] if backup.unpinned else []
    contents = f"{counted(backup.object_count, 'object')}, {size_text(backup.size)}"
    return f"Saved {backup.name} in {backup.store}: {contents}, {', '.join(traits)}."
