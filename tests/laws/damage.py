"""What a colleague's bad change may do to an application."""

from tests.laws.application import OWNERS, PASSIVE
from tests.laws.states import PART, with_group
from tests.support import make
from tests.support.kube import Refused


def damage(app):
    app.steps.append("-- damage")
    if app.helm and app.chance(0.8):
        _change_release(app)
    for step in app.random.choices(list(_WEIGHTS), _WEIGHTS.values(), k=app.random.randint(4, 10)):
        try:
            step(app)
        except Refused as refused:
            # An earlier step may have deleted the object, or made the field immutable.
            if refused.status not in (404, 409, 422):
                raise
            app.steps.append(f"  refused with {refused.status}")


def _change_release(app):
    if app.chance(0.15):
        app.steps.append("helm uninstall")
        app.helm("uninstall", "shop", *(["--keep-history"] if app.chance(0.5) else []))
    else:
        app.upgrade()


def _edit_metadata(app):
    patch = app.random.choice(
        (
            {"labels": {"tier": None, "hotfix": app.word()}},
            {"annotations": {"note": None, "ticket": app.word()}},
            {"annotations": {"note": app.word()}},
        )
    )
    app.patch(app.some(), {"metadata": patch})


def _move_out_of_selector(app):
    if target := app.some(PASSIVE):
        app.patch(target, {"metadata": {"labels": {"part": "other"}}})


def _edit(app):
    target = app.some()
    kind = target["kind"]
    if kind in ("Deployment", "StatefulSet", "DaemonSet"):
        if kind != "DaemonSet" and app.chance(0.4):
            app.patch(target, {"spec": {"replicas": app.random.randrange(4)}})
        else:
            app.roll_out(target)
    elif kind == "Job":
        app.patch(target, {"spec": {"suspend": not target["spec"]["suspend"]}})
    elif kind not in ("Pod", "PersistentVolumeClaim"):
        other = app.manifest(kind, target["metadata"]["name"])
        app.patch(target, {key: value for key, value in other.items() if key != "metadata"})


def _freeze(app):
    if target := app.some(("ConfigMap", "Secret")):
        app.patch(target, {"data": {"frozen": make.b64(app.word())}, "immutable": True})


def _delete(app):
    target = app.some()
    policy = app.random.choice(("Background", "Background", "Foreground", "Orphan"))
    _remove(app, target, policy)
    volume = target.get("spec", {}).get("volumeName")
    if volume and app.chance(0.5):
        app.steps.append(f"delete PersistentVolume/{volume}")
        app.kube.delete("PersistentVolume", None, volume)


def _create_again(app):
    target = app.some()
    _remove(app, target, "Background")
    app.made[app.made.index(target)] = app.create(
        app.manifest(target["kind"], target["metadata"]["name"])
    )


def _remove(app, target, policy):
    app.note("delete", target, policy)
    kind, name = with_group(target["kind"]), target["metadata"]["name"]
    app.kube.delete(kind, app.ns, name, propagationPolicy=policy)


def _add(app):
    app.add(owner=app.some(OWNERS) if app.chance(0.3) else None)


def _add_left_out(app):
    app.add_left_out()


def _add_owner(app):
    """Deleting the new owner must take along neither a saved object nor a bystander."""
    dependent = app.some(OWNERS)
    owner = app.add(app.random.choice(PASSIVE))
    if dependent:
        reference = make.reference(owner, app.chance(0.5))
        app.patch(dependent, {"metadata": {"ownerReferences": [reference]}})
    if app.chance(0.3):
        app.add_left_out(owner)


def _drop_owners(app):
    owned = [each for each in app.made if "ownerReferences" in each["metadata"]]
    if owned:
        app.patch(app.random.choice(owned), {"metadata": {"ownerReferences": None}})


def _change_bystanders(app):
    app.steps.append("change the bystanders")
    word = app.word()
    app.kube.patch("ConfigMap", app.other, "alone", {"data": {"key": word}})
    app.kube.create(app.other, make.config_map(word, labels=PART))
    app.kube.patch("ClusterRole", None, f"{app.ns}-reader", {"rules": None})
    app.create_shared(make.role(f"{app.ns}-{word}", "ClusterRole"))


_WEIGHTS = {
    _edit: 8,
    _edit_metadata: 3,
    _move_out_of_selector: 1,
    _freeze: 2,
    _delete: 5,
    _create_again: 5,
    _add: 6,
    _add_left_out: 1,
    _add_owner: 3,
    _drop_owners: 1,
    _change_bystanders: 2,
}
