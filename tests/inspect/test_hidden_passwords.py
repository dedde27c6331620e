"""No output of diff, a plan, a report, history or log has a password that lies outside a Secret."""

import json
import stat

import pytest

import kbackup
from tests.support import make
from tests.support.offline import imported

OLD, NEW = "0ld-Zq7xW", "n3w-Kp9vY"


def application(password):
    env = [{"name": "DB_PASSWORD", "value": password}]
    data = {
        "url": f"postgres://app:{password}@db/shop",
        "app.ini": f"a = 1\npassword = {password}\n",
    }
    return make.config_map("settings", data), make.any(
        "v1", "PodTemplate", "web", template={"spec": {"containers": [container(env)]}}
    )


def container(env):
    return {"name": "app", "image": "app:1", "env": env}


def outputs(result):
    return [
        str(result),
        repr(result),
        result._repr_html_(),
        result.model_dump_json(),
        result.to_dataframe().to_json(date_format="iso"),
    ]


def assert_hidden(*texts):
    assert not [text for text in texts if OLD in text or NEW in text]
    assert any("(hidden" in text for text in texts)


@pytest.mark.extended
def test_every_output_of_a_live_change(source, ns, store, save, cli):
    def apply(password):
        stream = "\n".join(map(json.dumps, application(password)))
        source.run("kubectl", "apply", "-n", ns, "-f", "-", input=stream)

    apply(OLD)
    backup, given = save("old"), {"cluster": source.cluster}
    with kbackup.watch(store, "live", namespaces=ns, kinds="cm,podtemplates", **given) as watch:
        apply(NEW)
        watch.flush()
    save("new")
    commands = (["diff", "old", "new"], ["log", "live"], ["history", "podtemplate/web", "-n", ns])
    for command in commands:
        for form in ("-v", "-ojson", "-oyaml"):
            ran = cli(*command, form)
            assert_hidden(ran.out + ran.err)
        assert NEW in cli(*command, "--show-secrets").out
    assert_hidden(*outputs(kbackup.diff(backup, source.cluster)))
    assert_hidden(*outputs(kbackup.plan(backup, existing="update", **given)))
    assert_hidden(*outputs(kbackup.restore(backup, existing="update", **given)))
    assert OLD in source.get("ConfigMap", ns, "settings")["data"]["url"]


def test_a_custom_resource(store):
    def database(password):
        spec = {
            "users": [{"name": "app", "password": password}],
            "secretName": f"s-{len(password)}",
        }
        return make.any("example.com/v1", "Database", "db", spec=spec)

    first, second = (
        imported(store, f"b{n}", database(each)) for n, each in enumerate((OLD, "x" + NEW))
    )
    diff = kbackup.diff(first, second)
    assert_hidden(*outputs(diff))
    assert "s-10" in str(diff)


def test_an_export_names_the_files_with_passwords_and_keeps_them_private(store, tmp_path):
    backup = imported(store, "b", application(OLD)[0], make.config_map("plain"))
    exported = kbackup.export(backup, tmp_path / "out")
    assert [each.name for each in exported.warnings] == ["settings"]
    (file,) = (tmp_path / "out").rglob("settings.yaml")
    assert (OLD in file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (True, 0o600)
