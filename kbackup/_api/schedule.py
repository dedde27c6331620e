"""Manifests with which Kubernetes itself takes the backups."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, Unpack

from kbackup._api.arguments import with_filters
from kbackup._api.prune import RetentionArguments
from kbackup._archive.keys.files import KeySource
from kbackup._base.schema import OneOrMany
from kbackup._base.times import Duration
from kbackup._calls.public import public
from kbackup._cluster.cluster import Cluster
from kbackup._kube.manifests import Manifest
from kbackup._model.backup_options import BackupOptions
from kbackup._model.filters import FilterArguments
from kbackup._model.retention_policy import Policy
from kbackup._scheduling.manifests import manifests_for
from kbackup._scheduling.schedule import Schedule
from kbackup._scheduling.tenants import default_home


class ScheduleArguments(FilterArguments, RetentionArguments, total=False):
    pass


@public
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
    verify_ping: str | None = None,
    drill_cron: str | None = None,
    drill_ping: str | None = None,
    ping: str | None = None,
    push_gateway: str | None = None,
    patch: str
    | os.PathLike[str]
    | Manifest
    | Sequence[str | os.PathLike[str] | Manifest]
    | None = None,
    labels: Mapping[str, str] | None = None,
    ttl: Duration | None = None,
    writer_key: KeySource | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: bool = False,
    no_encryption: bool = False,
    skip_forbidden: bool = False,
    volume_data: Literal["files", "snapshots"] | None = None,
    dumps: bool = False,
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

    Rights are read-only, except for volume data, dumps and hooks. Nothing is applied. A cluster
    is asked only to resolve kinds that are not Kubernetes' own. With Secrets or dumps, it
    needs a `writer_key`, `encrypt_to`, `passphrase=True` or `no_encryption`.

    Example:
        manifests = kbackup.schedule(
            "s3://acme/prod", "hourly", image=image, cron="0 * * * *", encrypt_to=key, keep_last=48
        )

    Args:
        store: A bucket's URL, or a folder on the `claim`.
        name: The schedule's name. Its backups get the label schedule=NAME.
        image: An image built from kbackup's Dockerfile.
        cron: When to run, in UTC, such as "0 * * * *".
        continuous: Make a Deployment that runs `watch` instead.
        run_in: The namespace of the Pods, by default "kbackup". With `cluster_resources="none"` it
            is the first of `namespaces`, and that namespace's admin can apply the manifests.
        credentials_secret: A Secret whose keys become the Pods' environment, for the store's
            credentials.
        claim: The claim that holds a folder store.
        cluster_name: What the store calls the cluster. By default its context.
        verify_cron: When a second CronJob verifies the schedule's backups, in UTC.
        verify_ping: The URL of a dead man's switch for that verification.
        drill_cron: When another CronJob drills the schedule's latest backup, in UTC. For encrypted
            backups it holds a key that reads them, in the Secret kbackup-NAME-drill-key, which you
            create.
        drill_ping: The URL of a dead man's switch for the drills. `ping` is only for the backups.
        ping: The URL of a dead man's switch, which is called only on success.
        push_gateway: The URL of a Prometheus Pushgateway, which is told of any end.
        patch: Strategic merge patches that each name a kind, or files of those.
        writer_key: The cluster's writer key. The Pods mount it from the Secret
            kbackup-NAME-writer-key, which you create.
        passphrase: Encrypt with the KBACKUP_PASSPHRASE in the `credentials_secret`.
        mover_patch: A file with a strategic merge patch for the movers' Pods. It is put into a
            ConfigMap.
        volume_data: Also save what the claims hold, as "files" or as "snapshots".
        dumps: Also save the output of the Pods' dump commands.
        timeout: How long a mover may take to start, or a snapshot to be cut (by default "5m"), and
            how long a dump command may be silent ("1h").
    """
    given = dict(locals())
    filters, policy = with_filters(Policy, arguments)
    given["run_in"] = default_home(filters) if run_in is None else run_in
    return manifests_for(Schedule.among(given), filters, BackupOptions.among(given), policy)
