"""Run a node and MinIO for trials by hand, until Ctrl-C or a kill."""

import argparse
import contextlib
import os
import shlex
import signal
from urllib.parse import urlsplit

from tests.node.cluster import running_node
from tests.support.kube import tool
from tests.support.object_stores import running_minio

_VARIABLES = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "KBACKUP_VOLUME_PASSWORD": "correct horse",
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.node", description=__doc__)
    parser.add_argument("--enforce-policies", action="store_true", help="enforce NetworkPolicies")
    arguments = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(_VARIABLES)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        running_minio() as minio,
        running_node(urlsplit(minio.endpoint).port) as node,
        node.enforcing_policies() if arguments.enforce_policies else contextlib.nullcontext(),
    ):
        print(_settings(node), flush=True)
        while True:
            signal.pause()


def _settings(node):
    """Lines for a shell to run."""
    variables = {"KUBECONFIG": node.kube.kubeconfig, "KBACKUP_STORE": node.s3.url(), **_VARIABLES}
    variables["MOVER_FLAGS"] = f"--mover-image {node.image} --mover-endpoint {node.mover_endpoint}"
    classes = node.storage_class, node.immediate_class, node.retaining_class
    lines = [
        *(f"export {name}={shlex.quote(str(value))}" for name, value in variables.items()),
        f'export PATH={shlex.quote(str(tool("kubectl").parent))}:"$PATH"',
        f"# Images: {node.image}, {node.new_image}, {node.postgres_image}",
        f"# Storage classes: {', '.join(classes)}",
        f"# The guest's console: {node.console}",
        f"# The node is ready. End it with Ctrl-C, or with: kill {os.getpid()}",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    main()
