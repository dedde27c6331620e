"""OpenShift: leave out what the platform generates, and keep what files on volumes depend on."""

# Within a stage, rules run in this order.
# isort: off
from kbackup_plugins.openshift._access import (
    skip_mirrors,
    skip_default_bindings,
    fill_in_edited_binding,
    link_to_user,
    ignore_user_uid_between_clusters,
    skip_tokens,
)
from kbackup_plugins.openshift._service_ca import (
    skip_serving_certificates,
    skip_service_ca,
    drop_signer_marks,
    drop_injected_files,
    drop_injected_bundles,
)
from kbackup_plugins.openshift._pull_secrets import (
    skip_pull_secrets,
    ignore_blank_accounts,
    unlink_from_account,
    unlink_from_pods,
)
from kbackup_plugins.openshift._ranges import (
    skip_allocations,
    keep_uid_range_for_a_recovery,
    ignore_synced_levels,
)
from kbackup_plugins.openshift._routes import (
    skip_routes_of_ingresses,
    keep_chosen_host,
    release_generated_host,
)
from kbackup_plugins.openshift._builds import (
    skip_builds,
    skip_image_views,
    skip_past_rollouts,
    map_image_stream_namespaces,
    pause_rollouts,
    pause_after_transforms,
    skip_triggered_builds,
    trigger_anew,
    import_tags_anew,
)
from kbackup_plugins.openshift._admission import (
    map_users,
    constrain_before_pods,
    bring_used_constraints,
    leave_old_range,
    admit_anew,
)
from kbackup_plugins.openshift._platform import (
    skip_reports,
    mark_settings,
    mark_platform,
    mark_default_constraints,
    carry_grants_over,
)

__all__ = [
    "admit_anew",
    "bring_used_constraints",
    "carry_grants_over",
    "constrain_before_pods",
    "drop_injected_bundles",
    "drop_injected_files",
    "drop_signer_marks",
    "fill_in_edited_binding",
    "ignore_blank_accounts",
    "ignore_synced_levels",
    "ignore_user_uid_between_clusters",
    "import_tags_anew",
    "keep_chosen_host",
    "keep_uid_range_for_a_recovery",
    "leave_old_range",
    "link_to_user",
    "map_image_stream_namespaces",
    "map_users",
    "mark_default_constraints",
    "mark_platform",
    "mark_settings",
    "pause_after_transforms",
    "pause_rollouts",
    "release_generated_host",
    "skip_allocations",
    "skip_builds",
    "skip_default_bindings",
    "skip_image_views",
    "skip_mirrors",
    "skip_past_rollouts",
    "skip_pull_secrets",
    "skip_reports",
    "skip_routes_of_ingresses",
    "skip_service_ca",
    "skip_serving_certificates",
    "skip_tokens",
    "skip_triggered_builds",
    "trigger_anew",
    "unlink_from_account",
    "unlink_from_pods",
]
