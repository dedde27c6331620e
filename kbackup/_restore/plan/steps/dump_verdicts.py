"""Judging, by what a Pod's volumes will hold, whether it gets its dump. It is pure."""

from typing import NamedTuple

from kbackup._base.text import some_of
from kbackup._kube.manifests import Manifest, dig, key_of
from kbackup._restore.plan.steps.dump_storage import Holdings
from kbackup._volumes.dumps.pods import ALIKE


class DumpVerdict(NamedTuple):
    """What happens to one dump. With neither `loads` nor an `objection`, it is not needed."""

    loads: bool = False
    objection: str = ""
    """Why it is needed, and yet not loaded."""
    note: str = ""
    warning: str = ""
    remade: tuple[str, ...] = ()
    """The lost claims of its Pod that the plan creates empty."""


def verdict_on(holdings: Holdings, workload: Manifest, no_command: str) -> DumpVerdict:
    """Judge one Pod. `no_command` says why no command would load its dump, or is empty."""
    return _verdict(holdings, workload, no_command)._replace(remade=tuple(holdings.remade))


def _verdict(holdings: Holdings, workload: Manifest, no_command: str) -> DumpVerdict:
    if why := why_not_needed(holdings):
        return DumpVerdict(note=why)
    if not holdings.has_volumes:
        return DumpVerdict(
            warning="its dump is NOT loaded, because it has no volume, so its database may be a "
            "live one elsewhere. To load it, restore again with --overwrite-volumes once it runs"
        )
    if no_command and holdings.torn_files:
        return DumpVerdict(warning=f"its files are used, and not its dump, because {no_command}")
    if maybe_live := [*holdings.own_data, *holdings.unknown]:
        empty = f", although {some_of(holdings.empty, 3)} starts EMPTY" * bool(holdings.empty)
        return DumpVerdict(objection=f"{some_of(maybe_live, 3)} may hold live data{empty}")
    if no_command:
        return DumpVerdict(objection=no_command)
    note = (
        f"the files of {some_of(holdings.torn_files, 3)} were read while in use, so its dump goes "
        "on top of them; --dumps uses the dump alone"
    )
    return DumpVerdict(
        True, note=note * bool(holdings.torn_files), warning=_risk(holdings, workload)
    )


def why_not_needed(holdings: Holdings) -> str:
    """Say why a Pod has its data without its dump, or return ""."""
    if holdings.empty or holdings.torn_files or holdings.unknown:
        return ""
    if holdings.own_data:
        return f"{some_of(holdings.own_data, 3)} still has its data, so it gets no dump"
    if holdings.whole_files:
        return "the saved data of its claims is used, and not its dump; see --dumps"
    return ""


def _risk(holdings: Holdings, workload: Manifest) -> str:
    replicas = dig(workload, "spec", "replicas") if key_of(workload).qualified_kind in ALIKE else 1
    if (replicas or 1) > 1 and not holdings.has_claims:
        return "its dump is loaded into only one of its Pods, and each has a volume of its own"
    if len(holdings.empty) > 1:
        return (
            f"the claims {some_of(holdings.empty, 3)} start EMPTY, and get only what the dump holds"
        )
    return ""
