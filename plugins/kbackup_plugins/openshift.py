"""OpenShift: leave out what the platform generates, and keep what files on volumes depend on."""

import re

from kbackup.rules import Manifest, RestoreContext, controller_of, dig, drop, each, rule

_DEPLOYMENT_CONFIG = "DeploymentConfig.apps.openshift.io"
_BUILD_CONFIG = "BuildConfig.build.openshift.io"
_IMAGE_STREAM = "ImageStream.image.openshift.io"
_ROUTE = "Route.route.openshift.io"
_PULL_SECRET = re.compile(r".+-dockercfg-[a-z0-9]{5}")
_BINDING = "RoleBinding.rbac.authorization.k8s.io"
_USER = "User.user.openshift.io"
_MIRRORS = {
    "Project.project.openshift.io": "Namespace",
    **{
        f"{kind}.authorization.openshift.io": f"{kind}.rbac.authorization.k8s.io"
        for kind in ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
    },
}
# The bindings that every project is given, each with its account. None stands for all accounts.
_DEFAULT_BINDINGS = {
    "system:image-pullers": None,
    "system:image-builders": "builder",
    "system:deployers": "deployer",
}
_RANGES = tuple(
    f"openshift.io/sa.scc.{name}" for name in ("uid-range", "supplemental-groups", "mcs")
)


@rule("Secret", stage="select")
def skip_generated_secrets(secret: Manifest, restore: RestoreContext) -> None:
    marks = secret["metadata"].get("annotations") or {}
    if any(
        f"service.{stage}.openshift.io/originating-service-name" in marks
        for stage in ("alpha", "beta")
    ):
        restore.skip("the service CA issues it again")
    for_account = {
        "kubernetes.io/service-account.name",
        "openshift.io/internal-registry-auth-token.service-account",
    }
    is_pull_secret = secret.get("type") == "kubernetes.io/dockercfg" and for_account & marks.keys()
    if (
        is_pull_secret
        or marks.get("kubernetes.io/created-by") == "openshift.io/create-dockercfg-secrets"
    ):
        restore.skip("it is generated for its account")


@rule("ConfigMap", stage="select")
def skip_service_ca(_: Manifest, restore: RestoreContext) -> None:
    if restore.source.name == "openshift-service-ca.crt":
        restore.skip("every project is given its own")


@rule(*_MIRRORS, stage="select")
def skip_mirrors(_: Manifest, restore: RestoreContext) -> None:
    """OpenShift serves these objects under two names, and a dump may have both."""
    original = _MIRRORS[restore.source.qualified_kind]
    if restore.saved(original, restore.source.name):
        restore.skip(f"it is OpenShift's second copy of a {original}")


@rule(_BINDING, stage="select")
def skip_default_bindings(binding: Manifest, restore: RestoreContext) -> None:
    if _is_default(binding) and _is_default(restore.existing or binding):
        restore.skip("every project is given its own")


@rule(_BINDING)
def fill_in_edited_binding(binding: Manifest, restore: RestoreContext) -> None:
    """The one that a new project is given counts as blank, so that the saved subjects are set."""
    if not (restore.comparing and _has_default_role(binding) and restore.counterpart):
        return
    if restore.existing and _is_default(restore.existing):
        restore.fill_in()
        if _is_default(binding) and not _is_default(restore.counterpart):
            drop(binding, "subjects")
    drop(binding, "metadata", "annotations", "openshift.io/description")
    if _has_default_role(restore.counterpart):
        drop(binding, "roleRef")


def _has_default_role(binding: Manifest) -> bool:
    name = binding["metadata"]["name"]
    return name in _DEFAULT_BINDINGS and dig(binding, "roleRef", "name") == name.removesuffix("s")


def _is_default(binding: Manifest) -> bool:
    if not _has_default_role(binding):
        return False
    home = binding["metadata"].get("namespace")
    account = _DEFAULT_BINDINGS[binding["metadata"]["name"]]
    given = ("ServiceAccount", account) if account else ("Group", f"system:serviceaccounts:{home}")
    return [
        (subject.get("kind"), subject.get("name"), subject.get("namespace") or home)
        for subject in each(binding, "subjects")
    ] == [(*given, home)]


