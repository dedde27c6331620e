import pytest

import kbackup
from kbackup.rules import Key, Phase, rule
from kbackup.testing import try_rule
from kbackup_plugins import cert_manager, kudo
from tests.support import make

SHOP = {"namespace": "shop"}
CERTIFICATE = make.any(
    "cert-manager.io/v1", "Certificate", "c", meta=SHOP, spec={"secretName": "s"}
)


def test_a_pack_sees_the_given_backup_and_target():
    assert "issued again" in try_rule(cert_manager, CERTIFICATE).warnings[0]
    for where in ("saved", "live"):
        result = try_rule(cert_manager, CERTIFICATE, **{where: [make.secret("s", meta=SHOP)]})
        assert (result.warnings, result.needs) == ((), (Key.of("Secret", "s", "shop"),))


def test_options_apply_and_the_manifest_is_not_changed():
    manager = make.stateful_set("m", labels={"app": "kudo-manager"})
    manager["metadata"] |= SHOP
    result = try_rule(kudo.start_the_manager_last, manager, namespace_map={"shop": "copy"})
    assert (result.phase, result.manifest["metadata"]["namespace"]) == (Phase.ADMISSION, "copy")
    assert manager["metadata"]["namespace"] == "shop"


def test_a_live_twin_makes_it_a_comparison():
    @rule("ConfigMap")
    def tell(_, restore):
        restore.skip(f"comparing: {restore.comparing}")

    manifest = make.config_map("c", meta=SHOP)
    assert try_rule(tell, manifest).reason == "comparing: False"
    assert try_rule(tell, manifest, live=[manifest]).reason == "comparing: True"


def test_a_crash_fails_the_object_and_logs_its_traceback(caplog):
    @rule("ConfigMap")
    def broken(manifest, _):
        return manifest["absent"]

    caplog.set_level("DEBUG", "kbackup")
    result = try_rule(broken, make.config_map("c", meta=SHOP))
    assert (result.action, result.reason) == ("fail", "the rule broken failed (KeyError: 'absent')")
    assert 'return manifest["absent"]' in caplog.text


@pytest.mark.parametrize(
    ("rules", "manifest", "cause"), [(print, CERTIFICATE, "@rule"), (kudo, {}, "apiVersion")]
)
def test_mistakes_are_named(rules, manifest, cause):
    with pytest.raises(kbackup.UsageError, match=cause):
        try_rule(rules, manifest)


def test_infrastructure_is_skipped_only_in_another_cluster():
    @rule("ConfigMap", stage="select")
    def mark(_, restore):
        restore.mark_infrastructure("it configures the nodes")

    manifest = make.config_map("nodes", meta={"namespace": "shop"})
    assert try_rule(mark, manifest).action == "restore"
    result = try_rule(mark, manifest, another_cluster=True)
    assert result.action == "skip"
    assert "it configures the nodes" in result.reason
