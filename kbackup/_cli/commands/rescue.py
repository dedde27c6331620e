from typing import Annotated

import kbackup
from kbackup._cli.options import (
    ClusterFlags,
    EncryptionFlags,
    FilterFlags,
    NewLabels,
    NewName,
    SkipForbidden,
    StoreFlags,
    option,
    pairs,
)
from kbackup._cli.output import print_outcome
from kbackup._cli.settings_cluster import refuse_other_context_quickly


def run(
    name: NewName = None,
    /,
    *,
    before: Annotated[
        str | None,
        option(help="The last moment before this object was deleted.", metavar="KIND/NAME"),
    ] = None,
    at: Annotated[
        str | None, option(help="A time, or how long ago, such as 3m.", metavar="TIME")
    ] = None,
    recreate_crds: Annotated[
        bool, option(help="Create deleted CRDs again, so that their objects can be read.")
    ] = False,
    label: NewLabels = None,
    skip_forbidden: SkipForbidden = False,
    encryption: EncryptionFlags = EncryptionFlags(),
    filters: FilterFlags = FilterFlags(),
    cluster: ClusterFlags = ClusterFlags(),
    flags: StoreFlags = StoreFlags(),
) -> None:
    """Save what was deleted minutes ago, with no earlier backup. Run it at once.

    It saves the moment before a namespace that -n names was deleted, or else the oldest one that
    the API server still has. What cannot be stored as asked is kept in the default folder, and the
    exit status is then 3.

    Examples:
      kbackup rescue oops -n shop
      kbackup rescue oops -n shop --before deploy/web
      kbackup rescue oops --at 3m
    """
    connected = cluster.connect()
    refuse_other_context_quickly(cluster, flags, "Nothing was rescued")

    def rescue() -> kbackup.Rescue:
        return kbackup.rescue(
            flags.store,
            name,
            cluster=connected,
            cluster_name=flags.cluster_name,
            before=before,
            at=at,
            recreate_crds=recreate_crds,
            labels=pairs(label, "=", "--label"),
            skip_forbidden=skip_forbidden,
            progress=flags.progress,
            **encryption.arguments(ask_later=True),
            **flags.signing,
            **filters.arguments(),
        )

    try:
        print_outcome(rescue, flags)
    except kbackup.NotFoundError as error:  # The wrong context would look just like that.
        raise kbackup.NotFoundError(f"{error} The context is {connected.name!r}.") from error
