from typing import Annotated

from cyclopts import Parameter

from kbackup._base.errors import UsageError, suggestion
from kbackup._cli.command_table import COMMANDS, build_app


def run(
    command: Annotated[str, Parameter(help="By default, all.", show_default=False)] = "", /
) -> None:
    """Describe a command and its options.

    Examples:
      kbackup help restore
    """
    if command and command not in COMMANDS:
        raise UsageError(f"There is no command {command!r}.{suggestion(command, COMMANDS)}")
    build_app(command).help_print([command] if command else [])
