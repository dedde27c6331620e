"""Running a page's examples in one shell, as a reader with a cluster of their own would.

The context `prod` has examples/shop.yaml, and `staging` is an empty cluster. The bucket is `acme`.
"""

import contextlib
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

from kbackup.sandbox import Sandbox
from tests.manual.pages import ROOT
from tests.support.kube import Kube, common_tool, eventually, tool
from tests.support.object_stores import running_minio

_SECONDS = 240


def run_examples(examples, home):
    """Return each example with its exit status and its output."""
    marker = secrets.token_hex(8)
    script = "".join(f"{each.command}\necho {marker}$?\n" for each in examples)
    shutil.copytree(ROOT / "examples", home / "examples")
    with contextlib.ExitStack() as servers, open(home.parent / "output", "w+") as output:
        environment = _environment(home, script, servers)
        with subprocess.Popen(
            ["bash", "-c", script],
            env=environment,
            cwd=home,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as shell:
            try:
                shell.wait(_SECONDS)
            finally:  # A page may leave a watch running.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        printed = output.read().replace(str(home), "~").replace(sys.prefix, "~/.venv")
    printed = re.sub(r"(?m) +$", "", printed).replace(f"you@{socket.gethostname()}", "you@pc")
    parts = re.findall(rf"(?s)(.*?){marker}(\d+)\n", printed)
    assert len(parts) == len(examples), f"The shell ended early:\n{printed}"
    return [(e, int(status), text) for e, (text, status) in zip(examples, parts, strict=True)]


def faults_of(ran):
    """Describe each example that ends otherwise than the page says."""
    return [
        f"$ {example.command}\n{output}It ended with status {status}."
        for example, status, output in ran
        if _shows_error(output) != _shows_error(example.shown or "")
        or (status and not _shows_error(output) and f"with status {status}" not in example.command)
    ]


def _shows_error(output):
    return bool(re.search(r"(?im)^error\b", output))


def _environment(home, script, servers):
    folders = [Path(sys.executable).parent, tool("kubectl").parent, os.environ["PATH"]]
    folders += [common_tool(name).parent for name in ("age", "zstd")]
    environment = {k: v for k, v in os.environ.items() if k != "KBACKUP_STORE"} | {
        "PATH": os.pathsep.join(map(str, folders)),
        "HOME": str(home),
        "XDG_DATA_HOME": str(home / ".local/share"),
        "XDG_CONFIG_HOME": str(home / ".config"),
        "KUBECONFIG": str(home / "kubeconfig"),
        "LOGNAME": "you",
        "COLUMNS": "100",
        "PYTHONUNBUFFERED": "1",
    }
    names = ["prod", "staging"] if "staging" in script else ["prod"]
    clusters = {name: Kube(servers.enter_context(Sandbox())) for name in names}
    clusters["prod"].run("kubectl", "apply", "-f", ROOT / "examples/shop.yaml")
    eventually(lambda: len(clusters["prod"].names("Pod", "shop")) == 2)
    (home / "kubeconfig").write_text(json.dumps(_kubeconfig(clusters)))
    if "s3://" in script:
        minio = servers.enter_context(running_minio())
        minio.client.create_bucket(Bucket="acme")
        environment["AWS_ENDPOINT_URL"] = minio.endpoint
    return environment


def _kubeconfig(clusters):
    config = {"apiVersion": "v1", "kind": "Config", "current-context": "prod"}
    for part in ("cluster", "user"):
        config[f"{part}s"] = [
            kube.config[f"{part}s"][0] | {"name": name} for name, kube in clusters.items()
        ]
    contexts = [{"name": name, "context": {"cluster": name, "user": name}} for name in clusters]
    return config | {"contexts": contexts}
