"""The README's first examples print what it says they do. tests/manual runs the manual's."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support import make

ROOT = Path(__file__).parents[2]


@pytest.fixture
def blocks(source, ns, store, monkeypatch):
    """A page's blocks of one language, aimed at this test's namespace and store."""
    monkeypatch.setenv("KUBECONFIG", str(source.kubeconfig))
    source.create(ns, make.deployment("web"), make.config_map("settings"))

    def blocks(page, language):
        text = (ROOT / page).read_text().replace("s3://acme/prod", store).replace("shop", ns)
        return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)

    return blocks


def commands(block):
    return [shlex.split(line, comments=True)[1:] for line in block.splitlines()]


def test_the_readmes_commands(blocks, cli, source, ns):
    backup, diff, dry_run, restore = commands("".join(blocks("README.md", "sh")))
    assert re.fullmatch(r"Saved monday in .*: \d+ objects, .*, complete\.\n", cli(*backup).out)
    source.delete("ConfigMap", ns, "settings")
    assert re.search(rf"removed +ConfigMap +{ns} +settings", cli(*diff).out)
    created = rf"create +ConfigMap +{ns} +settings"
    assert re.search(rf"(?s)nothing was changed.*{created}", cli(*dry_run).out)
    assert "settings" not in source.names("ConfigMap", ns)
    assert re.search(rf"(?s)^Restore of monday +complete.*{created}", cli(*restore).out)
    assert "settings" in source.names("ConfigMap", ns)


def test_the_readmes_program(blocks, source, ns):
    names = {}
    exec(blocks("README.md", "python")[0], names)
    assert names["report"].complete
    assert source.names("Deployment", f"{ns}-copy") == ["web"]
