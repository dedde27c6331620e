"""Rescuing where one name has belonged to several objects."""

import base64

import pytest

from tests.support import make

extended = pytest.mark.extended


def secret(name, text):
    return make.any("v1", "Secret", name, stringData={"key": text})


def value(backup, name):
    return base64.b64decode(backup.get(f"secret/{name}")["data"]["key"]).decode()


def make_again(source, ns):
    source.delete("Namespace", None, ns)
    source.create(None, make.any("v1", "Namespace", ns))


@extended
@pytest.mark.slow
def test_a_namespace_that_was_deleted_twice(source, ns, rescue):
    source.create(ns, secret("precious", "first"), secret("both", "first"), secret("same", "x"))
    make_again(source, ns)
    source.create(ns, secret("both", "second"), secret("late", "second"), secret("same", "x"))
    source.delete("Namespace", None, ns)
    for arguments, both in [
        ({}, "first"),
        ({"namespaces": f"{ns}*"}, "first"),
        ({"before": f"ns/{ns}"}, "second"),
    ]:
        rescued = rescue(**arguments)
        values = [value(rescued, name) for name in ("precious", "both", "late")]
        assert values == ["first", both, "second"]
        (warning,) = (each for each in rescued.warnings if "other content" in each)
        assert (f"Secret {ns}/both" in warning, "/same" in warning) == (True, False)


@extended
@pytest.mark.slow
def test_a_namespace_that_is_there_again_is_not_overwritten(source, ns, rescue):
    source.create(ns, secret("precious", "first"), make.config_map("c", {"key": "old"}))
    make_again(source, ns)
    source.create(ns, make.config_map("c", {"key": "hotfix"}), secret("since", "second"))
    source.delete("Secret", ns, "since")
    for namespaces in (ns, f"{ns}*"):
        rescued = rescue(namespaces=namespaces)
        assert rescued.chosen.startswith(f"just before the Namespace {ns} was deleted")
        assert (value(rescued, "precious"), value(rescued, "since")) == ("first", "second")
        assert "--existing" not in rescued.restore_command


@extended
def test_in_a_young_namespace_the_first_of_a_name_is_saved(source, ns, rescue):
    source.create(ns, secret("s", "first"), make.config_map("junk"))
    source.delete("Secret", ns, "s")
    source.create(ns, secret("s", "regenerated"), secret("later", "first"))
    source.delete("Secret", ns, "later")
    source.create(ns, secret("later", "second"))
    source.delete("Secret", ns, "later")
    source.delete("ConfigMap", ns, "junk")
    rescued = rescue()
    assert (value(rescued, "s"), value(rescued, "later")) == ("first", "first")
    assert {each.name for each in rescued.missing} == {"s", "later", "junk"}
    assert "--existing" not in rescued.restore_command
    assert any(f"leaves as they are now: Secret {ns}/s" in each for each in rescued.warnings)


@extended
@pytest.mark.parametrize("may_watch", [True, False])
@pytest.mark.slow_after_first
def test_a_brief_life_among_many_revisions_is_found(source, ns, rescue, proxy, may_watch):
    def noise(prefix):
        source.create_many(ns, [make.config_map(f"{prefix}{n}") for n in range(300)])

    noise("a")
    source.create(ns, secret("s", "first"))
    source.delete("Secret", ns, "s")
    if may_watch:
        noise("b")
    source.create(ns, secret("s", "regenerated"))
    noise("c")
    through = proxy(source)
    through.fault = lambda r: not may_watch and "watch" in r.query and r.refuse(403)
    rescued = rescue(before="secret/s", kinds="secrets", cluster=through.cluster)
    assert value(rescued, "s") == "first"


def test_an_update_is_not_offered_where_it_would_take_back_other_edits(source, ns, rescue):
    source.create(ns, *map(make.config_map, ("gone", "c", "edited")))
    source.delete("ConfigMap", ns, "gone")
    source.delete("ConfigMap", ns, "c")
    source.create(ns, make.config_map("c"))
    source.patch("ConfigMap", ns, "edited", {"data": {"key": "hotfix"}})
    assert "--existing" not in rescue(before="cm/c", kinds="cm").restore_command
