import pytest

import kbackup
from tests.support import make
from tests.support.checks import item


def schema(**properties):
    return {"type": "object", "properties": {"spec": {"type": "object", "properties": properties}}}


SIZE, COLOUR = {"size": {"type": "integer"}}, {"colour": {"type": "string"}}


@pytest.fixture
def group(source, ns):
    group = f"{ns}.example.com"
    source.define(make.definition("Thing", group, ["v1beta1"], schema=schema(**SIZE, **COLOUR)))
    source.create(ns, make.any(f"{group}/v1beta1", "Thing", "t", spec={"size": 9, "colour": "red"}))
    return group


def test_a_kind_that_is_not_served_fails_in_the_plan(target, save, group):
    plan = kbackup.plan(save(exclude_kinds="crd"), cluster=target.cluster)
    assert item(plan, "Thing", "t").action == "fail"
    assert f"does not serve Thing in {group}/v1beta1" in item(plan, "Thing", "t").reason


def test_another_version_is_used_where_the_schemas_agree(target, ns, save, group):
    target.define(make.definition("Thing", group, ["v1"], schema=schema(**SIZE, **COLOUR)))
    report = kbackup.restore(save(), cluster=target.cluster)
    assert f"written as {group}/v1" in item(report, "Thing", "t").reason
    assert target.get(f"Thing.{group}", ns, "t")["spec"] == {"size": 9, "colour": "red"}


def test_otherwise_the_versions_are_named_and_the_definition_left_alone(target, save, group):
    target.define(make.definition("Thing", group, ["v1"], schema=schema(**SIZE)))
    plan = kbackup.plan(save(), cluster=target.cluster, existing="update")
    assert (
        f"saved as {group}/v1beta1, but the cluster serves things.{group} only in v1"
        in item(plan, "Thing", "t").reason
    )
    assert item(plan, "CustomResourceDefinition", f"things.{group}").action == "skip"


def test_a_pruned_field_fails_its_object(target, ns, save, group):
    target.define(make.definition("Thing", group, ["v1beta1"], schema=schema(**SIZE)))
    thing = item(kbackup.restore(save(), cluster=target.cluster, allow_partial=True), "Thing", "t")
    assert (thing.action, thing.warnings) == ("fail", ('unknown field "spec.colour"',))
    assert thing.fields == (kbackup.FieldChange(path="spec.colour", after="red"),)
    assert target.get(f"Thing.{group}", ns, "t")["spec"] == {"size": 9}


def test_a_tighter_schema_is_reported(target, save, group):
    target.define(
        make.definition(
            "Thing", group, ["v1beta1"], schema=schema(size={"type": "integer", "maximum": 5})
        )
    )
    assert (
        "spec.size"
        in item(
            kbackup.restore(save(), cluster=target.cluster, allow_partial=True), "Thing", "t"
        ).reason
    )
