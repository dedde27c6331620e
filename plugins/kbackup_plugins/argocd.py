"""Argo CD: a copy must not look like part of an Application, or Argo CD prunes it."""

from kbackup.rules import Manifest, RestoreContext, controller_of, dig, drop, each, rule

_APPLICATION = "Application.argoproj.io"
_MANAGERS = ("argocd-controller", "argocd-application-controller")


@rule("*", stage="rewrite")
def drop_tracking_marks(manifest: Manifest, restore: RestoreContext) -> None:
    if not restore.is_copy:
        return
    metadata = manifest["metadata"]
    marks = [
        drop(metadata, "annotations", "argocd.argoproj.io/tracking-id"),
        drop(metadata, "annotations", "argocd.argoproj.io/installation-id"),
        drop(metadata, "labels", "argocd.argoproj.io/instance"),
    ]
    # Charts select by this label, so it goes only where it is Argo CD's one mark, as before 3.0.
    applied = any(entry.get("manager") in _MANAGERS for entry in each(metadata, "managedFields"))
    if applied and not any(marks) and not controller_of(manifest):
        marks.append(drop(metadata, "labels", "app.kubernetes.io/instance"))
    if any(marks):
        restore.note("the copy does not carry Argo CD's tracking marks")


@rule(_APPLICATION, stage="rewrite")
def map_destination(application: Manifest, restore: RestoreContext) -> None:
    old = dig(application, "spec", "destination", "namespace")
    if old and restore.namespace(old) != old:
        application["spec"]["destination"]["namespace"] = restore.namespace(old)
        restore.note(f"it deploys into {restore.namespace(old)}")


@rule(_APPLICATION)
def hold_back_second_manager(application: Manifest, restore: RestoreContext) -> None:
    """It would sync the original's objects, and deleting it could delete them."""
    live, destination = restore.existing, dig(application, "spec", "destination")
    updates = restore.side == "saved" and restore.updates_existing
    if not restore.is_copy or (restore.comparing and not updates):
        return
    place = _APPLICATION, restore.source.name, restore.source.namespace
    saved = restore.saved(*place)
    if live and dig(live, "spec", "destination") == destination:
        return
    original = restore.live(*place) if restore.may_read(*place) else saved
    if original and dig(original, "spec", "destination") == destination:
        restore.fail(
            "it has the original's destination, so both would manage the same objects. "
            "Map that namespace too, or give it another with a --transform"
        )
    if not original and dig(saved, "spec", "destination") == destination:
        restore.warn("it has the original's destination, so both may manage the same objects")
