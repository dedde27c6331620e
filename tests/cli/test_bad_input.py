"""Bad input raises a kbackup.Error that names the cause, never a bare exception."""

import inspect
import io
import itertools
import json
import sys

import pytest

import kbackup
from kbackup._cli.command_table import build_app
from kbackup._cluster.cluster import client_of
from kbackup.sandbox import Sandbox
from kbackup.stores import FileStore, MemoryStore
from tests.support import make
from tests.support.offline import imported

WRONG_TYPES = [7, float("nan"), b"x", [7], {7: "a"}, {"a": 7}, object(), None]
BAD_TEXTS = ["\0", "\udcff", "~no-such-user/x"]
BINARY = bytes(range(128, 256))
CONFIG_MAP = make.config_map("c", meta={"namespace": "a"})


@pytest.fixture
def calls(source, ns, tmp_path, monkeypatch):
    """Makes each public call with good arguments, on a new store."""
    monkeypatch.chdir(tmp_path)
    encrypted, numbers = MemoryStore(), itertools.count()
    imported(encrypted, "b", CONFIG_MAP, encrypt_to=kbackup.keygen("key"))
    cluster = source.cluster
    live = {"cluster": cluster, "namespaces": ns, "kinds": "cm"}

    def calls():
        store, file = MemoryStore(), f"new{next(numbers)}"
        backup = imported(store, "b", CONFIG_MAP)
        stream = io.BytesIO(json.dumps(make.config_map("c")).encode())
        return {
            "backup": (kbackup.backup, {"store": store, **live}),
            "backups": (kbackup.backups, {"store": store}),
            "copy": (kbackup.copy, {"backup": backup, "to": MemoryStore()}),
            "delete": (kbackup.delete, {"store": store, "name": "b"}),
            "diff": (kbackup.diff, {"first": backup, "second": backup}),
            "export": (kbackup.export, {"backup": backup, "folder": file}),
            "history": (kbackup.history, {"store": store, "reference": "cm/c", "namespace": "a"}),
            "import": (kbackup.import_backup, {"source": stream, "store": store}),
            "keygen": (kbackup.keygen, {"file": file}),
            "open": (kbackup.open, {"store": store, "name": "b"}),
            "plan": (kbackup.plan, {"backup": backup, "cluster": cluster}),
            "prune": (kbackup.prune, {"store": store}),
            "restore": (kbackup.restore, {"backup": backup, "cluster": cluster, "dry_run": True}),
            "restores": (kbackup.restores, {"store": store}),
            "undo": (kbackup.undo, {"store": store, "cluster": cluster}),
            "rescue": (kbackup.rescue, {"store": store, **live, "before": "no-such-kind/c"}),
            "schedule": (
                kbackup.schedule,
                {
                    "store": "s3://a/b",
                    "name": "n",
                    "image": "i",
                    "cron": "@daily",
                    "no_encryption": True,
                },
            ),
            "verify": (kbackup.verify, {"store": encrypted, "name": "b", "identity": "key"}),
            "watch": (kbackup.watch, {"store": store, "name": "w", **live}),
            "get": (backup.get, {"reference": "cm/c"}),
            "objects": (backup.objects, {}),
            "Cluster": (kbackup.Cluster, {"kubeconfig": source.kubeconfig}),
            "from_api_client": (kbackup.Cluster.from_api_client, {"client": None}),
            "FileStore": (FileStore, {"folder": file}),
            "MemoryStore": (MemoryStore, {}),
            "Sandbox": (Sandbox, {}),
        }

    return calls


KEYWORDS = {
    "plan": ["existing", "namespace_map", "rename", "transforms", "timeout", "restore_status"],
    "objects": ["kinds", "names", "selector", "or_selectors"],
    "prune": ["keep_last", "keep_within"],
}


@pytest.mark.slow
def test_no_argument_of_a_public_call_raises_a_bare_exception(calls):
    bare = []
    for name, (function, _) in calls().items():
        parameters = inspect.signature(function).parameters.values()
        named = [p.name for p in parameters if p.kind != p.VAR_KEYWORD and p.annotation is not bool]
        for parameter in [*named, *KEYWORDS.get(name, ())]:
            for value in [*WRONG_TYPES, *BAD_TEXTS]:
                if parameter == "progress" or (parameter == "passphrase" and value in BAD_TEXTS):
                    continue  # These are valid, and would only cost time.
                function, arguments = calls()[name]
                try:
                    result = function(**arguments | {parameter: value})
                    if name == "objects":
                        list(result)
                    elif name == "watch":
                        result.close()
                except kbackup.Error:
                    pass
                except Exception as error:
                    bare.append(f"{name}({parameter}={value!a}): {error!a}")
    assert not bare, "\n".join(bare)


