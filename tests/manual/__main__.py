"""Run the examples of pages of the manual, and write their real output into the pages."""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from tests.conftest import pytest_configure
from tests.manual.pages import examples_in, with_outputs
from tests.manual.running import faults_of, run_examples


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.manual", description=__doc__)
    parser.add_argument("pages", nargs="+", type=Path)
    pages, faults = parser.parse_args().pages, []
    with contextlib.ExitStack() as cleanups:
        pytest_configure(SimpleNamespace(add_cleanup=cleanups.callback))
        for page in pages:
            text = page.read_text()
            if examples := examples_in(text):
                home = Path(cleanups.enter_context(tempfile.TemporaryDirectory()), "home")
                ran = run_examples(examples, home)
                faults += [f"{page}:\n{fault}" for fault in faults_of(ran)]
                if not faults_of(ran) and page.read_text() == text:
                    page.write_text(with_outputs(text, ran))
    sys.exit("\n\n".join(faults) or None)


if __name__ == "__main__":
    main()
