"""A bucket with Object Lock, and what a careless or hostile writer does to it."""

import json
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

import boto3

from kbackup._base.times import now
from kbackup.stores import open_store
from tests.support.kube import eventually

PREFIX = "some/prefix/"


class LockedBucket:
    def __init__(self, minio):
        self.minio, self.s3 = minio, minio.client
        self.name = minio.new_bucket(ObjectLockEnabledForBucket=True)
        self.plain = minio.url(self.name)
        self.url = self.locking("1d")

    def locking(self, period):
        return f"{self.plain}&lock_for={period}"

    def at(self, key):
        return {"Bucket": self.name, "Key": PREFIX + key}

    def listed(self, prefix="", part=""):
        return sorted(e.key for e in open_store(self.plain).list(prefix) if part in e.key)

    def read(self, key):
        return self.s3.get_object(**self.at(key))["Body"].read()

    def write(self, key, data=b"rubbish"):
        self.s3.put_object(**self.at(key), Body=data)

    def hide(self, *keys):
        for key in keys:
            self.s3.delete_object(**self.at(key))

    def until(self, key):
        return self.s3.head_object(**self.at(key)).get("ObjectLockRetainUntilDate")

    def lock(self, *keys, seconds=3600):
        retention = {"Mode": "GOVERNANCE", "RetainUntilDate": now() + timedelta(seconds=seconds)}
        for key in keys:
            self.s3.put_object_retention(**self.at(key), Retention=retention)

    def view(self):
        """The URL of the bucket as it is now, which no later write shares a millisecond with."""
        moment = now()
        eventually(lambda: now() > moment + timedelta(milliseconds=2))
        return f"{self.url}&as_of={moment.isoformat()}"

    def deny(self, monkeypatch, *actions, keys="*"):
        deny_rights(self.minio, monkeypatch, actions, keys)


def deny_rights(minio, monkeypatch, actions, keys):
    """Give this process every right but these."""
    statements = [
        {"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"]},
        {"Effect": "Deny", "Action": actions, "Resource": [f"arn:aws:s3:::{keys}"]},
    ]
    given = boto3.client("sts", endpoint_url=minio.endpoint).assume_role(
        RoleArn="arn:aws:iam::0:role/any",
        RoleSessionName="test",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": statements}),
    )["Credentials"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", given["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", given["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", given["SessionToken"])


def asks(request, parameter):
    """Whether a request through the proxy has this parameter, even without a value."""
    note_parameters(request)
    return parameter in request.query


def note_parameters(request):
    """As a proxy's fault, this lets the `query` of past requests show those without a value."""
    query = urlsplit(request._handler.path).query
    request.query.update(parse_qsl(query, keep_blank_values=True))
