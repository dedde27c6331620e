"""Python's errors name arguments, and a command's name flags."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import kbackup
from kbackup._calls import flags
from kbackup._calls.flags import with_arguments
from tests.support import make
from tests.support.offline import imported, written

ROOT = Path(kbackup.__file__).parents[1]
# Flags of other programs, and of commands that are quoted.
OF_OTHERS = {"--output-directory", "--encryption-provider-config", "--install-rosetta"}
OF_OTHERS |= {"--audit-log-path"}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Use --existing update.", 'Use existing="update".'),
        ("Pass --prune, or --no-hooks.", "Pass prune=True, or hooks=False."),
        ("--at and --timeout are for -n a,b.", 'at= and timeout= are for namespaces="a,b".'),
        ("Give --identity FILE (or a --trust file).", "Give identity=FILE (or a trust= file)."),
        ("Change it with a --transform", "Change it with transforms="),
        ("Pass --rename pvc/a:b; or not", 'Pass rename={"pvc/a": "b"}; or not'),
        ("It is in --store 's3://a?as_of=1'", 'It is in store="s3://a?as_of=1"'),
        ("pass --context prod", 'pass cluster=Cluster(context="prod")'),
        ("Its Pods' owners' need --salvage.", "Its Pods' owners' need salvage=True."),
        ("Run kubectl get po -n a. Or -n a.", 'Run kubectl get po -n a. Or namespaces="a".'),
        ("Run `kbackup prune --retire ID`.", None),
        ("Run: helm rollback shop -n a --wait", None),
        ("There is no 'a --prune b'.", None),
        ("Both have --cluster-name=a, a--prune, /x/--prune and --force.", None),
    ],
)
def test_flags_become_arguments(message, expected):
    assert with_arguments(message) == (expected or message)
    assert with_arguments(expected or message) == (expected or message)


def messages():
    """Yield the library's sentences that may have a flag, with x1 for what is filled in."""
    for file in [*(ROOT / "kbackup").rglob("*.py"), *(ROOT / "plugins").rglob("*.py")]:
        source = file.read_text()
        if "--" not in source or {"_cli", "_calls", "passwords"} & set(file.parts):
            continue
        nodes, inner = ast.walk(ast.parse(source)), set()
        for node in nodes:
            if isinstance(node, ast.Expr):
                inner.add(node.value)
            elif isinstance(node, ast.JoinedStr):
                inner.update(node.values)
                yield "".join(v.value if isinstance(v, ast.Constant) else "x1" for v in node.values)
            elif isinstance(node, ast.Constant) and node not in inner:
                yield str(node.value)


def test_every_flag_in_a_message_has_its_argument_and_no_word_is_taken_for_a_value():
    left, values = set(), set()
    for message in (m for m in messages() if " " in m and "--" in m and "\n" not in m):
        reworded = with_arguments(message)
        left |= set(
            re.findall(r"(?<!\S)--[a-z][a-z-]*(?![\w=-])", re.sub(r"`.*?(`|$)", "", reworded))
        )
        values |= set(re.findall(r'="([a-z]+)"', reworded)) - set(re.findall(r'"(\w+)"', message))
    assert left - OF_OTHERS == set(), "Add it to kbackup/_calls/flags.py."
    real = "all files kbackup persistentvolumes pv replace secrets snapshots update volumesnapshots"
    assert values <= set(real.split()), "Add it to PROSE in kbackup/_calls/flags.py, or here."


def test_every_argument_exists():
    calls = [getattr(kbackup, name) for name in kbackup.__all__]
    calls = [kbackup.Cluster, *filter(inspect.isfunction, calls)]
    taken = {name for call in calls for name in inspect.signature(call).parameters}
    assert set(flags.ARGUMENTS.values()) <= taken


def test_an_error_names_the_argument_and_the_command_names_the_flag(store, cli):
    written(store, "one")
    with pytest.raises(kbackup.UsageError, match=r"^max_age= must be more than zero"):
        kbackup.status(store, max_age=0)
    assert "--max-age must be more than zero" in cli("status", "--max-age", "0s").err


def test_a_logged_warning_names_the_argument(store, cli, caplog):
    for name in "ab":
        written(store, name, source=kbackup.Source(id=name * 12), cluster_name=name, series=name)
    backup = kbackup.open(store)
    assert "choose with cluster_name=." in caplog.text
    assert "choose with --cluster-name." in " ".join(backup.warnings)
    assert "choose with --cluster-name." in cli("show", "latest").err
    with pytest.raises(kbackup.UsageError, match=r"open\(\) that takes cluster_name= and labels="):
        kbackup.plan(backup)


def test_a_callers_own_words_stay(tmp_path):
    folder = tmp_path / "try --prune first"
    with pytest.raises(kbackup.NotFoundError, match="try --prune first"):
        kbackup.open(folder)


def test_a_partial_error_rewords_kbackups_reasons_but_not_the_servers(source, ns, store, proxy):
    manifest = make.config_map("a", meta={"namespace": ns})
    backup, through = imported(store, "one", manifest), proxy(source)
    denial = "denied: deploy with --wait and --timeout 5m instead"
    through.inject(lambda r: r.method == "POST", lambda r: r.refuse(400, denial), times=99)
    with pytest.raises(kbackup.PartialError, match=denial):
        kbackup.restore(backup, cluster=through.cluster)
    source.create(ns, make.config_map("a", {"other": "x"}, immutable=True))
    with pytest.raises(kbackup.PartialError, match='existing="replace"') as raised:
        kbackup.restore(backup, cluster=source.cluster, existing="update")
    assert "--existing replace" in raised.value.result.failures[0].reason
