"""Argo CD: a copy must not look like part of an Application, or Argo CD prunes it."""

from kbackup.rules import Manifest, RestoreContext, controller_of, dig, drop, each, rule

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


@rule("Application.argoproj.io", stage="rewrite")
def map_destination(application: Manifest, restore: RestoreContext) -> None:
    old = dig(application, "spec", "destination", "namespace")
    if old and restore.namespace(old) != old:
        application["spec"]["destination"]["namespace"] = restore.namespace(old)
        restore.note(f"it deploys into {restore.namespace(old)}")
    elif restore.is_copy and not restore.comparing:
        restore.warn("it has the original's destination, so both may manage the same objects")
