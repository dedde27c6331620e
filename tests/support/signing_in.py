"""Asking the API server who is there, through kbackup and through kubectl."""

import json
import os
import subprocess

from kbackup._cluster.cluster import client_of
from tests.support.kube import tool


def who(cluster):
    review = b'{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}'
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    answer = client_of(cluster).transport.request("POST", path, body=review)
    return json.loads(answer.body)["status"]["userInfo"]


def who_by_kubectl(kubeconfig, **variables):
    """The user's name, or None if kubectl fails."""
    review = '{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}'
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    done = subprocess.run(
        [tool("kubectl"), f"--kubeconfig={kubeconfig}", "create", "--raw", path, "-f", "-"],
        env={"PATH": os.defpath, "HOME": str(kubeconfig.parent), **variables},
        input=review,
        capture_output=True,
        text=True,
    )
    return None if done.returncode else json.loads(done.stdout)["status"]["userInfo"]["username"]
