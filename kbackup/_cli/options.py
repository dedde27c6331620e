"""Groups of options that several commands share."""

import contextlib
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

import kbackup
from kbackup._base.arguments import check_http_url
from kbackup._base.errors import Error, UsageError
from kbackup._cli.completing import backup_names
from kbackup._cli.prompts import ask_passphrase, in_terminal, new_passphrase

Many = list[str] | None

COMMON = Parameter(group=Group("Common options", sort_key=-10))
_FILTERS = Group("Filters (lists repeat or take commas; names take globs)", sort_key=1)
_CLUSTER = Group("Cluster", sort_key=2)
_GENERAL = Group("Keys and messages", sort_key=3)


def option(*names: str, help: str, metavar: str | None = None) -> Parameter:
    return Parameter(name=names or None, help=help, metavar=metavar, show_default=False)


BackupName = Annotated[str, Parameter(help="The backup's name, or latest.", completer=backup_names)]
NewName = Annotated[
    str | None, Parameter(help="The new backup's name. By default, made from the time.")
]
Labels = Annotated[Many, option("--label", help="Only backups with this label.", metavar="K=V")]
NewLabels = Annotated[Many, option("--label", help="Label the backup.", metavar="K=V")]
At = Annotated[
    str | None,
    option(
        "--at",
        help="A moment of a continuous backup, or of latest: RFC 3339, or 15m for that long ago.",
        metavar="TIME",
    ),
]
ShowSecrets = Annotated[
    bool, option("--show-secrets", help="Include passwords and the values of Secrets.")
]
NoEncryption = Annotated[
    bool,
    option(
        "--no-encryption",
        help="Store Secrets readable, even in a remote store. Or set $KBACKUP_NO_ENCRYPTION=1.",
    ),
]
BypassWebhook = Annotated[
    Many,
    option(
        "--bypass-webhook",
        help="Let writes pass while this webhook is down. It is put back afterwards.",
        metavar="NAME",
    ),
]
SkipForbidden = Annotated[
    bool,
    option("--skip-forbidden", help="Record what you may not list, but call the backup complete."),
]


@Parameter(name="*", group=_FILTERS)
@dataclass(frozen=True, kw_only=True)
class FilterFlags:
    """The flags for `Filters`."""

    namespaces: Annotated[
        Many,
        option("--namespace", "-n", "--include-namespaces", help="Only these namespaces."),
        COMMON,
    ] = None
    all_namespaces: Annotated[
        bool, option("--all-namespaces", "-A", help="Every namespace, which is the default.")
    ] = False
    exclude_namespaces: Annotated[
        Many, option("--exclude-namespace", "--exclude-namespaces", help="Not these namespaces.")
    ] = None
    namespace_selector: Annotated[str | None, option(help="Only namespaces with these labels.")] = (
        None
    )
    kinds: Annotated[
        Many,
        option(
            "--kind",
            "-k",
            "--include-resources",
            help="Only these kinds: deploy, all, *.example.com.",
        ),
    ] = None
    exclude_kinds: Annotated[
        Many, option("--exclude-kind", "--exclude-resources", help="Not these kinds.")
    ] = None
    names: Annotated[Many, option("--name", help="Only objects with these names.")] = None
    exclude_names: Annotated[
        Many, option("--exclude-name", help="Not these objects: db, secret/db, shop/secret/db.")
    ] = None
    selector: Annotated[
        str | None, option("--selector", "-l", help="Only objects with these labels.")
    ] = None
    or_selectors: Annotated[
        Many, option("--or-selector", help="Only objects that match one of these selectors.")
    ] = None
    helm_releases: Annotated[
        Many, option("--helm-release", help="Only these Helm releases, with their history.")
    ] = None
    cluster_resources: Annotated[
        Literal["auto", "all", "none"],
        option(help="Cluster-scoped objects. auto: when no namespace is named."),
    ] = "auto"

    def __str__(self) -> str:
        from kbackup._model.filters import Filters

        # Unchecked, because a run with invalid filters must be reported under them too.
        given = {k: tuple(v) if isinstance(v, list) else v for k, v in self._given().items() if v}
        return str(Filters().model_copy(update=given))

    def arguments(self) -> Any:
        if self.all_namespaces and self.namespaces:
            raise UsageError("Give either -A or -n, not both.")
        return self._given()

    def _given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "all_namespaces"}


