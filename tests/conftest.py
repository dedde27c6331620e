import gc
import json
import logging
import os
import secrets
import signal
import tempfile
from dataclasses import dataclass

import platformdirs
import pytest
from hypothesis import settings

from kbackup._cli.app import run
from kbackup.sandbox import Sandbox
from kbackup.sandbox._processes import Processes
from tests.support.kube import Kube
from tests.support.proxy import Proxy
from tests.support.signing import Keys

pytest_plugins = ["tests.support.object_stores"]
# These run only when named: `make test-node` needs QEMU, and `make test-browser` Chromium.
collect_ignore = ["node", "browser"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=150, database=None
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Nothing may find the user's clusters, keys or clouds. Only the download cache is shared."""
    # A shell's background job ignores SIGINT, and so would each command that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.setdefault("KBACKUP_CACHE", platformdirs.user_cache_dir("kbackup"))
    kept = ("KBACKUP_CACHE", "KBACKUP_SANDBOX_BIN")
    for name in list(os.environ):
        ours = name.startswith(("AWS_", "AZURE_", "GOOGLE_", "KUBERNETES_", "KBACKUP_", "HELM_"))
        if (ours and name not in kept) or name == "KUBEBUILDER_ASSETS":
            del os.environ[name]
    empty = tempfile.TemporaryDirectory(prefix="kbackup-tests-")
    config.add_cleanup(empty.cleanup)
    os.environ.update(
        KUBECONFIG=f"{empty.name}/no-kubeconfig",
        XDG_DATA_HOME=f"{empty.name}/data",
        XDG_CONFIG_HOME=f"{empty.name}/config",
        KBACKUP_STORE=f"{empty.name}/store",
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing-secret",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_CONFIG_FILE=f"{empty.name}/no-config",
        AWS_SHARED_CREDENTIALS_FILE=f"{empty.name}/no-credentials",
        AWS_EC2_METADATA_DISABLED="true",
        CLOUDSDK_CONFIG=f"{empty.name}/no-gcloud",
        NO_GCE_CHECK="true",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if item.get_closest_marker("slow_after_first") and not item.get_closest_marker("slow"):
            if item.function in seen:
                item.add_marker("slow")
            seen.add(item.function)


@pytest.fixture(scope="session", autouse=True)
def _less_garbage_collection():
    """The servers and this process would spend much of the run on it."""
    start = Processes.start

    def start_tuned(self, name, command, environment=None):
        start(self, name, command, {"GOGC": "300", **(environment or {})})

    gc.set_threshold(50_000)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Processes, "start", start_tuned)
        yield


@pytest.fixture(scope="session")
def source():
    """A cluster with live controllers, shared by the tests of one worker."""
    with Sandbox(controller_flags=["--pvclaimbinder-sync-period=1s"]) as sandbox:
        yield Kube(sandbox)


@pytest.fixture(scope="session")
def target():
    """Another, with other ranges for Services, and as strict about owners as OpenShift."""
    flags = ["--service-cluster-ip-range=127.97.0.0/16", "--service-node-port-range=30000-32000"]
    flags.append("--enable-admission-plugins=OwnerReferencesPermissionEnforcement")
    with Sandbox(
        api_server_flags=flags, controller_flags=["--pvclaimbinder-sync-period=1s"]
    ) as sandbox:
        yield Kube(sandbox)


@pytest.fixture
def ns(source):
    """A new namespace in the source. Its name also keeps cluster-scoped names apart."""
    return source.new_namespace(f"t{secrets.token_hex(4)}")


@pytest.fixture
def store(tmp_path):
    return str(tmp_path / "store")


@pytest.fixture
def keys(tmp_path):
    return Keys(tmp_path / "keys")


@pytest.fixture
def save(source, store, ns):
    import kbackup

    def save(name=None, store=store, **arguments):
        return kbackup.backup(
            store, name, **{"cluster": source.cluster, "namespaces": ns} | arguments
        )

    return save


@pytest.fixture
def proxy(tmp_path):
    started = []

    def start(kube):
        started.append(Proxy(kube, tmp_path / f"proxied-{len(started)}"))
        return started[-1]

    yield start
    for each in started:
        each.close()


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, store, monkeypatch):
    """Runs a command in this process, on the test's own store."""
    monkeypatch.setenv("KBACKUP_STORE", store)
    log = logging.getLogger("kbackup")

    def cli(*arguments, on=None):
        capsys.readouterr()
        log.setLevel(logging.INFO)
        status = run([*map(str, arguments), *(["--kubeconfig", str(on.kubeconfig)] if on else [])])
        return Ran(status, *capsys.readouterr())

    yield cli
    log.setLevel(logging.NOTSET)
