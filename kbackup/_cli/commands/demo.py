from kbackup._cli.options import OutputFlags
from kbackup._cli.output import print_result


def run(*, flags: OutputFlags = OutputFlags()) -> None:
    """Start a throwaway control plane, and lose a small shop twice: with a backup, and without.

    It never touches your own clusters. The first run fetches about 120 MB from conda-forge.

    Examples:
      kbackup demo
    """
    from kbackup._api.demo import demonstrate

    print_result(demonstrate(flags.progress), flags)
