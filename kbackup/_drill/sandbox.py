"""Rehearsing a restore on a throwaway control plane."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from kbackup._archive.objects import StoredObjects
from kbackup._base.errors import Interrupted
from kbackup._base.text import counted
from kbackup._base.threads import poll
from kbackup._cluster.cluster import client_of
from kbackup._display.progress import ProgressOption, reporting
from kbackup._drill.trial import Rehearsal, Trial, TrialFindings, as_problems, selected_dumps
from kbackup._kube.identity import API_SERVICE, CRD, Key
from kbackup._kube.manifests import Manifest, dig, key_of
from kbackup._model.results import Change, Problem, identify
from kbackup._restore import run
from kbackup._restore.planning import plan_restore
from kbackup._restore.ready import ReadyPlan
from kbackup._results.restore import ReportInfo
from kbackup._rules.lookups import SavedLookup
from kbackup.rules import Refusal, RestoreContext, rule
from kbackup.sandbox import Sandbox
from kbackup.stores import MemoryStore

# These would act on the backup's objects: call a provisioner, start Jobs or delete finished ones.
_IDLE_CONTROLLERS = (
    "attachdetach",
    "persistentvolume-expander",
    "horizontalpodautoscaling",
    "cronjob",
    "ttl-after-finished",
)
# Discovery lists a new type a moment after it is served, and much later on a busy machine.
_DISCOVERY_SECONDS = 60
_ADDRESS_FIELDS = ("spec.clusterIP", "spec.healthCheckNodePort", "spec.ports")
_NEVER_TRIED = (
    "running Pods",
    "volume data and dumps",
    "operators",
    "the real cluster's admission",
)
_WITHOUT_PODS = {"volume_data": False, "dumps": None, "hooks": False}


def sandbox_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a caller's restore arguments, with those that a sandbox needs."""
    return {"timeout": "10s", **given, "existing": "update", **_WITHOUT_PODS}


def _try_in_sandbox(rehearsal: Rehearsal) -> TrialFindings:
    """Restore into a sandbox of the nearest Kubernetes version, and compare the result."""
    objects, progress = rehearsal.objects, rehearsal.progress
    offline = _Offline(objects)
    rules = [rule("*", stage="rewrite")(offline.adapt)]
    with _sealed_sandbox(rehearsal.opened.info.source.version, progress) as sandbox:
        chosen = (objects, sandbox.cluster, rehearsal.filters, rehearsal.options, progress)
        plan = partial(plan_restore, *chosen, extra_rules=rules, purpose="sandbox")
        started = time.monotonic()
        ready = plan()
        report = _apply(ready, progress)
        time_to_recover = time.monotonic() - started
        for dump in selected_dumps(ready.planned):  # Loading needs a Pod, but damage shows without.
            dump.check()
        del ready
        failures, differences = _shortfall(report, _plan_again(plan, report), offline)
        version = client_of(sandbox.cluster).source().version
    restored = sum(item.action not in ("skip", "fail") for item in report.items)
    return TrialFindings(
        sandbox_version=version,
        restored=restored,
        restore_duration=report.duration,
        time_to_recover=time_to_recover,
        exercised=(counted(restored, "object"),),
        never_tried=_NEVER_TRIED,
        failures=failures,
        differences=differences,
        not_exercised=as_problems(offline.untried),
        gaps=report.gaps,
    )


SANDBOX = Trial(_try_in_sandbox)


def _apply(ready: ReadyPlan, progress: ProgressOption) -> ReportInfo:
    keeping = run.keeping_for(ready, safety_store=MemoryStore(), no_encryption=True)
    with reporting(progress) as callback:
        report = run.apply(ready, keeping, False, callback)
    if report.interrupted:
        raise Interrupted(report)
    return report


