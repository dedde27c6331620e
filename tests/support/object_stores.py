"""S3 servers on loopback: moto, and a real MinIO."""

import contextlib
import logging
import os
import secrets

import boto3
import pytest
import urllib3

from kbackup.sandbox._binaries import installed
from kbackup.sandbox._processes import Processes, free_ports
from tests.support.kube import eventually


class S3:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.client = boto3.client("s3", endpoint_url=endpoint)

    def new_bucket(self, **options):
        name = f"b{secrets.token_hex(6)}"
        self.client.create_bucket(Bucket=name, **options)
        return name

    def url(self, bucket=None, options="", endpoint=None):
        address = f"s3://{bucket or self.new_bucket()}/some/prefix"
        return f"{address}?endpoint={endpoint or self.endpoint}{options}"


def answers(url):
    with contextlib.suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", url, retries=False).status < 500
    return False


@contextlib.contextmanager
def running_minio():
    processes, (port,) = Processes(), free_ports(1)
    environment = {
        "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_KMS_SECRET_KEY": "test-key:" + "A" * 43 + "=",
    }
    program = installed(["minio-server==2025.01.20.14.49.07"]) / "minio"
    with contextlib.closing(processes):
        processes.start(
            "minio", [str(program), "server", "data", f"--address=127.0.0.1:{port}"], environment
        )
        eventually(lambda: answers(f"http://127.0.0.1:{port}/minio/health/cluster"))
        yield S3(f"http://127.0.0.1:{port}")


@pytest.fixture(scope="session")
def minio():
    with running_minio() as server:
        yield server


@pytest.fixture(scope="session")
def moto():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield S3(f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    server.stop()
