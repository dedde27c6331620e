"""Builds, ImageStreams and DeploymentConfigs."""

from kbackup.rules import Manifest, RestoreContext, controller_of, dig, drop, each, rule
from kbackup_plugins.openshift._pull_secrets import is_generated_name

_DEPLOYMENT_CONFIG = "DeploymentConfig.apps.openshift.io"
_BUILD_CONFIG = "BuildConfig.build.openshift.io"
_IMAGE_STREAM = "ImageStream.image.openshift.io"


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
            account = spec.get("serviceAccount") or "builder"
            if is_generated_name(dig(holder, field, "name") or "", account, restore):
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
