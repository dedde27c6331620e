import json

import jsonpointer
import pytest

from kbackup import UsageError
from kbackup._kube.manifests import key_of
from kbackup._kube.types.builtin import builtin_catalog
from kbackup._rules.lookups import FixedLookup
from kbackup._rules.transforms.modifiers import Modifiers
from tests.support import make

NO_OBJECTS = FixedLookup(catalog=builtin_catalog())


@pytest.fixture
def modified(tmp_path):
    def modify(*rules, encoding="utf-8", wrap=lambda text: text):
        rules = [{"conditions": {"groupResource": "deployments.apps"}} | rule for rule in rules]
        text = wrap(json.dumps({"version": "v1", "resourceModifierRules": rules}))
        (tmp_path / "rules.yaml").write_text(text, encoding)
        manifest = make.deployment("web", labels={"app": "web"}, env=[{"name": "A", "value": "1"}])
        manifest["metadata"]["namespace"] = "shop"
        manifest["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": "25%"}}
        manifest["spec"]["template"]["spec"] |= {"nodeSelector": {}, "tolerations": [{}]}
        manifest["spec"]["template"]["spec"]["initContainers"] = [{"args": ["--port"]}]
        return Modifiers(tmp_path / "rules.yaml", NO_OBJECTS)(manifest, key_of(manifest))

    return modify


def add(path, value):
    return {"patches": [{"operation": "add", "path": path, "value": value}]}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3", 3),
        ('"3"', "3"),
        ("True", True),
        ("null", None),
        ('{"a": [1]}', {"a": [1]}),
        ("fast", "fast"),
        ("NaN", "NaN"),
    ],
)
def test_the_type_of_a_value_is_guessed(modified, text, value):
    assert modified(add("/x", text))["x"] == value


POD = "/spec/template/spec"


@pytest.mark.parametrize(
    ("path", "given", "value"),
    [
        ("/metadata/labels/a~1b", "True", "True"),
        ("/metadata/labels/a", '"true"', "true"),
        ("/metadata/labels/a", "null", "null"),
        ("/metadata/labels/a", 7, "7"),
        ("/metadata/labels", '{"a": "b"}', {"a": "b"}),
        ("/spec/selector/matchLabels/v", "1.10", "1.10"),
        ("/spec/selector/matchLabels", '{"a": "b"}', {"a": "b"}),
        ("/spec/template/metadata/labels/v", "2", "2"),
        (f"{POD}/nodeSelector/gpu", "true", "true"),
        (f"{POD}/tolerations/0/value", "true", "true"),
        (f"{POD}/tolerations/0/tolerationSeconds", "5", 5),
        (f"{POD}/initContainers/0/args/1", "80", "80"),
        (f"{POD}/initContainers/0/args", '["a"]', ["a"]),
        (f"{POD}/containers/0/env/0/value", "[1]", "[1]"),
        (f"{POD}/containers/0/env/1", '{"name": "B"}', {"name": "B"}),
        (f"{POD}/containers/0/image", "7", "7"),
        (f"{POD}/serviceAccountName", "7", "7"),
        (f"{POD}/serviceAccountName", "null", None),
        ("/spec/strategy/rollingUpdate/maxSurge", "1", 1),
    ],
)
def test_a_string_field_gets_a_string(modified, path, given, value):
    result = jsonpointer.resolve_pointer(modified(add(path, given)), path)
    assert (type(result), result) == (type(value), value)


@pytest.mark.parametrize(
    ("conditions", "applies"),
    [
        ({"groupResource": "*.apps"}, True),
        ({"groupResource": "*"}, False),
        ({"resourceNameRegex": "e"}, True),
        ({"namespaces": ["other"]}, False),
        (
            {
                "labelSelector": {
                    "matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]
                }
            },
            False,
        ),
        ({"matches": [{"path": "/spec/replicas", "value": "0"}]}, True),
        ({"matches": [{"path": f"{POD}/containers/0/env/0/value", "value": "1"}]}, True),
        ({"matches": [{"path": f"{POD}/containers/0/env/0/value", "value": '"1"'}]}, True),
        ({"matches": [{"path": "/spec/absent", "value": "0"}]}, False),
    ],
)
def test_conditions(modified, conditions, applies):
    rule = add("/x", "1") | {"conditions": {"groupResource": "deployments.apps"} | conditions}
    assert ("x" in modified(rule)) == applies


