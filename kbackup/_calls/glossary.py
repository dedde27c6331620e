"""What each option means that several calls take. A call's own `Args:` section overrides it."""

SHARED = """
    store: A folder, a URL such as "s3://acme/prod", or a Store. By default $KBACKUP_STORE, or
        else your data folder.
    backup: A Backup, from `kbackup.open` or `kbackup.backup`.
    cluster: A Cluster. By default the one that kubectl would use, or that this Pod runs in.
    cluster_name: Only the backups of the cluster that has this name, or id, in the store. By
        default $KBACKUP_CLUSTER_NAME.
    labels: Only the backups with these labels, such as {"schedule": "hourly"}.
    at: A time with a zone, or "15m" for that long ago. It is a moment of a continuous backup. For
        "latest", it chooses the backup that was the newest then.
    picks: References such as "deploy/web" or "shop/deploy/web", items of a plan, a diff or a log,
        functions that take an item, or lists of those. "ns/shop" stands for its contents too.
    since: The start of the span of changes: a time, or "1h" for that long ago.
    until: The end of that span. By default now.
    manager: Only the changes of these field managers.
    user: Only the changes of these users. It needs `audit_log`.
    audit_log: The API server's audit log, or several files of it, which name each change's user.
    show_secrets: Include passwords and the values of Secrets.
    allow_partial: Return a partial result, instead of raising PartialError with it.
    progress: A function that takes `Progress` events, True for a bar, or False for nothing. None
        gives a bar in a terminal or a notebook.
    cancel: An event that another thread sets to end the call as Ctrl-C would. The call then raises
        CancelledError, whose `result` reports what a restore has done.

    identity: An age key file, its text, or several. It opens backups, and checks their
        signatures. By default $KBACKUP_IDENTITY.
    passphrase: The passphrase that opens backups, and checks their signatures. By default
        $KBACKUP_PASSPHRASE.
    trust: A file of the keys that may sign backups, or its text. By default $KBACKUP_TRUST.
    writer_key: A cluster's writer key, as a file or its text. It checks that cluster's signatures,
        and opens nothing. By default $KBACKUP_WRITER_KEY.
    allow_unsigned: Accept a backup whose signature is missing or wrong.

    namespaces: Only these namespaces. Like each list of names, it takes one string or several,
        and globs. An empty list is refused.
    exclude_namespaces: Not these namespaces.
    namespace_selector: Only the namespaces with these labels, such as "team=shop".
    kinds: Only these kinds, spelled as for kubectl: "deploy", "all", "*.example.com".
    exclude_kinds: Not these kinds, even when something needs them.
    names: Only the objects with these names.
    exclude_names: Not these objects: "db", "secret/db" or "shop/secret/db".
    selector: Only the objects with these labels, such as "app=web,tier!=db".
    or_selectors: Only the objects that match at least one of these selectors.
    helm_releases: Only these Helm releases, with their history and claims.
    cluster_resources: Which cluster-scoped objects to take: "all", "none", or by default "auto",
        which is all when no namespace is named, and otherwise those that the rest needs.
    skip_forbidden: Record what you may not list as a gap, but call the result complete.

    deleted_since: Of a continuous backup, only what was deleted after this time, as it was just
        before.
    existing: What to do with an object that exists and differs: "skip" (the default), "update",
        "fail", or "replace", which also deletes and re-creates what cannot be updated.
    prune: Also delete what is selected and not in the backup.
    namespace_map: Restore into other namespaces: {"shop": "shop-copy"}.
    storage_class_map: Use other storage classes: {"gp2": "gp3"}.
    image_map: Replace the prefixes of images: {"docker.io/": "mirror.example.com/"}.
    host_map: Replace hosts or domains in Ingresses and routes: {"a.com": "test.a.com"}.
    paused: Start no Pod: zero replicas, and Jobs and CronJobs suspended.
    rename: Restore objects under other names: {"cm/settings": "settings-old"}.
    transforms: Files of Velero-style resource modifiers, or functions that take a manifest and
        return it. Each must give the same result every time.
    with_dependencies: Also the ConfigMaps, Secrets, accounts, claims and Roles that the selected
        objects name.
    with_infrastructure: Also the add-ons that belong to the backup's own cluster, such as its
        network, when restoring into another.
    bypass_webhooks: Let writes pass while these webhooks are down. They are put back afterwards.
    restore_status: Restore the status of these kinds too.
    rebind_volumes: Give a claim its Released volume back.
    empty_volumes: Give a claim a new, empty volume if it cannot have its own.
    volume_data: Fill missing claims with their saved data. False restores only the objects.
    dumps: True loads the dumps instead of restoring their claims' files, and False loads none.
    overwrite_volumes: Also replace the files of claims that exist, if no Pod uses them, and load
        dumps into databases that exist.
    allow_unsaved: Load a dump even if the database's present data cannot be dumped first. That
        data is then lost.
    disable_plugins: Turn these rule packs off.
    salvage: Restore what a damaged backup still holds.
    timeout: How long to wait for dead webhooks and deletions (by default "60s"), and for Pods to
        be ready ("5m").
    dry_run: True or "client" only reports what would be done. "server" asks admission too.
    wait: Wait until workloads and claims are ready. If some are not in time, it raises Error with
        the report as its `result`, unless `allow_partial`.
    safety_store: Where to save the live objects before they are changed, and the record for an
        undo. By default the backup's store.
    delete_claims: Also delete the claims and volumes that the restore created.

    hooks: Whether to run the Pods' hook annotations. By default only with volume data.
    mover_image: An image with restic and sh, for the Pods that move the files of volumes.
    mover_endpoint: The store's address as those Pods see it.
    mover_credentials: How those Pods get into the store: "scoped" (the default),
        "scoped:ROLE_ARN", "secret:NAME", "account:NAME" or "shared".
    mover_patch: A file with a strategic merge patch for those Pods.
    exclude_volumes: Leave out the data of these claims. It takes globs.
    exclude_paths: Leave these files out of every claim: "*.tmp", or "/cache" from its root.

    ttl: Let prune remove the backup after this long, such as "30d".
    keep_last: Keep the newest N complete backups of each series.
    keep_hourly: Keep the newest backup of each of N hours.
    keep_daily: Keep the newest backup of each of N days.
    keep_weekly: Keep the newest backup of each of N weeks.
    keep_monthly: Keep the newest backup of each of N months.
    keep_within: Keep all backups within this span of the newest, such as "7d".

    concurrency: The most requests under way at once.
    qps: The most requests a second. By default there is no limit.
"""

