"""Kubernetes' own types, and those that a CRD defines."""
