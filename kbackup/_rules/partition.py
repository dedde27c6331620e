"""Creating a StatefulSet whose partition holds some Pods at an older template.

Its controller takes the first template that it sees for the old one. So the set is created with
that template and only the held Pods, and then gets its saved spec, as it once did.
"""

from typing import NamedTuple

from kbackup._kube.controllers import held_revision, partition_of
from kbackup._kube.fields import differences
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, are_identical, clone, dig, key_of
from kbackup._kube.normalization import only_declared
from kbackup._rules.context import Rejection, RuleInputs


class TwoSteps(NamedTuple):
    """How a set comes to hold Pods at an older template."""

    first_spec: Manifest
    """The fields that take the place of the saved ones in the create."""
    patch: Manifest
    """The merge patch that then leads to the saved spec."""
    note: str


def with_older_template(saved: Manifest, inputs: RuleInputs) -> Manifest | Rejection | None:
    """Return a saved set with the template of its held Pods, or None if it holds none."""
    key = held_revision(saved)
    if key is None or dig(saved, "spec", "replicas") == 0:
        return None
    revision = inputs.saved.get(key) or inputs.live.get(key)
    template = dig(revision, "data", "spec", "template")
    if not isinstance(template, dict):
        return Rejection(
            "fail",
            f"its partition holds Pods at the revision {key.name}, which the backup lacks, so all "
            "would start with the new template. To accept that, set "
            "spec.updateStrategy.rollingUpdate.partition to 0 with a --transform",
        )
    template.pop("$patch", None)
    older = clone(saved)
    older["spec"]["template"] = template
    return older


def two_steps(wanted: Manifest, older: Manifest, inputs: RuleInputs) -> TwoSteps | None:
    """Return the steps to a set, given its two forms after the rules, or None if one will do."""
    spec, template = wanted["spec"], older["spec"]["template"]
    if are_identical(template, spec["template"]):
        return None
    replicas = spec.get("replicas", 1)
    held = min(partition_of(wanted), replicas)
    first = {"template": template, "replicas": held}
    if held < replicas and _may_have_pods(key_of(wanted), inputs):
        first["replicas"] = replicas  # With fewer, it would delete the Pods that it adopts.
        if inputs.options.existing != "replace":  # A replace keeps them from restarting itself.
            holding = {**spec["updateStrategy"]["rollingUpdate"], "partition": replicas}
            first["updateStrategy"] = {"type": "RollingUpdate", "rollingUpdate": holding}
    last = {name: spec.get(name, replicas) for name in first}
    note = f"its partition holds {held} of {replicas} Pods at their older template"
    return TwoSteps(first, {"spec": _merge_patch(first, last)}, note)


def holds_older_template(
    live: Manifest, older: Manifest, wanted: Manifest, inputs: RuleInputs
) -> bool:
    """Return whether a live set makes the Pods below its partition from the older template."""
    key = held_revision(live)
    holder = dig(inputs.live.get(key), "data") if key else live
    found, old, new = (dig(each, "spec", "template") or {} for each in (holder, older, wanted))
    if any(differences(only_declared(found, old), old)):
        return False
    # What it has beyond the older template is either a default or a part of the new one.
    return len(list(differences(found, old))) < len(list(differences(found, new)))


def _may_have_pods(key: Key, inputs: RuleInputs) -> bool:
    if not inputs.live.may_list("Pod", key.namespace):
        return True
    names = (
        pod["metadata"]["name"].rpartition("-") for pod in inputs.live.all("Pod", key.namespace)
    )
    return any(name == key.name and ordinal.isdecimal() for name, _, ordinal in names)


def _merge_patch(before: Manifest, after: Manifest) -> Manifest:
    """Return a merge patch that sets every field of `after`, and removes the others of `before`."""
    patch: Manifest = dict.fromkeys(before)
    for name, value in after.items():
        is_nested = isinstance(value, dict) and isinstance(before.get(name), dict)
        patch[name] = _merge_patch(before[name], value) if is_nested else value
    return patch
