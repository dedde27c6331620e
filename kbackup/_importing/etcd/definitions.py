"""Serving a snapshot's custom resources without their conversion webhooks."""

from collections.abc import Iterator

from kbackup._importing.etcd.snapshot import Snapshot
from kbackup._kube.identity import split_api_version
from kbackup._kube.manifests import Manifest, dig, each, encode

_CRDS = "customresourcedefinitions.apiextensions.k8s.io"


class SnapshotCrds:
    """The CRDs of a snapshot. Objects that they cannot serve as they are stored become gaps."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.read_in: dict[str, str] = {}
        """For each type with a conversion webhook and objects, the version to read."""
        self.served: set[str] = set()
        """The types that discovery will list."""
        for _, definition in self._stored():
            self._examine(definition)

    def without_webhooks(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield the key and value of each CRD, as the decoding server is to see it."""
        for key, definition in self._stored():
            metadata = definition["metadata"]
            # Or the server would carry on with a deletion.
            metadata.pop("deletionTimestamp", None)
            definition["spec"]["conversion"] = {"strategy": "None"}
            for version in each(definition, "spec", "versions"):
                if version.get("name") == self.read_in.get(metadata["name"]):
                    version["served"] = True
            yield key, encode(definition)

    def _stored(self) -> Iterator[tuple[bytes, Manifest]]:
        for row in self._snapshot.ledger.waiting(_CRDS):
            definition = self._snapshot.manifest(row)
            if definition and isinstance(definition.get("spec"), dict):
                yield row.key, definition

    def _examine(self, definition: Manifest) -> None:
        id, ledger = definition["metadata"]["name"], self._snapshot.ledger
        versions = {str(v.get("name")): v for v in each(definition, "spec", "versions")}
        stored = {split_api_version(text)[1]: n for text, n in ledger.versions(id).items()}
        reasons = {v: f"stored as {v}, which the CRD lacks" for v in stored if v not in versions}
        usable = [version for version in stored if version in versions]
        if usable and dig(definition, "spec", "conversion", "strategy") == "Webhook":
            # A backup has one version of each type, so it is the one that saves the most.
            best = max(usable, key=lambda v: (stored[v], versions[v].get("storage") is True))
            self.read_in[id] = best
            for version in set(usable) - {best}:
                reasons[version] = f"stored as {version}, which only a webhook can turn into {best}"
            if not versions[best].get("served"):
                self._snapshot.warnings.append(
                    f"{id} is imported as {best}, in which it is stored. Its CRD must serve that "
                    "version for a restore."
                )
        for row in ledger.waiting(id) if reasons else ():
            if reason := reasons.get(split_api_version(row.api_version)[1]):
                ledger.settle([row.key], "gap", reason)
        conditions = each(definition, "status", "conditions")
        is_established = any(
            (c.get("type"), c.get("status")) == ("Established", "True") for c in conditions
        )
        if is_established and (
            id in self.read_in or any(v.get("served") for v in versions.values())
        ):
            self.served.add(id)
