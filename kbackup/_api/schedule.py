"""Manifests with which Kubernetes itself takes the backups."""

import contextlib
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Unpack

from kbackup._api.backup import checked_labels, saving_options
from kbackup._api.prune import RetentionArguments, parse_retention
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
from kbackup._base.arguments import check_http_url, check_unicode, checked
from kbackup._base.errors import ClusterError, UsageError
from kbackup._base.schema import OneOrMany
from kbackup._base.times import Duration, parse_duration
from kbackup._cluster.cluster import Cluster, check_cluster, client_of
from kbackup._cluster.discovery import discover
from kbackup._kube.catalog import Catalog, is_glob
from kbackup._kube.manifests import Manifest, clone
from kbackup._kube.types.builtin import builtin_catalog
from kbackup._model.cluster_names import cluster_name_from
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.volumes import SavingOptions
from kbackup._scheduling.cron import check_cron
from kbackup._scheduling.patching import Patch, apply_patches, mover_patch_text
from kbackup._scheduling.rights import rbac_for
from kbackup._scheduling.volume_rights import volume_rights
from kbackup._scheduling.workloads import METRICS_PORT, Runner, flags_for, mover_flags
from kbackup._volumes.backends import refuse_unreachable

log = logging.getLogger("kbackup")

# A CronJob's name may have 52 characters, and ours begin with "kbackup-".
_NAME = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,42}[a-z0-9])?")
_LONGEST_VERIFIED_NAME = 44 - len("-verify")
# What kubeadm, k3s and others call the context of every cluster that they make.
_COMMON_CONTEXTS = ("kubernetes-admin@kubernetes", "default", "minikube", "microk8s", "admin")


class ScheduleArguments(FilterArguments, RetentionArguments, total=False):
    pass


@checked
def schedule(
    store: str,
    name: str,
    *,
    image: str,
    cron: str | None = None,
    continuous: bool = False,
    run_in: str = "kbackup",
    credentials_secret: str | None = None,
    claim: str | None = None,
    cluster: Cluster | None = None,
    cluster_name: str | None = None,
    verify_cron: str | None = None,
    ping: str | None = None,
    push_gateway: str | None = None,
    patch: Patch | Sequence[Patch] | None = None,
    labels: Mapping[str, str] | None = None,
    ttl: Duration | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: bool = False,
    no_encryption: bool = False,
    skip_forbidden: bool = False,
    volume_data: Literal["files", "snapshots"] | None = None,
    hooks: bool | None = None,
    mover_image: str | None = None,
    mover_endpoint: str | None = None,
    mover_credentials: str | None = None,
    mover_patch: str | os.PathLike[str] | None = None,
    timeout: Duration | None = None,
    exclude_volumes: OneOrMany | None = None,
    exclude_paths: OneOrMany | None = None,
    **arguments: Unpack[ScheduleArguments],
) -> list[Manifest]:
    """A CronJob, or with `continuous` a Deployment, with its account and rights.

    Those are read-only, except for volume data and hooks. Nothing is applied. A cluster is asked
    only to resolve kinds that are not Kubernetes' own. `cluster_name` defaults to its context.
    `verify_cron` adds a CronJob that verifies the schedule's backups. A `patch` is a strategic
    merge patch that names a kind, or a file of those. The file `mover_patch` is put into a
    ConfigMap.

    Unless the filters leave Secrets out, it needs `encrypt_to`, `no_encryption`, or
    `passphrase=True`, with which the Pod takes KBACKUP_PASSPHRASE from the `credentials_secret`.
    """
    check_unicode(image, credentials_secret, claim, store)
    check_cluster(cluster)
    filters, policy = parse_retention(arguments)
    _check(store, name, run_in, cron, continuous, ttl)
    movers = saving_options(
        volume_data,
        mover_image=mover_image,
        mover_endpoint=mover_endpoint,
        mover_credentials=mover_credentials,
        mover_patch=mover_patch,
        timeout=timeout,
        exclude_volumes=exclude_volumes,
        exclude_paths=exclude_paths,
    )
    runs_hooks = bool(volume_data) if hooks is None else hooks
    if continuous and (volume_data or runs_hooks):
        raise UsageError("A continuous backup has no volume data or hooks. Schedule them apart.")
    if volume_data == "files":
        refuse_unreachable(store)
    own_labels = checked_labels(labels) | {"schedule": name}
    chosen = ["--store", store, *_naming(cluster_name, cluster)]
    chosen += [f"--label={key}={value}" for key, value in own_labels.items()]
    check_http_url("--ping", ping)
    check_http_url("--push-gateway", push_gateway)
    pushing = [f"--push-gateway={push_gateway}"] if push_gateway else []
    common = [*chosen, *flags_for(filters)]
    common += [f"--volume-data={volume_data}"] if volume_data else []
    common += flags_for(SavingOptions(**movers.exclusions))
    taking = [*common, *_encryption(given_keys(encrypt_to), passphrase, no_encryption, filters)]
    taking += mover_flags(movers) + (
        [] if hooks is None else ["--hooks" if hooks else "--no-hooks"]
    )
    taking += ["--skip-forbidden"] if skip_forbidden else []
    taking += [] if ttl is None else [f"--ttl={parse_duration(ttl).total_seconds():.0f}s"]
    taking += pushing + ([f"--ping={ping}"] if ping else [])
    pruning = ["prune", *common, "--own-series", *flags_for(policy)]
    prunes = not policy.is_empty or ttl is not None

    catalog = _catalog(filters, cluster)
    is_openshift = any(type.group == "security.openshift.io" for type in catalog)
    runner = Runner(
        f"kbackup-{name}",
        run_in,
        image,
        store,
        credentials_secret,
        claim,
        runs_hooks,
        is_openshift,
        mover_patch_text(movers.mover_patch) if movers.mover_patch else None,
    )
    if continuous:
        workloads = [runner.deployment(["watch", name, *taking, f"--listen=:{METRICS_PORT}"])]
        workloads += [runner.cron_job(cron or "@hourly", pruning)] if prunes else []
    else:
        workloads = [
            runner.cron_job(str(cron), ["backup", *taking], *([pruning] if prunes else []))
        ]
    if verify_cron is not None:
        check_cron(verify_cron)
        if len(name) > _LONGEST_VERIFIED_NAME:
            raise UsageError(
                f"With --verify-cron, a name has up to {_LONGEST_VERIFIED_NAME} characters."
            )
        verifying = ["verify", "--all", *chosen, *pushing]
        workloads.append(runner.cron_job(verify_cron, verifying, suffix="-verify"))
    more = volume_rights(volume_data, runs_hooks)
    rights = rbac_for(runner.name, run_in, filters, catalog, continuous, more)
    manifests = [clone(each) for each in (runner.account(), *rights, *runner.files(), *workloads)]
    patches = [patch] if isinstance(patch, str | os.PathLike | dict) else patch or ()
    apply_patches(manifests, patches)
    if _is_folder(store) and not all(map(runner.keeps_folder, manifests[-len(workloads) :])):
        raise UsageError(
            f"The folder {store} would end with the Pod, and the backups with it. "
            "Give --claim, or mount a volume there with --patch."
        )
    return manifests


