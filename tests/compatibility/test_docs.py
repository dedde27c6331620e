"""Every `sh` and `python` block of the manual runs, page by page."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kbackup
from kbackup.sandbox import Sandbox
from tests.support import make
from tests.support.kube import Kube, common_tool, tool

pytestmark = pytest.mark.extended

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```(sh|python)\n(?!# \w+\.py)(.*?)```", re.DOTALL)


@pytest.fixture(scope="module")
def shop(minio):
    minio.client.create_bucket(Bucket="acme")
    with Sandbox() as sandbox:
        kube = Kube(sandbox)
        kube.create(kube.new_namespace("shop"), make.deployment("web", labels={"app": "web"}))
        kube.create("shop", make.secret("db"))
        yield kube


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_the_examples_run(page, shop, minio, store, tmp_path):
    kbackup.backup(store, "nightly", cluster=shop.cluster, namespaces="shop")
    folders = [Path(sys.executable).parent, tool("kubectl").parent, os.environ["PATH"]]
    folders += [common_tool(name).parent for name in ("age", "zstd")]
    environment = os.environ | {
        "PATH": os.pathsep.join(map(str, folders)),
        "KUBECONFIG": str(shop.kubeconfig),
        "KUBECACHEDIR": str(tmp_path / "cache"),
        "KBACKUP_STORE": store,
        "AWS_ENDPOINT_URL": minio.endpoint,
    }
    for language, code in BLOCK.findall(page.read_text()):
        python = [sys.executable, "-c", f"import kbackup; store = {store!r}\n{code}"]
        command = python if language == "python" else ["bash", "-ec", code]
        done = subprocess.run(
            command,
            env=environment,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert (done.returncode, "error" in done.stderr) == (0, False), code + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)$", (page.parent / target).read_text())
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]
