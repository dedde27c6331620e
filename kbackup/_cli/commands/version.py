from kbackup._version import __version__


def run() -> None:
    """Print kbackup's version.

    Examples:
      kbackup version
    """
    print(__version__)