@pytest.mark.parametrize(
    ("name", "wrong", "message"),
    [
        ("backup", {"cluster": "prod"}, "Expected a kbackup.Cluster, not str"),
        ("backup", {"labels": ["a=b"]}, r"labels: expected Mapping\[str, str\] . None, not this l"),
        ("backup", {"passphrase": b"hunter2"}, "Invalid passphrase: .* not this bytes.$"),
        ("backup", {"encrypt_to": [7]}, "Invalid encrypt_to"),
        ("backup", {"encrypt_to": []}, "encrypt_to is empty"),
        ("plan", {"at": 7}, "Invalid (at|time): expected str . datetime"),
        ("plan", {"backup": "nightly"}, "Expected a Backup, not str"),
        ("schedule", {"image": 7}, "Invalid image: expected str, not this int"),
        ("import", {"source": io.StringIO()}, "Invalid source"),
        ("export", {"folder": "~no-such-user/x"}, "unknown home folder"),
        ("Cluster", {"timeout": float("nan")}, "greater than zero"),
    ],
)
def test_the_error_names_the_cause(calls, name, wrong, message):
    function, arguments = calls()[name]
    with pytest.raises(kbackup.UsageError, match=message):
        function(**arguments | wrong)


def connect(folder, context=(), cluster=(), user=(), **top):
    """Read a kubeconfig and its credential. Nothing is sent."""
    config = {
        "current-context": "x",
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u", **dict(context)}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1", **dict(cluster)}}],
        "users": [{"name": "u", "user": dict(user)}],
    }
    (folder / "config").write_text(json.dumps(config | top))
    (folder / "binary").write_bytes(BINARY)
    client_of(kbackup.Cluster(folder / "config")).transport.connection.session()


def test_no_shape_of_a_kubeconfig_raises_a_bare_exception(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "none"))  # The real one is slow to load.
    plugin = {"command": "true"}
    fields = {
        "context": "cluster user namespace",
        "cluster": "server proxy-url tls-server-name certificate-authority extensions "
        "certificate-authority-data",
        "user": "token tokenFile client-certificate client-key-data username as as-groups "
        "as-user-extra exec",
    }
    bare = []
    for value in [7, True, [7], [{"a": 7}], {"a": 7}, [], {}, "no\0", "binary", "é€", "ftp://"]:
        cases = [{name: value} for name in ("current-context", "contexts", "clusters", "users")]
        for part, names in fields.items():
            asking = {"user": {"exec": plugin | {"provideClusterInfo": True}}}
            cases += [{part: {name: value}} for name in names.split()]
            cases += [asking | {part: {name: value}} for name in names.split()]
        cases += [{"user": {"exec": plugin | {name: value}}} for name in ("command", "args", "env")]
        for case in cases:
            try:
                connect(tmp_path, **case)
            except kbackup.Error:
                pass
            except Exception as error:
                bare.append(f"{case}: {error!r}")
    assert not bare, "\n".join(bare)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"user": {"tokenFile": "binary"}}, "binary, line 1: the text is neither"),
        ({"user": {"tokenFile": "/dev/null"}}, "token file /dev/null is empty"),
        ({"user": {"token": "hunter2\nmore"}}, "gives Authorization a line break"),
        ({"user": {"auth-provider": "oidc"}}, "malformed auth-provider: Expected `object`"),
        ({"user": {"exec": {"command": sys.executable, "env": [{}]}}}, "malformed exec"),
        ({"cluster": {"proxy-url": "ftp://me:hunter2@127.0.0.1"}}, "proxy .* is not a URL"),
        ({"cluster": {"certificate-authority": "binary"}}, "unusable certificate"),
    ],
)
def test_a_kubeconfigs_error_names_the_cause_but_no_secret(tmp_path, case, message):
    with pytest.raises(kbackup.ClusterError, match=message) as caught:
        connect(tmp_path, **case)
    assert "hunter2" not in str(caught.value)


@pytest.mark.slow
def test_no_flag_makes_an_unexpected_error(source, ns, cli, store, tmp_path, monkeypatch):
    """Python gives a byte that is not UTF-8 in a command line as a surrogate."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(source.kubeconfig))
    (tmp_path / "binary").write_bytes(BINARY)
    (tmp_path / "c.json").write_text(json.dumps(make.config_map("c")))
    imported(store, "b", CONFIG_MAP)
    imported(store, "e", CONFIG_MAP, encrypt_to=kbackup.keygen("key"))
    lines = [f"backup -n {ns} -k cm", "restore b --dry-run=client", "get b", "diff b b", "list"]
    lines += ["history cm/c", "verify e", "import c.json", "prune --dry-run", "copy b --to other"]
    lines += [
        "export b out",
        "schedule n --cron @daily --image i --claim c --no-encryption",
        "delete x",
        "keygen k",
    ]
    unexpected, tried = [], set()
    for command, *words in map(str.split, lines):
        app = build_app(command)
        for argument in app[command].assemble_argument_collection(
            default_parameter=app.default_parameter
        ):
            # Commands share most flags, but schedule prints them rather than uses them.
            use = argument.name, command == "schedule"
            if argument.children or argument.is_flag() or use in tried:
                continue
            if argument.name.startswith("-"):
                tried.add(use)
            for value in ("\udcff", "a=\udcff", "binary"):
                if argument.name.startswith("-"):
                    changed = [*words, f"{argument.name}={value}"]
                else:
                    changed = [*words[: argument.index], value, *words[argument.index + 1 :]]
                if "Unexpected " in (err := cli(command, *changed).err):
                    unexpected.append(ascii([command, *changed, err]))
    assert not unexpected, "\n".join(unexpected)


def test_an_unset_variable_does_not_widen_a_prune(cli, store):
    assert cli("prune", "--keep-last", 1, "--cluster-name", "").status == 2
    with pytest.raises(kbackup.UsageError, match="empty"):
        kbackup.prune(store, keep_last=1, labels={})