@Parameter(name="*", group=Group("Retention, for each series", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class RetentionFlags:
    """The flags for a retention policy."""

    keep_last: Annotated[int | None, option(help="The newest N complete backups.", metavar="N")] = (
        None
    )
    keep_hourly: Annotated[
        int | None, option(help="The newest of each of N hours.", metavar="N")
    ] = None
    keep_daily: Annotated[int | None, option(help="The newest of each of N days.", metavar="N")] = (
        None
    )
    keep_weekly: Annotated[
        int | None, option(help="The newest of each of N weeks.", metavar="N")
    ] = None
    keep_monthly: Annotated[
        int | None, option(help="The newest of each of N months.", metavar="N")
    ] = None
    keep_within: Annotated[
        str | None, option(help="All within this span of the newest.", metavar="7d")
    ] = None

    def arguments(self) -> Any:
        return asdict(self)


@Parameter(name="*", group=_CLUSTER)
@dataclass(frozen=True, kw_only=True)
class ClusterFlags:
    """The flags that choose a cluster, and limit the load on it."""

    kubeconfig: Annotated[
        str | None, option(help="By default, what kubectl uses.", metavar="FILE")
    ] = None
    context: Annotated[str | None, option(help="The kubeconfig context."), COMMON] = None
    as_user: Annotated[
        str | None, option("--as", help="Act as this user, as kubectl does.", metavar="USER")
    ] = None
    as_groups: Annotated[
        Many,
        option("--as-group", help="With --as, act as a member of this group.", metavar="GROUP"),
    ] = None
    concurrency: Annotated[int | None, option(help="Most requests at once. By default 32.")] = None
    qps: Annotated[float | None, option(help="Most requests a second. By default no limit.")] = None

    def connect_if_named(self) -> "kbackup.Cluster | None":
        return None if self == ClusterFlags() else self.connect()

    def name_for_metrics(self, flags: "StoreFlags") -> str:
        """Return the cluster's name for metrics, or "unknown".

        It raises nothing, because a run that cannot connect must be reported too.
        """
        with contextlib.suppress(Error):
            return flags.named_cluster() or self.context or self.connect().name
        return "unknown"

    def connect_to_write(self) -> "kbackup.Cluster":
        """Connect, and record whether the flags named the cluster."""
        from kbackup._cluster.cluster import by_default

        return by_default(self.connect())

    def connect(self) -> "kbackup.Cluster":
        limits: dict[str, Any] = (
            {} if self.concurrency is None else {"concurrency": self.concurrency}
        )
        limits |= {"qps": self.qps, "as_user": self.as_user, "as_groups": self.as_groups}
        return kbackup.Cluster(self.kubeconfig, self.context, **limits)


@Parameter(name="*", group=_GENERAL)
@dataclass(frozen=True, kw_only=True)
class OutputFlags:
    """The flags that every command has."""

    output: Annotated[
        Literal["table", "json", "yaml", "name"],
        option("--output", "-o", help="How to print results."),
        COMMON,
    ] = "table"
    verbose: Annotated[
        bool, option("--verbose", "-v", help="Every row, every request, and tracebacks.")
    ] = False
    quiet: Annotated[bool, option("--quiet", "-q", help="No progress, warnings or summaries.")] = (
        False
    )

    @property
    def progress(self) -> bool:
        return not (self.quiet or self.verbose)


@Parameter(name="*", group=_GENERAL)
@dataclass(frozen=True, kw_only=True)
class StoreFlags(OutputFlags):
    """The flags that open a store, and give the keys that sign what is written there."""

    store: Annotated[
        str | None,
        option(
            help="A folder or URL. By default $KBACKUP_STORE, the settings, or your data folder.",
            metavar="URL",
        ),
        COMMON,
    ] = None
    cluster_name: Annotated[
        str | None,
        option(
            help="The cluster's name in the store. By default $KBACKUP_CLUSTER_NAME.",
            metavar="NAME",
        ),
    ] = None
    identity: Annotated[
        Many,
        option(
            help="An age key, which opens backups and checks them. By default $KBACKUP_IDENTITY.",
            metavar="FILE",
        ),
    ] = None
    writer_key: Annotated[
        str | None,
        option(
            help="A cluster's key, which encrypts and signs. By default $KBACKUP_WRITER_KEY.",
            metavar="FILE",
        ),
    ] = None

    def named_cluster(self) -> str:
        """Return the cluster's name, from the flag, the environment or the writer key."""
        from kbackup._archive.keys.keyring import Keyring

        return Keyring(writer_key=self.writer_key, cluster_name=self.cluster_name).cluster

    @property
    def signing(self) -> dict[str, Any]:
        return {"identity": self.identity, "writer_key": self.writer_key}


@Parameter(name="*", group=_GENERAL)
@dataclass(frozen=True, kw_only=True)
class ReadingFlags(StoreFlags):
    """The flags of the commands that read backups, and so check their signatures."""

    trust: Annotated[
        str | None,
        option(help="The keys that may sign backups. By default $KBACKUP_TRUST.", metavar="FILE"),
    ] = None
    allow_unsigned: Annotated[
        bool, option(help="Accept a backup whose signature is missing or wrong.")
    ] = False

    @property
    def checking(self) -> dict[str, Any]:
        return self.signing | {"trust": self.trust, "allow_unsigned": self.allow_unsigned}

    @property
    def keys(self) -> dict[str, Any]:
        return self.checking | {"passphrase": ask_passphrase if in_terminal() else None}

    def open(self, name: str, labels: Many = None, at: str | None = None) -> "kbackup.Backup":
        return kbackup.open(
            self.store,
            name,
            at=at,
            cluster_name=self.cluster_name,
            labels=pairs(labels, "=", "--label"),
            **self.keys,
        )


@Parameter(name="*", group=Group("Changes on the way", sort_key=4))
@dataclass(frozen=True, kw_only=True)
class MappingFlags:
    """The flags that change objects on their way into a cluster."""

    map_namespace: Annotated[
        Many,
        option("--map-namespace", "--namespace-mappings", help="Restore A into B.", metavar="A:B"),
    ] = None
    map_storage_class: Annotated[Many, option(help="Use class B for A.", metavar="A:B")] = None
    map_image: Annotated[Many, option(help="Replace an image prefix.", metavar="OLD=NEW")] = None
    map_host: Annotated[
        Many, option(help="Replace a host or domain in Ingresses and routes.", metavar="OLD=NEW")
    ] = None
    paused: Annotated[
        bool, option(help="Start no Pod: zero replicas, and Jobs and CronJobs suspended.")
    ] = False
    rename: Annotated[Many, option(help="Restore under another name.", metavar="KIND/OLD:NEW")] = (
        None
    )
    transform: Annotated[
        Many, option(help="Apply Velero-style resource modifiers.", metavar="FILE")
    ] = None
    restore_status: Annotated[
        Many, option(help="Restore these kinds' status.", metavar="KINDS")
    ] = None
    rebind_volumes: Annotated[bool, option(help="Give a claim its Released volume back.")] = False
    empty_volumes: Annotated[
        bool, option(help="Give a claim a new, empty volume if it cannot have its own.")
    ] = False
    disable_plugin: Annotated[Many, option(help="Turn a rule pack off.", metavar="NAME")] = None

    def arguments(self) -> dict[str, Any]:
        # An image may hold colons of its own, so then the separator has to be "=".
        images = self.map_image or []
        separator = ":" if all("=" not in each and each.count(":") == 1 for each in images) else "="
        return {
            "namespace_map": pairs(self.map_namespace, ":", "--map-namespace"),
            "storage_class_map": pairs(self.map_storage_class, ":", "--map-storage-class"),
            "image_map": pairs(images, separator, "--map-image"),
            "host_map": pairs(self.map_host, "=", "--map-host"),
            "paused": self.paused,
            "rename": pairs(self.rename, ":", "--rename"),
            "transforms": self.transform,
            "restore_status": self.restore_status,
            "rebind_volumes": self.rebind_volumes,
            "empty_volumes": self.empty_volumes,
            "disable_plugins": self.disable_plugin,
        }


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class EncryptionFlags:
    """The flags that encrypt a new backup."""

    encrypt_to: Annotated[
        Many, option(help="Encrypt to this age public key.", metavar="AGE_KEY")
    ] = None
    passphrase: Annotated[
        bool, option(help="Encrypt with a passphrase. Without a key, $KBACKUP_PASSPHRASE does too.")
    ] = False
    no_encryption: NoEncryption = False

    def arguments(self, ask_later: bool = False, known: str | None = None) -> dict[str, Any]:
        from kbackup._archive.encryption import check_one_choice

        keys = [key for value in self.encrypt_to or () for key in value.split(",")]
        check_one_choice(bool(keys) or self.passphrase, self.no_encryption)  # Before any prompt.
        passphrase: object = None
        if self.passphrase and known:
            passphrase = known
        elif self.passphrase:
            passphrase = new_passphrase if ask_later and in_terminal() else new_passphrase()
        return {
            "encrypt_to": keys or None,
            "passphrase": passphrase,
            "no_encryption": self.no_encryption,
        }


@Parameter(name="*", group=Group("Alerts", sort_key=6))
@dataclass(frozen=True, kw_only=True)
class AlertFlags:
    """The flags that tell a monitoring system how a command went."""

    ping: Annotated[
        str | None, option(help="A dead man's switch, called only on success.", metavar="URL")
    ] = None
    push_gateway: Annotated[
        str | None, option(help="A Prometheus Pushgateway, told of any end.", metavar="URL")
    ] = None

    def check(self) -> None:
        check_http_url("--ping", self.ping)
        check_http_url("--push-gateway", self.push_gateway)


def pairs(values: Many, separator: str, flag: str) -> dict[str, str]:
    """Read repeated or comma-separated pairs such as a:b."""
    found: dict[str, str] = {}
    for pair in (pair for value in values or () for pair in value.split(",")):
        first, has_separator, second = pair.partition(separator)
        if not (first and has_separator):
            raise UsageError(f"{flag} takes A{separator}B, not {pair!r}.")
        if found.setdefault(first, second) != second:
            raise UsageError(f"{flag} gives two values for {first!r}.")
    return found
