"""Converting Kubernetes' own kinds out of the API versions that it has removed.

Everything here is pure. A conversion gives what an API server that serves both versions gives.
"""