@rule("Identity.user.openshift.io", stage="rewrite")
def link_to_user(identity: Manifest, restore: RestoreContext) -> None:
    """A login is refused unless the Identity has the UID that its User has now."""
    name, uid = dig(identity, "user", "name"), dig(identity, "user", "uid")
    if not name:
        return
    if not restore.may_read(_USER, name):
        if dig(restore.existing, "user", "name") == name:  # The live link may well be right.
            identity["user"] = dict(dig(restore.existing, "user"))
        else:
            restore.warn(f"its User {name} cannot be read, and may not have the UID that it names")
        return
    live_uid = dig(restore.live(_USER, name), "metadata", "uid")
    # One that was left behind by an earlier User of this name must not gain the present one.
    is_linked = uid == dig(restore.saved(_USER, name), "metadata", "uid")
    if is_linked and live_uid:
        identity["user"]["uid"] = live_uid
    elif is_linked and restore.selected(_USER, name):
        identity["user"]["uid"] = "(that of the restored User)"
        restore.use_uid_of(_USER, name, "user", "uid")
    elif uid != live_uid and not restore.comparing:
        restore.warn(f"its User {name} does not have the UID that it names, so it cannot log in")
    is_stale = restore.existing and restore.existing.get("user") != identity["user"]
    if is_linked and is_stale and restore.options.existing == "skip":
        restore.warn(f"{name} cannot log in until --existing update links it to that User")


@rule("Identity.user.openshift.io")
def ignore_user_uid_between_clusters(identity: Manifest, restore: RestoreContext) -> None:
    if restore.comparing and restore.existing is None:
        drop(identity, "user", "uid")


@rule(
    "OAuthAccessToken.oauth.openshift.io", "OAuthAuthorizeToken.oauth.openshift.io", stage="select"
)
def skip_tokens(_: Manifest, restore: RestoreContext) -> None:
    """Each names its User's old UID, and one that is missing may have been revoked."""
    restore.skip("its user logs in again")


@rule("Build.build.openshift.io", stage="select")
def skip_builds(_: Manifest, restore: RestoreContext) -> None:
    restore.skip("it would run again")


@rule(
    "Image.image.openshift.io",
    "ImageTag.image.openshift.io",
    "ImageStreamTag.image.openshift.io",
    stage="select",
)
def skip_image_views(_: Manifest, restore: RestoreContext) -> None:
    restore.skip("it comes from its ImageStream")


@rule("ReplicationController", "Pod", stage="select")
def skip_past_rollouts(manifest: Manifest, restore: RestoreContext) -> None:
    is_deployer = dig(manifest, "metadata", "labels", "openshift.io/deployer-pod-for.name")
    controller = controller_of(manifest) or {}
    # OpenShift 3 served DeploymentConfigs in the core group too.
    is_openshifts = controller.get("apiVersion") in ("apps.openshift.io/v1", "v1")
    if is_deployer or (is_openshifts and controller.get("kind") == "DeploymentConfig"):
        restore.skip("its DeploymentConfig rolls out anew")


@rule("SecurityContextConstraints.security.openshift.io", stage="rewrite")
def map_users(constraints: Manifest, restore: RestoreContext) -> None:
    for field in ("users", "groups"):
        mapped = [restore.subject(name) for name in constraints.get(field) or ()]
        if mapped and mapped != constraints[field]:
            constraints[field] = mapped
            restore.note(f"the accounts among its {field} are mapped")


@rule(_DEPLOYMENT_CONFIG, _BUILD_CONFIG, _IMAGE_STREAM, stage="rewrite")
def map_image_stream_namespaces(manifest: Manifest, restore: RestoreContext) -> None:
    spec = manifest.get("spec") or {}
    for reference in (
        *each(spec, "triggers", "imageChangeParams", "from"),
        *each(spec, "triggers", "imageChange", "from"),
        *each(list((spec.get("strategy") or {}).values()), "from"),
        *each(spec, "output", "to"),
        *each(spec, "tags", "from"),
    ):
        if (old := reference.get("namespace")) and restore.namespace(old) != old:
            reference["namespace"] = restore.namespace(old)
            restore.note(f"it uses the ImageStreams in {reference['namespace']}")


@rule(_ROUTE, stage="rewrite")
def keep_mapped_host(route: Manifest, restore: RestoreContext) -> None:
    """A host that was mapped is a chosen one, even if the old one was generated."""
    if restore.options.host_map and not _has_saved_host(route, restore):
        drop(route, "metadata", "annotations", "openshift.io/host.generated")


@rule(_ROUTE)
def release_generated_host(route: Manifest, restore: RestoreContext) -> None:
    """A generated host holds the old namespace and the old cluster's domain."""
    if drop(route, "metadata", "annotations", "openshift.io/host.generated") == "true":
        drop(route, "spec", "host")
        restore.note("the router generates a new host")
    elif restore.is_copy and _gains_host(route, restore) and _has_saved_host(route, restore):
        restore.warn(
            "it keeps its chosen host, which the original may hold; --map-host gives it another"
        )


def _gains_host(route: Manifest, restore: RestoreContext) -> bool:
    is_new = dig(route, "spec", "host") != dig(restore.existing, "spec", "host")
    return not restore.comparing or (is_new and restore.updates_existing)


