"""Running a kubeconfig's credential plugin."""

import base64
import codecs
import json
import os
import subprocess
import sys
import threading
from typing import Any

from kbackup._base.errors import ClusterError
from kbackup._base.stopping import abortable
from kbackup._base.wording import note_verbatim
from kbackup._cluster.kubeconfig import pem

SILENT_SECONDS = 180
# A plugin that has said something, or has the terminal, may be waiting for a person to sign in.
_SIGN_IN_SECONDS = 900
_KEPT_CHARACTERS = 500


def run_plugin(plugin: dict[str, Any], cluster: dict[str, Any]) -> bytes:
    """Run the plugin and return its standard output. Its standard error is relayed as it comes."""
    command = plugin.get("command") or ""
    interactive = plugin.get("interactiveMode") != "Never" and bool(sys.stdin) and os.isatty(0)
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    environment = {item["name"]: str(item["value"]) for item in plugin.get("env") or ()}
    relay = _Relay()
    try:
        process = subprocess.Popen(
            [command, *map(str, plugin.get("args") or ())],
            env=os.environ | environment | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if interactive else relay.pipe,
        )
    except OSError as error:
        hint = note_verbatim(str(plugin.get("installHint") or ""))
        raise _failure(command, f"could not be run: {error.strerror}. {hint}") from None
    except ValueError as error:
        raise _failure(command, f"could not be run: {error}.") from None
    finally:
        os.close(relay.pipe)
    with process:
        try:
            with abortable(process.kill):
                output = _output_of(process, interactive, relay)
        except subprocess.TimeoutExpired as error:
            raise _failure(command, f"gave no answer in {error.timeout:.0f} seconds.") from None
        finally:
            process.kill()
    if process.returncode:
        raise _failure(command, f"failed with status {process.returncode}. {relay.last_words()}")
    return output


class _Relay:
    """Copies a pipe to `sys.stderr`, because a notebook does not show the process's own stderr."""

    def __init__(self) -> None:
        self._reading, self.pipe = os.pipe()
        self.said = ""
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    def last_words(self) -> str:
        self._thread.join(1)  # A browser that the plugin started may keep the pipe open.
        return note_verbatim(self.said.strip())

    def _copy(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with open(self._reading, "rb", buffering=0) as pipe:
            while data := pipe.read(4096):
                text = decoder.decode(data)
                self.said = (self.said + text)[-_KEPT_CHARACTERS:]
                if sys.stderr:
                    print(text, end="", file=sys.stderr, flush=True)


def _output_of(process: "subprocess.Popen[bytes]", interactive: bool, relay: _Relay) -> bytes:
    try:
        return process.communicate(timeout=SILENT_SECONDS)[0]
    except subprocess.TimeoutExpired:
        if not (interactive or relay.said):
            raise
    return process.communicate(timeout=_SIGN_IN_SECONDS)[0]


def _failure(command: str, cause: str) -> ClusterError:
    return ClusterError(f"The credential plugin {command!r} {cause}".strip())


def _cluster_info(cluster: dict[str, Any]) -> dict[str, Any]:
    shared = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
    info = {name: cluster[name] for name in shared if name in cluster}
    if authority := pem(cluster, "certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    for extension in cluster.get("extensions") or ():
        if extension.get("name") == "client.authentication.k8s.io/exec":
            info["config"] = extension.get("extension")
    return info
