"""Help for testing plugins. It needs pytest."""

from kbackup.testing._rules import RuleResult, try_rule
from kbackup.testing._stores import StoreConformance

__all__ = ["RuleResult", "StoreConformance", "try_rule"]
