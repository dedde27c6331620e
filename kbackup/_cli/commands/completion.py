from typing import Annotated, Literal

from cyclopts import Parameter

from kbackup._cli.command_table import build_app

# Bash splits words at = and :, so that the generated script would miscount after a store's URL.
# With `-o default`, bash offers the names of files where the script offers nothing.
_BASH_ENDING = r"""_kbackup_whole_words() {
  local line=${COMP_LINE:0:COMP_POINT}
  if [[ ${line##* } != *[=:]* ]]; then
    local -a COMP_WORDS
    read -ra COMP_WORDS < <(sed -E 's/( --[a-z-]+)=/\1 /g' <<<"${line% *}")
    local COMP_CWORD=${#COMP_WORDS[@]}
    COMP_WORDS+=("${line##* }")
  fi
  _kbackup "$@"
}
complete -o default ${_kbackup_filenames:+-o filenames} -F _kbackup_whole_words kbackup"""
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
    print({"bash": _BASH_ENDING, "zsh": _ZSH_ENDING}.get(shell, ""))
