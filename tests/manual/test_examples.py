"""The manual's examples run, page by page, and its links lead somewhere."""

import re

import pytest

from tests.manual.pages import PAGES, ROOT, examples_in
from tests.manual.running import faults_of, run_examples

# Each page takes a cluster of its own, so CI has time only for those that a newcomer reads first.
_FIRST = ("README.md", "docs/emergency.md", "docs/start/", "docs/python/automation.md")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.extended
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[] if name_of(page).startswith(_FIRST) else [pytest.mark.slow])
        for page in PAGES
        if examples_in(page.read_text())
    ],
    ids=name_of,
)
def test_the_examples_run(page, tmp_path):
    faults = faults_of(run_examples(examples_in(page.read_text()), tmp_path / "home"))
    assert not faults, "\n\n".join(faults)


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=name_of
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https://)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)$", (page.parent / target).read_text())
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]
