"""The entry point: what concerns the process as a whole, and so is no business of the library."""

import gc
import signal
import sys
from typing import NoReturn


def main() -> NoReturn:
    # Imports and indexes make many objects and few cycles. At its default threshold, and again at
    # exit, the collector would spend a tenth of a short run walking them.
    gc.set_threshold(100_000)
    # Kubernetes stops a Pod with SIGTERM, and that should clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from kbackup._cli.app import run

    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
