import os
from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import (
    AlertFlags,
    ClusterFlags,
    FilterFlags,
    Many,
    NoEncryption,
    RetentionFlags,
    StoreFlags,
    option,
)
from kbackup._cli.output import print_list_object
from kbackup._cli.volume_options import BackupFlags


def run(
    name: Annotated[str, Parameter(help="Its backups get the label schedule=NAME.")],
    /,
    *,
    image: Annotated[str, option(help="An image built from kbackup's Dockerfile.")],
    cron: Annotated[str | None, option(help="When to run, in UTC.", metavar="EXPR")] = None,
    continuous: Annotated[bool, option(help="A Deployment that runs `watch` instead.")] = False,
    run_in: Annotated[
        str | None,
        option(
            help="Where to run: kbackup, or with --cluster-resources none the first -n.",
            metavar="NAMESPACE",
        ),
    ] = None,
    credentials_secret: Annotated[
        str | None,
        option(
            help="A Secret with the store's variables. By default kbackup-credentials.",
            metavar="NAME",
        ),
    ] = None,
    claim: Annotated[
        str | None, option(help="The claim that holds a folder store.", metavar="NAME")
    ] = None,
    encrypt_to: Annotated[
        Many, option(help="Encrypt to this age public key.", metavar="AGE_KEY")
    ] = None,
    passphrase: Annotated[
        bool, option(help="Encrypt with the KBACKUP_PASSPHRASE in the credentials Secret.")
    ] = False,
    no_encryption: NoEncryption = False,
    verify_cron: Annotated[
        str | None, option(help="When to verify its backups, in UTC.", metavar="EXPR")
    ] = None,
    verify_ping: Annotated[
        str | None, option(help="A dead man's switch for the verification.", metavar="URL")
    ] = None,
    drill_cron: Annotated[
        str | None,
        option(
            help="When to drill, in UTC. That Job holds a key that reads backups.", metavar="EXPR"
        ),
    ] = None,
    drill_ping: Annotated[
        str | None, option(help="A dead man's switch for the drills.", metavar="URL")
    ] = None,
    patch: Annotated[
        Many, option(help="Strategic merge patches, each with a kind.", metavar="FILE")
    ] = None,
    alerts: AlertFlags = AlertFlags(),
    options: BackupFlags = BackupFlags(),
    retention: RetentionFlags = RetentionFlags(),
    filters: FilterFlags = FilterFlags(),
    cluster: ClusterFlags = ClusterFlags(),
    flags: StoreFlags = StoreFlags(),
) -> None:
    """Print a CronJob that takes backups, with its account and the rights that it needs.

    Pipe the output to `kubectl apply -f -`.

    Examples:
      kbackup schedule daily --cron @daily --image IMAGE --store s3://acme/prod --writer-key FILE
      kbackup schedule live --continuous --image IMAGE --store s3://acme/prod --no-encryption
    """
    from kbackup._kube.yaml.writing import to_yaml

    manifests = kbackup.schedule(
        flags.store or os.environ.get("KBACKUP_STORE", ""),
        name,
        image=image,
        cron=cron,
        continuous=continuous,
        run_in=run_in,
        credentials_secret=credentials_secret,
        claim=claim,
        cluster=cluster.connect()
        if cluster.kubeconfig or cluster.context or cluster.as_user
        else None,
        cluster_name=flags.cluster_name,
        verify_cron=verify_cron,
        verify_ping=verify_ping,
        drill_cron=drill_cron,
        drill_ping=drill_ping,
        ping=alerts.ping,
        push_gateway=alerts.push_gateway,
        patch=patch,
        writer_key=flags.writer_key,
        encrypt_to=encrypt_to,
        passphrase=passphrase,
        no_encryption=no_encryption,
        **options.arguments(),
        **retention.arguments(),
        **filters.arguments(),
    )
    if flags.output == "json":
        print_list_object(manifests, "json")
    else:
        print("---\n".join(to_yaml(each, sort_keys=False) for each in manifests), end="")