STORING = """
    name: The new backup's name. By default it is made from the time.
    cluster_name: What the store calls the cluster, also after a rebuild. By default
        $KBACKUP_CLUSTER_NAME, or the name in the writer key.
    labels: Labels for the new backup, such as {"schedule": "hourly"}.
    writer_key: A cluster's writer key, as a file or its text. It encrypts and signs what is
        stored. By default $KBACKUP_WRITER_KEY.
    identity: An age key file, its text, or several. It opens what is read, and signs what is
        stored. By default $KBACKUP_IDENTITY.
    encrypt_to: Encrypt what is stored to these age public keys.
    passphrase: Encrypt and sign what is stored with this passphrase. By default
        $KBACKUP_PASSPHRASE.
    no_encryption: Store Secrets readable, even in a remote store.
"""
"""What options mean in the calls that store a backup, which are those that take `encrypt_to`."""

DRILLING = """
    live: Restore into temporary namespaces of a real cluster instead, with volume data and
        dumps. Wait for the workloads, run the `check`, and remove the copy.
    cluster: The cluster of a live drill. By default the current one.
    check: A command to run against the live copy, with a KUBECONFIG for it. Or a function that
        takes a DrillCopy, and fails by raising or by returning False.
    allow_network: Go on without proof that the cluster keeps the live copy off the network.
    existing: Leave it out: a drill always updates what the sandbox has of its own.
    volume_data: False makes a live drill restore only objects. A sandbox restores no data.
    hooks: Whether a live drill runs restore hooks. A sandbox runs no Pod.
    timeout: How long a live drill waits for Pods and for its check (by default "5m"), and a
        sandbox for dead webhooks and deletions ("10s").
"""
"""What options mean in the calls that drill, which are those that take `allow_network`."""
