"""Facts about Pods, and about the claims that a StatefulSet makes for them."""

import re

from kbackup._kube.manifests import Manifest, dig, each, kind_of

_NUMBERED = re.compile(r"(.+)-(?:0|[1-9][0-9]*)")


def is_finished(pod: Manifest | None) -> bool:
    """Return whether a Pod's containers have ended for good."""
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def claim_stems(stateful_set: Manifest) -> dict[str, str]:
    """Map the start of each claim's name to its template. A claim is `TEMPLATE-SET-ORDINAL`."""
    templates = each(stateful_set, "spec", "volumeClaimTemplates", "metadata")
    names = (str(template.get("name")) for template in templates)
    return {f"{name}-{stateful_set['metadata']['name']}": name for name in names}


def stem_of(claim: str) -> str:
    """Return a claim's name without its ordinal, or "" if no StatefulSet could have made it."""
    numbered = _NUMBERED.fullmatch(claim)
    return numbered[1] if numbered else ""


def why_pods_stay(workload: Manifest | None) -> str:
    """Say why a change to a workload's template replaces none of its Pods, or return ""."""
    if kind_of(workload) == "Deployment.apps" and dig(workload, "spec", "paused"):
        return "its rollout is paused"
    is_manual = dig(workload, "spec", "updateStrategy", "type") == "OnDelete"
    return "its updateStrategy is OnDelete" if is_manual else ""