def test_a_failed_test_skips_its_rule_and_conditions_see_the_original(modified):
    tested = {
        "patches": [
            *add("/a", "1")["patches"],
            {"operation": "test", "path": "/spec/replicas", "value": "9"},
        ]
    }
    later = add("/c", "1") | {
        "conditions": {
            "groupResource": "deployments.apps",
            "matches": [{"path": "/b", "value": "1"}],
        }
    }
    assert {"a", "b", "c"} & modified(tested, add("/b", "1"), later).keys() == {"b"}


def test_merge_and_strategic_patches(modified):
    patch = "spec: {template: {spec: {containers: [{name: app, image: new}]}}}"
    containers = [
        modified({kind: [{"patchData": patch}]})["spec"]["template"]["spec"]["containers"]
        for kind in ("mergePatches", "strategicPatches")
    ]
    assert containers == [
        [{"name": "app", "image": "new"}],
        [{"name": "app", "image": "new", "env": [{"name": "A", "value": "1"}]}],
    ]


def test_patches_share_one_alias_budget(modified):
    patch = f"a: &a {'x' * 1000}\nb: [{'*a,' * 1000}]"
    assert len(modified({"mergePatches": [{"patchData": patch}]})["b"]) == 1000
    with pytest.raises(UsageError, match="aliases expand beyond"):
        modified({"mergePatches": [{"patchData": patch}] * 10})


def test_an_endless_file_is_refused():
    with pytest.raises(UsageError, match="larger than the limit of 16 MiB"):
        Modifiers("/dev/zero", NO_OBJECTS)


def test_utf_16_and_veleros_config_map(modified):
    def in_config_map(text):
        return json.dumps(make.config_map("rules", {"any.yaml": text}))

    assert modified(add("/x", "1"), encoding="utf-16", wrap=in_config_map)["x"] == 1


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({}, "exactly one of"),
        ({"patches": [{"operation": "set", "path": "/x"}]}, "operation"),
        (
            add("/x", "1") | {"conditions": {"groupResource": "deployments"}},
            "as 'deployments.apps'",
        ),
        (
            add("/x", "1") | {"conditions": {"groupResource": "pods", "namespace": "x"}},
            "conditions.namespace",
        ),
    ],
)
def test_mistakes_name_the_file(modified, rule, message):
    with pytest.raises(UsageError, match=rf"rules\.yaml.*{message}"):
        modified(rule)


@pytest.mark.parametrize(
    ("conditions", "holds"),
    [
        ({"namespaces": ["sh*"]}, True),
        ({"namespaces": ["x", "s?op"]}, True),
        ({"namespaces": ["{dev,sho[m-q]}"]}, True),
        ({"namespaces": ["sho[!p]", "sho"]}, False),
        ({"groupResource": "*"}, False),
        ({"groupResource": "**"}, True),
        ({"groupResource": "{deployments,statefulsets}.apps"}, True),
        ({"groupResource": "deployments?apps"}, False),
        ({"resourceNameRegex": r"^w.b\z"}, True),
        ({"matches": [{"path": "/spec/absent"}]}, False),
    ],
)
def test_conditions_match_as_in_velero(modified, conditions, holds):
    rule = {"conditions": {"groupResource": "*.apps"} | conditions} | add("/x", "1")
    assert ("x" in modified(rule)) == holds


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"namespaces": ["{a,b"]}, "has an open {"),
        ({"groupResource": "[ab"}, "lacks a ]"),
        ({"resourceNameRegex": "[[:digit:]]"}, "as a range"),
    ],
)
def test_a_pattern_that_would_match_nothing_is_refused(modified, conditions, message):
    with pytest.raises(UsageError, match=message):
        modified({"conditions": {"groupResource": "*.apps"} | conditions} | add("/x", "1"))
