"""The package as users get it. Only its dependencies are borrowed from the tests' environment."""

import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support import make
from tests.support.kube import common_tool
from tests.support.marks import slow

pytestmark = pytest.mark.extended

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None):
    path = {"PATH": f"{os.environ['PATH']}{os.pathsep}{common_tool('git').parent}"}
    environment = os.environ | path | {"PYTHONPATH": ""}
    done = subprocess.run(
        list(map(str, command)), env=environment, cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def install(tmp_path):
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    # A path in a .pth file is not searched for more of them, so the editable install stays out.
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])

    def install(source):
        flags = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"]
        run(python, "-m", "pip", "install", *flags, source)
        return python

    return install


@pytest.fixture
def project(tmp_path):
    ignored = shutil.ignore_patterns(".venv", ".git", "__pycache__", ".*_cache", "node_modules")
    return shutil.copytree(ROOT, tmp_path / "project", ignore=ignored)


def wheel_of(project):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", project / "dist", project)
    return next((project / "dist").glob("kbackup_k8s-*.whl"))


def git_url_of(project):
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run(
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            *command,
            cwd=project,
        )
    return f"git+{project.as_uri()}"


@pytest.mark.parametrize("package", [wheel_of, slow(git_url_of)])
def test_an_installed_copy_backs_up_and_restores(
    source, target, ns, install, project, tmp_path, package
):
    source.create(ns, make.config_map("c"))
    python = install(package(project))
    shutil.rmtree(project)
    where = run(
        python,
        "-c",
        "import kbackup, kbackup_plugins.helm as h; print(kbackup.__file__, h.__file__)",
        cwd=tmp_path,
    )
    assert all(path.startswith(str(tmp_path / "env")) for path in where.split())
    (tmp_path / "script.py").write_text("import kbackup\nreveal_type(kbackup.keygen('key'))\n")
    assert 'str"' in run(python, "-m", "mypy", "--strict", "script.py", cwd=tmp_path)
    run(
        python.with_name("kbackup"),
        "backup",
        "-n",
        ns,
        "--store",
        "s",
        "--kubeconfig",
        source.kubeconfig,
        cwd=tmp_path,
    )
    run(
        python,
        "-m",
        "kbackup",
        "restore",
        "latest",
        "--store",
        "s",
        "--kubeconfig",
        target.kubeconfig,
        cwd=tmp_path,
    )
    assert target.get("ConfigMap", ns, "c")


@pytest.mark.slow
def test_the_outside_plugin_of_the_docs_is_found_and_used(
    source, target, ns, install, project, tmp_path
):
    plugin = tmp_path / "plugin"
    plugin.mkdir()
    blocks = (ROOT / "docs/project/plugins.md").read_text().split("```")[1::2]
    for block in blocks:
        _, first_line, rest = block.split("\n", 2)
        if first_line.startswith("# ") and first_line.endswith((".py", ".toml")):
            (plugin / first_line[2:]).write_text(rest)
    install(wheel_of(project))
    python = install(plugin)
    source.create(ns, make.config_map("c", annotations={"acme.example.com/lease": "42"}))
    store = ["--store", f"sqlite://{tmp_path}/backups.db"]
    run(
        python,
        "-m",
        "kbackup",
        "backup",
        "-n",
        ns,
        *store,
        "--kubeconfig",
        source.kubeconfig,
        cwd=tmp_path,
    )
    restore = [
        python,
        "-m",
        "kbackup",
        "restore",
        "latest",
        *store,
        "--kubeconfig",
        target.kubeconfig,
    ]
    assert "acme: " not in run(*restore, "--dry-run", "--disable-plugin", "acme", cwd=tmp_path)
    assert "acme: its lease is taken anew" in run(*restore, cwd=tmp_path)
    assert "annotations" not in target.get("ConfigMap", ns, "c")["metadata"]
    assert " passed" in run(python, "-m", "pytest", "-q", "test_store.py", cwd=plugin)