def _has_saved_host(route: Manifest, restore: RestoreContext) -> bool:
    host, saved = dig(route, "spec", "host"), restore.saved(_ROUTE, restore.source.name)
    return bool(host) and (saved is None or dig(saved, "spec", "host") == host)


@rule(_DEPLOYMENT_CONFIG, stage="rewrite")
def pause_rollouts(config: Manifest, restore: RestoreContext) -> None:
    """Even with no replicas, a rollout would start a deployer Pod and the hooks."""
    if restore.options.paused:
        config.setdefault("spec", {}).update(replicas=0, paused=True)
        restore.note("it is paused, with no replicas")


@rule(_DEPLOYMENT_CONFIG)
def pause_after_transforms(config: Manifest, restore: RestoreContext) -> None:
    if restore.side == "saved":
        pause_rollouts(config, restore)


@rule(_BUILD_CONFIG, stage="rewrite")
def skip_triggered_builds(config: Manifest, restore: RestoreContext) -> None:
    triggers = {trigger.get("type") for trigger in each(config, "spec", "triggers")}
    if restore.options.paused and triggers & {"ConfigChange", "ImageChange"}:
        restore.skip("its triggers would start a build, and the restore is paused")


@rule("ServiceAccount", "Pod")
def drop_generated_pull_secrets(manifest: Manifest, restore: RestoreContext) -> None:
    """They get new names in the target, and a Pod is given its account's."""
    holder = manifest["spec"] if manifest["kind"] == "Pod" else manifest
    drop(manifest, "metadata", "annotations", "openshift.io/internal-registry-pull-secret-ref")
    for field in ("secrets", "imagePullSecrets"):
        kept = [
            secret
            for secret in each(holder, field)
            if not _PULL_SECRET.fullmatch(secret.get("name", ""))
        ]
        if len(kept) < len(holder.get(field) or ()):
            del holder[field]
            holder.update({field: kept} if kept else {})
            restore.note("its generated pull secret is left to the platform")
            if manifest["kind"] == "ServiceAccount" and restore.source.name in (
                "builder",
                "deployer",
            ):
                restore.fill_in()


@rule("Service")
def drop_signer_marks(service: Manifest, _: RestoreContext) -> None:
    for stage in ("alpha", "beta"):
        drop(
            service,
            "metadata",
            "annotations",
            f"service.{stage}.openshift.io/serving-cert-signed-by",
        )


@rule(_DEPLOYMENT_CONFIG, _BUILD_CONFIG)
def trigger_anew(config: Manifest, restore: RestoreContext) -> None:
    """A trigger that remembers the old registry's image would never fire for it again."""
    spec = config.get("spec") or {}
    remembered = [
        drop(t, "imageChangeParams", "lastTriggeredImage") for t in each(spec, "triggers")
    ]
    remembered += [drop(t, "imageChange", "lastTriggeredImageID") for t in each(spec, "triggers")]
    if any(remembered):
        restore.note("its image triggers fire anew")
    for holder in each([spec.get("output"), *(spec.get("strategy") or {}).values()]):
        for field in ("pushSecret", "pullSecret"):
            if _PULL_SECRET.fullmatch(dig(holder, field, "name") or ""):
                del holder[field]


@rule(_IMAGE_STREAM)
def import_tags_anew(stream: Manifest, restore: RestoreContext) -> None:
    drop(stream, "metadata", "annotations", "openshift.io/image.dockerRepositoryCheck")
    declared = {tag.get("name") for tag in each(stream, "spec", "tags") if tag.get("from")}
    for tag in each(stream, "spec", "tags"):
        drop(tag, "generation")
    pushed = [tag["tag"] for tag in each(stream, "status", "tags") if tag["tag"] not in declared]
    drop(stream, "status")
    if pushed and not restore.comparing:
        restore.warn(f"the images pushed to {', '.join(pushed)} are not in the backup")


@rule("Namespace")
def keep_uid_range_for_a_recovery(namespace: Manifest, restore: RestoreContext) -> None:
    """Files on volumes belong to that range; but two projects must not share one."""
    saved = dig(namespace, "metadata", "annotations", _RANGES[0])
    live = dig(restore.existing, "metadata", "annotations", _RANGES[0])
    if saved and live and saved != live and not restore.is_copy:
        restore.warn(
            f"its UID range is {live}, not the saved {saved}, "
            "so Pods may be unable to read their files"
        )
    if restore.is_copy or restore.comparing:
        for name in _RANGES:
            drop(namespace, "metadata", "annotations", name)
    if saved and not restore.comparing:
        restore.note(
            "it gets a new UID range" if restore.is_copy else f"it keeps the UID range {saved}"
        )
