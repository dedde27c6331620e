"""What crashes and refusals say never holds a Secret's value."""

import json
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kbackup
from kbackup._kube.manifests import LAST_APPLIED, encode
from kbackup._model.redaction import scrubbed
from kbackup._rules import registry
from kbackup.rules import rule
from tests.support import make
from tests.support.checks import item
from tests.support.offline import imported
from tests.support.proxy import admission

LINES = ['user: "hunter2"', "pin <7391>", "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC", "grüße\\x"]
VALUE = "\n".join(LINES) + "\n"
TELLTALES = ["hunter2", "7391", "MIIEvQ", "earlier", make.b64(VALUE)[:12]]


def applied_secret(value=VALUE):
    """As kubectl leaves it, but with a key in the annotation that was removed since."""
    applied = {"kind": "Secret", "stringData": {"password": value, "gone": "earlier"}}
    return make.secret("s", value, annotations={LAST_APPLIED: encode(applied).decode() + "\n"})


def leaks(text):
    return [word for word in TELLTALES if word in text]


@pytest.fixture
def backup(store, ns):
    return imported(store, "one", applied_secret(), make.config_map("c"), default_namespace=ns)


@pytest.fixture
def install(monkeypatch):
    def install(*rules):
        monkeypatch.setattr(registry, "MODULES", [*registry.MODULES, rules])

    return install


def test_a_transform_shows_its_place_for_a_secret_and_its_text_otherwise(source, backup):
    def edit(manifest):
        if manifest["kind"] != "Namespace":
            json.loads(manifest)

    def quote(manifest):
        raise ValueError(f"{manifest} {VALUE[::-1]}" if manifest["kind"] == "Secret" else "plain")

    for transform, type, offset in ((edit, "TypeError", 2), (quote, "ValueError", 1)):
        plan = kbackup.plan(backup, cluster=source.cluster, transforms=[transform])
        line = transform.__code__.co_firstlineno + offset
        assert item(plan, "Secret", "s").reason == (
            f"a transform failed ({type} at {__file__}, line {line}, in {transform.__name__}; "
            "its text is hidden, as it may quote a Secret)"
        )
    assert item(plan, "ConfigMap", "c").reason == "a transform failed (ValueError: plain)"


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda manifest: str(manifest), "it returned str"),
        (lambda manifest: manifest["data"], "lacks apiVersion"),
        (lambda manifest: manifest | {"kind": "ConfigMap"}, "changed the kind"),
        (lambda manifest: manifest | {"data": object()}, "not JSON"),
        ({"patches": [{"operation": "remove", "path": "/data/x"}]}, "cannot remove /data/x"),
        ({"strategicPatches": [{"patchData": "$x: 1"}]}, "directive $x is not supported"),
    ],
)
def test_kbackups_own_complaints_stay_readable(source, backup, tmp_path, transform, message):
    if isinstance(transform, dict):
        rules = [transform | {"conditions": {"groupResource": "secrets"}}]
        transform = tmp_path / "rules.json"
        transform.write_text(json.dumps({"version": "v1", "resourceModifierRules": rules}))
    plan = kbackup.plan(backup, cluster=source.cluster, transforms=[transform])
    assert message in item(plan, "Secret", "s").reason
    assert not leaks(plan.model_dump_json())


@pytest.mark.parametrize("error", [RuntimeError, kbackup.Error])
@pytest.mark.parametrize(
    ("kind", "look"),
    [
        ("Secret", lambda manifest, _: manifest),
        ("ConfigMap", lambda _, restore: restore.saved("Secret", "s")),
        ("ConfigMap", lambda _, restore: restore.all_saved("Secret")),
        ("ConfigMap", lambda _, restore: restore.live("Secret", "s")),
        ("ConfigMap", lambda _, restore: restore.all_live("Secret")),
    ],
    ids=["itself", "saved", "all_saved", "live", "all_live"],
)
def test_a_rule_that_has_seen_a_secret(source, ns, backup, cli, install, kind, look, error):
    @rule(kind)
    def careless(manifest, restore):
        seen = look(manifest, restore)
        try:
            int(str(seen))
        except ValueError as cause:
            raise error(seen) from cause

    source.create(ns, applied_secret())
    install(careless)
    ran = cli("restore", "one", "-v", "-o", "json", on=source)
    assert ran.status in (1, 3)
    assert f"the rule careless failed ({error.__name__} at " in ran.out + ran.err
    assert not leaks(ran.out + ran.err)


def test_a_failed_lookup_is_not_chained_to_a_rules_own_exception(source, backup, proxy, install):
    @rule("Secret")
    def careless(manifest, restore):
        try:
            raise ValueError(manifest)
        except ValueError:
            restore.live("ConfigMap", "other")

    install(careless)
    through = proxy(source)
    through.fault = lambda request: request.path.endswith("/other") and request.refuse(400)
    with pytest.raises(kbackup.ClusterError, match="injected fault") as caught:
        kbackup.plan(backup, cluster=through.cluster)
    assert not leaks("".join(traceback.format_exception(caught.value)))


def test_a_rules_callback(source, backup, cli, install):
    def is_ready(live):
        raise RuntimeError(live)

    @rule("Secret")
    def waiting(manifest, restore):
        restore.wait_until(is_ready, "ready")

    install(waiting)
    ran = cli("restore", "one", "-v", "-o", "json", on=source)
    assert (ran.status, "in is_ready" in ran.out, leaks(ran.out + ran.err)) == (3, True, [])


def test_a_webhook_that_quotes_the_annotation_or_a_part_of_a_value(source, ns, backup):
    def quote(request):
        parts = [request["object"], json.dumps(request["object"]), *LINES[:2], LINES[2][:14]]
        return f"it is weak: {' | '.join(map(str, parts))} | hunter2."

    with admission(source, ns, quote, ["secrets"]):
        for dry_run in (False, "server"):
            with pytest.raises(kbackup.PartialError, match="it is weak") as caught:
                kbackup.restore(backup, cluster=source.cluster, dry_run=dry_run)
            assert not leaks(str(caught.value) + caught.value.result.model_dump_json())


@given(
    st.lists(st.text("QZ7é<\"'\\", min_size=4, max_size=30), min_size=1, max_size=4),
    st.sampled_from([str, repr, json.dumps, lambda text: encode(text).decode()]),
)
def test_no_line_survives_any_quoting(lines, quote):
    value = "\n".join(lines)
    secret = applied_secret(value)
    for quoted in (value, *lines, secret["metadata"]["annotations"][LAST_APPLIED]):
        message = scrubbed(f"refused {quote(quoted)} today", [secret])
        assert message.startswith("refused ")
        assert message.endswith(" today")
        assert not set("QZ7é") & set(message)


def test_bytes_as_go_prints_them():
    message = f"map[password:[{' '.join(map(str, b'hunter2'))}]]"
    assert scrubbed(message, [make.secret("s", "hunter2")]) == "map[password:[(hidden)]]"


def test_a_custom_kind_named_secret_is_not_blanked():
    custom = make.any("example.com/v1", "Secret", "s", data={"size": "large"})
    assert scrubbed("large is too much", [custom]) == "large is too much"
