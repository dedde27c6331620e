"""PodDisruptionBudgets of v1beta1, in which an empty selector matched no Pod."""

from kbackup._kube.manifests import Manifest, dig

# No Pod has this label. A server uses it to show one version's empty selector in the other.
_NO_PODS_LABEL = "pdb.kubernetes.io/deprecated-v1beta1-empty-selector-match"


def from_v1beta1(budget: Manifest) -> list[str]:
    selector = dig(budget, "spec", "selector")
    if selector is None:
        return []
    terms = {name: value for name, value in selector.items() if value}
    if not terms:
        budget["spec"]["selector"] = _selector("Exists")
        return ["its empty selector would now match every Pod, so it gets one that matches none"]
    if terms == _selector("DoesNotExist"):
        budget["spec"]["selector"] = {}
    return []


def _selector(operator: str) -> Manifest:
    return {"matchExpressions": [{"key": _NO_PODS_LABEL, "operator": operator}]}
