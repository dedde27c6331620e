"""The commands that a schedule's Pods run."""

import contextlib
import logging
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

from kbackup._archive.encryption import (
    HOW_TO_DECLINE,
    PASSPHRASE_VARIABLE,
    EncryptionChoiceError,
    check_one_choice,
    declines_encryption,
    given_keys,
    may_select_secrets,
    public_keys,
)
from kbackup._base.errors import ClusterError, UsageError
from kbackup._cluster.cluster import Cluster
from kbackup._model.backup_options import BackupOptions
from kbackup._model.cluster_names import cluster_name_from
from kbackup._model.filters import Filters
from kbackup._model.retention_policy import Policy
from kbackup._scheduling.schedule import Schedule
from kbackup._scheduling.workloads import DRILL_KEY, MOVER_PATCH, WRITER_KEY

log = logging.getLogger("kbackup")

_FLAGS = {
    "namespaces": "namespace",
    "exclude_namespaces": "exclude-namespace",
    "kinds": "kind",
    "exclude_kinds": "exclude-kind",
    "names": "name",
    "exclude_names": "exclude-name",
    "or_selectors": "or-selector",
    "helm_releases": "helm-release",
    "exclude_volumes": "exclude-volume",
    "labels": "label",
    "exclude_paths": "exclude-path",
}
# What kubeadm, k3s and others call the context of every cluster that they make.
_COMMON_CONTEXTS = ("kubernetes-admin@kubernetes", "default", "minikube", "microk8s", "admin")


class Commands(NamedTuple):
    """The arguments of each command, without its name."""

    taking: list[str]
    """The arguments of `backup` or `watch`."""
    pruning: list[str]
    verifying: list[str]
    drilling: list[str]


def commands_for(
    schedule: Schedule, filters: Filters, options: BackupOptions, policy: Policy
) -> Commands:
    writer = schedule.keyring.writer
    name = writer.cluster if writer else schedule.cluster_name
    chosen = ["--store", schedule.store, *_naming(name, schedule.cluster)]
    chosen += [f"--writer-key={WRITER_KEY}"] if writer else []
    chosen += flags_for({"labels": options.labels | {"schedule": schedule.name}})
    pushing = flags_for({"push_gateway": schedule.push_gateway})
    # A timeout is passed on whenever it is given, because some waits are longer without one.
    given = options.model_dump(exclude_unset=True, exclude={"labels"})
    given |= {"mover_patch": MOVER_PATCH} if options.mover_patch else {}
    of_series = {name: given.pop(name) for name in options.of_series}
    common = [*chosen, *flags_for(filters.model_dump(exclude_defaults=True) | of_series)]
    reading = [f"--identity={DRILL_KEY}"] if schedule.drills_with_identity else []
    taking = [
        *common,
        *_encryption(schedule, may_select_secrets(filters) or options.dumps),
        *flags_for(given),
        *pushing,
    ]
    return Commands(
        [*taking, *flags_for({"ping": schedule.ping})],
        [*common, "--own-series", *flags_for(policy.model_dump(exclude_defaults=True))],
        ["--all", *chosen, *pushing, *flags_for({"ping": schedule.verify_ping})],
        ["--all", *chosen, *reading, *pushing, *flags_for({"ping": schedule.drill_ping})],
    )


def flags_for(options: Mapping[str, object]) -> list[str]:
    """Spell options as the command line takes them."""
    flags = []
    for name, value in options.items():
        flag = _FLAGS.get(name, name.replace("_", "-"))
        if name == "hooks" and value is False:
            flags.append("--no-hooks")
        elif isinstance(value, bool):
            flags += [f"--{flag}"] * value
        elif isinstance(value, timedelta):
            flags.append(f"--{flag}={value.total_seconds():.0f}s")
        elif isinstance(value, dict):
            flags += [f"--{flag}={key}={text}" for key, text in value.items()]
        elif value is not None:
            flags += [f"--{flag}={one}" for one in (value if isinstance(value, tuple) else [value])]
    return flags


def _encryption(schedule: Schedule, has_secrets: bool) -> list[str]:
    """Return the encryption flags for the Pod, which has none of this process's variables."""
    passphrase, no_encryption = schedule.passphrase, schedule.no_encryption
    if not isinstance(passphrase, bool | None):
        raise UsageError(
            "A passphrase is never put into manifests. Pass passphrase=True, and store it as "
            f"{PASSPHRASE_VARIABLE} in the credentials Secret."
        )
    flags = [f"--encrypt-to={key}" for key in public_keys(given_keys(schedule.encrypt_to))]
    if passphrase:
        log.warning("Each run fails unless the credentials Secret holds %s.", PASSPHRASE_VARIABLE)
        flags.append("--passphrase")
    has_key = bool(flags or schedule.keyring.writer)
    check_one_choice(has_key, no_encryption)
    if has_key or not (no_encryption or has_secrets):
        return flags
    if not no_encryption and os.environ.get(PASSPHRASE_VARIABLE):
        raise EncryptionChoiceError(
            f"{PASSPHRASE_VARIABLE} is set here, but does not reach the Pod. Store it in the "
            "credentials Secret and pass --passphrase, or pass --encrypt-to KEY or --no-encryption."
        )
    if declines_encryption(no_encryption):
        return ["--no-encryption"]
    raise EncryptionChoiceError(
        "A schedule must say how it stores Secrets and dumps. To encrypt them, pass --writer-key "
        "FILE or --encrypt-to KEY (`kbackup keygen` makes both), or --passphrase with "
        f"{PASSPHRASE_VARIABLE} in the credentials Secret. {HOW_TO_DECLINE}"
    )


def _naming(given: str | None, cluster: Cluster | None) -> list[str]:
    """Return the flag for the cluster's name. Every Pod knows its context only as in-cluster."""
    name = cluster_name_from(given)
    if not name:
        with contextlib.suppress(ClusterError, UsageError):
            name = cluster_name_from((cluster or Cluster()).name)
    if name in ("", "in-cluster"):
        log.warning("There is no context to name the cluster by. Give --cluster-name.")
        return []
    if name in _COMMON_CONTEXTS and not given:
        log.warning("Many clusters have the context %s. Give this one a --cluster-name.", name)
    return [f"--cluster-name={name}"]
