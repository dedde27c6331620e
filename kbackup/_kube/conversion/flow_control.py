"""PriorityLevelConfigurations from before v1, in which 0 shares stood for the default."""

from kbackup._kube.manifests import Manifest, drop, each

_DEFAULT_SHARES = 30
# How v1beta3 shows a level that v1 gave no shares.
_MEANS_ZERO = "flowcontrol.k8s.io/v1beta3-preserve-zero-concurrency-shares"


def level_from_v1beta2(level: Manifest) -> None:
    for limited in each(level, "spec", "limited"):
        shares = limited.pop("assuredConcurrencyShares", None)
        limited["nominalConcurrencyShares"] = shares or _DEFAULT_SHARES


def level_from_v1beta3(level: Manifest) -> None:
    means_zero = drop(level, "metadata", "annotations", _MEANS_ZERO) is not None
    for limited in each(level, "spec", "limited"):
        if not limited.get("nominalConcurrencyShares"):
            limited["nominalConcurrencyShares"] = 0 if means_zero else _DEFAULT_SHARES
