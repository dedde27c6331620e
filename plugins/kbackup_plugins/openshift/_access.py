"""Users, their identities, and the bindings that every project is given."""

from kbackup.rules import Manifest, RestoreContext, dig, drop, each, rule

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
