"""Comparing a conversion with a server's."""

from kbackup._kube.conversion.steps import convert
from kbackup._kube.fields import differences
from kbackup._kube.normalization import only_declared
from tests.old_versions.samples import SAMPLES


def contents(manifest):
    metadata = {name: manifest["metadata"].get(name) or {} for name in ("labels", "annotations")}
    return {name: v for name, v in manifest.items() if name != "status"} | {"metadata": metadata}


def assert_converts_alike(sample, old, new):
    """The server's old form converts to its new one, and so does the manifest as it was written."""
    assert not list(differences(contents(convert(old, new["apiVersion"]).manifest), contents(new)))
    if sample["apiVersion"] == old["apiVersion"]:
        converted = contents(convert(sample, new["apiVersion"]).manifest)
        assert not list(differences(only_declared(contents(new), converted), converted))


def by_name(sample):
    return f"{sample['kind']}/{sample['metadata']['name']}"


EACH_SAMPLE = {by_name(sample): sample for sample, _ in SAMPLES}