@contextmanager
def _sealed_sandbox(version: str, progress: ProgressOption) -> Iterator[Sandbox]:
    with tempfile.TemporaryDirectory(prefix="kbackup-drill-") as folder:
        # Should anything try to call out after all, it is routed to a socket that does not exist.
        dead_end = {
            "proxyProtocol": "HTTPConnect",
            "transport": {"uds": {"udsName": f"{folder}/nowhere"}},
        }
        routes = [{"name": name, "connection": dead_end} for name in ("cluster", "controlplane")]
        egress = Path(folder, "egress.json")
        kind = {"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration"}
        egress.write_text(json.dumps({**kind, "egressSelections": routes}))
        api_server = [
            "--disable-admission-plugins=MutatingAdmissionWebhook,ValidatingAdmissionWebhook",
            f"--egress-selector-config-file={egress}",
            "--service-node-port-range=1-65535",
        ]
        controllers = [
            f"--controllers=*,{','.join(f'-{name}' for name in _IDLE_CONTROLLERS)}",
            "--enable-dynamic-provisioning=false",
        ]
        with Sandbox(
            version, api_server_flags=api_server, controller_flags=controllers, progress=progress
        ) as sandbox:
            yield sandbox


class _Offline:
    """Removes the fields that would need a backend, and records what that leaves untested."""

    def __init__(self, objects: StoredObjects) -> None:
        self.untried: dict[Key, str] = {}
        self.given_up: set[Key] = set()
        """The Services whose chosen address or port the sandbox refused."""
        self._with_data = {each.key for each in objects.volumes}
        services = SavedLookup(objects, salvage=True).all(API_SERVICE, "")
        self._aggregated = {dig(s, "spec", "group") for s in services if dig(s, "spec", "service")}

    def adapt(self, manifest: Manifest, restore: RestoreContext) -> None:
        key = restore.source
        if key.qualified_kind.endswith("WebhookConfiguration.admissionregistration.k8s.io"):
            self.untried[key] = "it was restored, but its webhooks were not called"
        elif key.qualified_kind == "Service":
            restore.on_refusal(self._note_refusal)
        elif key in self._with_data:
            self.untried[key] = "it was restored without its data, which needs a node"
        elif key.qualified_kind == CRD and dig(manifest, "spec", "conversion", "webhook"):
            manifest["spec"]["conversion"] = {"strategy": "None"}
            self.untried[key] = "it was restored without its conversion webhook"
        elif key.qualified_kind == API_SERVICE or key.group in self._aggregated:
            self.untried[key] = "it needs an aggregated API server"
            restore.skip(self.untried[key])

    def _note_refusal(self, service: Manifest, refusal: Refusal) -> None:
        if any(field.startswith(_ADDRESS_FIELDS) for field in refusal.fields):
            self.given_up.add(key_of(service))


def _plan_again(plan: Callable[[], ReadyPlan], report: ReportInfo) -> ReadyPlan:
    """Plan again once discovery lists every restored type. Until then, its objects seem missing."""

    def with_every_type() -> list[ReadyPlan] | None:
        again = plan()
        return None if _undiscovered(report, again) else [again]

    found = poll(with_every_type, _DISCOVERY_SECONDS)
    return found[0] if found else plan()


def _undiscovered(report: ReportInfo, again: ReadyPlan) -> list[Key]:
    """Return the restored objects that a later plan could not look for."""
    decisions = again.planned.plan.by_key
    restored = (item.key for item in report.items if item.action not in ("skip", "fail"))
    return [key for key in restored if key in decisions and decisions[key].candidate.unserved]


def _shortfall(
    report: ReportInfo, again: ReadyPlan, offline: _Offline
) -> tuple[tuple[Problem, ...], tuple[Change, ...]]:
    """Return the failures and differences: whatever a second restore would still do."""
    failures = {item.key: item.reason for item in report.failures}
    for key in _undiscovered(report, again):
        failures[key] = "it was restored, but cannot be checked: discovery does not list its type"
    # These came back, but without some of their fields.
    altered = {
        item.key
        for item in report.failures
        if all(f.before is None for f in item.fields) and item.fields
    }
    differences = []
    for item in again.shown.items:
        # A field that only the sandbox has is a default of its version.
        fields = [field for field in item.fields if field.after is not None]
        if item.key in offline.given_up and item.key not in failures:
            offline.untried[item.key] = "its chosen address lies outside the sandbox's range"
            fields = [field for field in fields if not field.path.startswith(_ADDRESS_FIELDS)]
        if item.action == "create":
            failures.setdefault(item.key, "the cluster deleted it after it was restored")
        elif fields and (item.key not in failures or item.key in altered):
            failures.pop(item.key, None)
            swapped = tuple(
                f.model_copy(update={"before": f.after, "after": f.before}) for f in fields
            )
            differences.append(Change(**identify(item.key), change="changed", fields=swapped))
    return as_problems(failures), tuple(differences)
