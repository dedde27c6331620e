"""Copying the sandbox's programs into a folder on the PATH. The Dockerfile runs this."""

import os
import shutil
import sys
import tempfile

from kbackup.sandbox._binaries import control_plane

if __name__ == "__main__":
    version, folder = sys.argv[1:]
    # The packages have many other programs, which would only make the image larger.
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("KBACKUP_CACHE", cache)
        for program in control_plane(version, True, None).values():
            shutil.copy(program, folder)
