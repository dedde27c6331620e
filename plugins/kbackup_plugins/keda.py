"""KEDA: a ScaledObject makes its own autoscaler."""

from kbackup.rules import Manifest, RestoreContext, rule
from kbackup_plugins._shared import controller_kind


@rule("HorizontalPodAutoscaler.autoscaling", stage="select")
def skip_generated_autoscalers(autoscaler: Manifest, restore: RestoreContext) -> None:
    """Skip a ScaledObject's autoscaler.

    It would come back before its owner, and KEDA's webhook refuses a ScaledObject whose workload
    has an autoscaler that it does not own.
    """
    if controller_kind(autoscaler) == "ScaledObject.keda.sh":
        restore.skip("KEDA makes it for its ScaledObject")
