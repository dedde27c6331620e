"""Manifests with which Kubernetes itself takes the backups."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, Unpack

from kbackup._api.arguments import with_filters
from kbackup._api.prune import RetentionArguments
from kbackup._archive.keys.files import KeySource
from kbackup._base.arguments import checked
from kbackup._base.schema import OneOrMany
from kbackup._base.times import Duration
from kbackup._cluster.cluster import Cluster
from kbackup._kube.manifests import Manifest
from kbackup._model.backup_options import BackupOptions
from kbackup._model.filters import FilterArguments
from kbackup._model.retention_policy import Policy
from kbackup._scheduling.manifests import manifests_for
from kbackup._scheduling.patching import Patch
from kbackup._scheduling.schedule import Schedule
from kbackup._scheduling.tenants import default_home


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
    run_in: str | None = None,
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
    writer_key: KeySource | None = None,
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
    """Return a CronJob, or with `continuous` a Deployment, with its account and rights.

    Rights are read-only, except for volume data and hooks. Nothing is applied. A cluster is asked
    only to resolve kinds that are not Kubernetes' own. `cluster_name` defaults to its context.
    `verify_cron` adds a CronJob that verifies the schedule's backups. A `patch` is a strategic
    merge patch that names a kind, or a file of those. The file `mover_patch` is put into a
    ConfigMap.

    The Pods run in the namespace `run_in`, by default "kbackup". With `cluster_resources="none"`
    they run in the first of `namespaces`, and that namespace's admin can apply the manifests.

    Unless the filters leave Secrets out, it needs a `writer_key`, `encrypt_to`, `no_encryption`,
    or `passphrase=True`, with which the Pod takes KBACKUP_PASSPHRASE from the `credentials_secret`.
    The Pods mount the writer key from the Secret kbackup-NAME-writer-key, which you create.
    """
    given = dict(locals())
    filters, policy = with_filters(Policy, arguments)
    given["run_in"] = default_home(filters) if run_in is None else run_in
    return manifests_for(Schedule.among(given), filters, BackupOptions.among(given), policy)