def _encryption(
    encrypt_to: Iterable[str], passphrase: bool, no_encryption: bool, filters: Filters
) -> list[str]:
    """The flags that carry the choice into the Pod, which has none of this process's variables."""
    if not isinstance(passphrase, bool | None):
        raise UsageError(
            "A passphrase is never put into manifests. Pass passphrase=True, and store it as "
            f"{PASSPHRASE_VARIABLE} in the credentials Secret."
        )
    flags = [f"--encrypt-to={key}" for key in public_keys(encrypt_to)]
    if passphrase:
        log.warning("Each run fails unless the credentials Secret holds %s.", PASSPHRASE_VARIABLE)
        flags.append("--passphrase")
    check_one_choice(bool(flags), no_encryption)
    if flags or not (no_encryption or may_select_secrets(filters)):
        return flags
    if not no_encryption and os.environ.get(PASSPHRASE_VARIABLE):
        raise EncryptionChoiceError(
            f"{PASSPHRASE_VARIABLE} is set here, but does not reach the Pod. Store it in the "
            "credentials Secret and pass --passphrase, or pass --encrypt-to KEY or --no-encryption."
        )
    if declines_encryption(no_encryption):
        return ["--no-encryption"]
    raise EncryptionChoiceError(
        "A schedule must say how its backups store Secrets. To encrypt them, pass --encrypt-to KEY "
        f"(`kbackup keygen FILE` makes one), or --passphrase with {PASSPHRASE_VARIABLE} in the "
        f"credentials Secret. {HOW_TO_DECLINE}"
    )


def _naming(given: str | None, cluster: Cluster | None) -> list[str]:
    """The flag for the cluster's name, since every Pod knows its context only as in-cluster."""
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


def _check(
    store: str, name: str, run_in: str, cron: str | None, continuous: bool, ttl: object
) -> None:
    for text in (name, run_in):
        if not _NAME.fullmatch(text):
            raise UsageError(f"{text!r} must be up to 44 lower-case letters, digits and dashes.")
    if cron is not None:
        check_cron(cron)
    elif not continuous:
        raise UsageError("Give --cron, such as '0 * * * *', or --continuous.")
    if continuous and ttl is not None:
        raise UsageError("A continuous backup has no ttl. Use --keep-within.")
    if not store or store.startswith("memory:"):
        raise UsageError("A schedule needs --store: a bucket, or a folder on a claim.")
    if _is_folder(store) and not store.startswith(("/", "file:///")):
        raise UsageError("A folder in the Pod must be an absolute path.")


def _is_folder(store: str) -> bool:
    return "://" not in store or store.startswith("file:")


def _catalog(filters: Filters, cluster: Cluster | None) -> Catalog:
    catalog = builtin_catalog()
    try:
        for kind in (*filters.kinds, *filters.exclude_kinds):
            catalog.resolve(kind)
        # What a glob or category covers, only the cluster knows.
        if cluster is None and not any(is_glob(kind) or kind == "all" for kind in filters.kinds):
            return catalog
    except UsageError:
        pass
    return discover(client_of(cluster).transport)
