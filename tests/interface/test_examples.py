"""The manual's first examples print what it says they do. tests/compatibility runs them all."""

import re
import shlex
from pathlib import Path

import pytest

import kbackup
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


def test_browsing_and_bringing_back(blocks, cli, source, ns, save, store):
    save("nightly")
    listed, shown, got, history = (
        cli(*words).out for words in commands(blocks("docs/recovery.md", "sh")[0])
    )
    assert re.search(r"nightly +complete", listed)
    assert re.search(rf"(?s)^Backup nightly +complete.*{ns} .*1 Deployment", shown)
    assert re.search(r"(?s)kind: Deployment\n.* name: web\n", got)
    assert re.search(r"added .* nightly", history)
    source.delete("Deployment", ns, "web")
    source.delete("ConfigMap", ns, "settings")
    exec(blocks("docs/recovery.md", "python")[0], {"kbackup": kbackup, "store": store})
    assert source.names("Deployment", ns) == ["web"]
    assert "settings" not in source.names("ConfigMap", ns)
