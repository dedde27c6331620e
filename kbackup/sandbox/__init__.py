"""A throwaway, real Kubernetes control plane on loopback, for demos, drills and tests."""

from kbackup.sandbox._sandbox import Sandbox

__all__ = ["Sandbox"]
