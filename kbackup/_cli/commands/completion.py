from typing import Annotated, Literal

from cyclopts import Parameter

from kbackup._cli.command_table import build_app

# The generated script only defines a function, which zsh calls only from a file of that name.
_ZSH_ENDING = """\
compdef _cyclopts_kbackup kbackup
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _cyclopts_kbackup "$@"; fi"""


def run(shell: Annotated[Literal["bash", "zsh", "fish"], Parameter(help="Your shell.")], /) -> None:
    """Print a script that completes commands, options and the names of backups.

    Examples:
      kbackup completion bash >~/.local/share/bash-completion/completions/kbackup
      kbackup completion zsh >~/.zfunc/_kbackup
      kbackup completion fish >~/.config/fish/completions/kbackup.fish
    """
    print(build_app().generate_completion(shell=shell))
    if shell == "zsh":
        print(_ZSH_ENDING)
