import contextlib
import json
import secrets

import pytest

import kbackup
from kbackup.sandbox import Sandbox
from tests.support import make
from tests.support.kube import Kube, eventually


@pytest.fixture(scope="session")
def audit_log(tmp_path_factory):
    return tmp_path_factory.mktemp("audit") / "audit.log"


@pytest.fixture(scope="session")
def audited(audit_log):
    """A cluster whose API server logs every write, and in the namespace `exact` its answer too."""
    writes = ["create", "update", "patch", "delete", "deletecollection"]
    rules = [
        {"level": "RequestResponse", "verbs": writes, "namespaces": ["exact"]},
        {"level": "Metadata", "verbs": writes},
    ]
    policy = audit_log.with_name("policy.json")
    policy.write_text(
        json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules})
    )
    flags = [f"--audit-log-path={audit_log}", f"--audit-policy-file={policy}"]
    with Sandbox(api_server_flags=flags) as sandbox:
        yield Kube(sandbox)


@pytest.fixture(scope="session")
def script(audited):
    """The same cluster, as another user."""
    audited.create("default", make.account("script"))
    subject = make.subject("default", "script")
    audited.create(
        None,
        make.binding("script", "ClusterRole", "cluster-admin", subject, kind="ClusterRoleBinding"),
    )
    kube = Kube(audited.sandbox)
    kube.token = audited.token_of("default", "script")
    return kube


@pytest.fixture
def ns(audited):
    return audited.new_namespace(f"t{secrets.token_hex(4)}")


class Recording:
    """A running watch."""

    def __init__(self, watcher):
        self._watcher = watcher

    @property
    def backup(self):
        return self._watcher.flush()

    def moment(self):
        """Returns a covered moment that lies after every change so far."""
        return self.backup.coverage[-1][1]

    def has(self, matches):
        eventually(lambda: any(map(matches, kbackup.log(self.backup, allow_partial=True).items)))


@pytest.fixture
def record(audited, store, ns):
    with contextlib.ExitStack() as running:

        def start(**arguments):
            kinds = ["cm", "secret", "deploy", "rs", "svc", "pvc", "sa"]
            defaults = {"namespaces": f"{ns}*", "max_delay": "0.2s", "cluster": audited.cluster}
            watcher = kbackup.watch(store, "live", **defaults | {"kinds": kinds} | arguments)
            return Recording(running.enter_context(watcher))

        yield start
