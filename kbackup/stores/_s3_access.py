"""An S3 store's address and credentials, for a program other than kbackup."""

import json
import os
from typing import Any

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from kbackup._base.errors import StoreError, UsageError
from kbackup.stores._bucket_url import BucketUrl
from kbackup.stores._s3 import OPTIONS

# A role allows one hour, or up to 12 if its owner has raised that. STS does not say how many.
_MOST_HOURS = 12
# The client insists on a role. MinIO has none, and narrows the caller's own rights.
_NO_ROLE = "arn:none:none:none:none:none"
_OTHER_WAYS = "Or pass --mover-credentials secret:NAME, account:NAME or shared."


class S3Access:
    """Finds what boto3 would use for a store's URL."""

    def __init__(self, url: str) -> None:
        self.bucket, self.prefix, self.options = BucketUrl.parse(url, OPTIONS)
        core = botocore.session.Session()
        self._session = boto3.Session(
            botocore_session=core,
            profile_name=self.options.get("profile"),
            region_name=self.options.get("region"),
        )
        self.authority: str | None = (
            core.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE") or None
        )
        """The file of CA certificates that the store is checked against."""
        config = Config(
            connect_timeout=10,
            read_timeout=20,
            retries={"mode": "standard"},
            s3={"addressing_style": self.options.get("addressing", "auto")},
        )
        s3 = self._session.client("s3", endpoint_url=self.options.get("endpoint"), config=config)
        self.endpoint: str = s3.meta.endpoint_url.rstrip("/")
        self.region: str = _region_of(s3, self.bucket) or self._session.region_name or ""
        """The bucket's region. boto3 follows a redirect to it, but restic does not."""
        self._partition: str = s3.meta.partition
        self._is_aws = self.endpoint.removesuffix(".cn").endswith(".amazonaws.com")
        self._hours = _MOST_HOURS
        nearest = self._session.region_name if self._is_aws else None
        self._sts = self._session.client(
            "sts",
            endpoint_url=None if self._is_aws else self.endpoint,
            region_name=nearest or self.region or "us-east-1",
            config=Config(connect_timeout=10, retries={"mode": "standard"}),
        )

    def own(self) -> dict[str, str]:
        """Return the caller's credentials, as variables."""
        try:
            found = self._session.get_credentials()
            frozen = found and found.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise StoreError(f"Cannot find credentials for s3://{self.bucket}: {error}") from error
        return _variables(frozen.access_key, frozen.secret_key, frozen.token) if frozen else {}

    def scoped(self, folder: str, role: str, may_write: bool) -> dict[str, str]:
        """Return temporary credentials for one folder, which can delete only restic's locks."""
        if self._is_aws and not role:
            raise UsageError(
                "On AWS, scoped credentials need a role that you may assume and that may use the "
                f"bucket: --mover-credentials scoped:ROLE_ARN. {_OTHER_WAYS}"
            )
        request = {
            "RoleArn": role or _NO_ROLE,
            "RoleSessionName": "kbackup-mover",
            "Policy": json.dumps(self._policy(self.prefix + folder, may_write)),
        }
        for hours in range(self._hours, 0, -1):
            try:
                got = self._sts.assume_role(**request, DurationSeconds=hours * 3600)["Credentials"]
            except (BotoCoreError, ClientError, KeyError) as error:
                if "DurationSeconds" not in str(error) or hours == 1:
                    raise StoreError(
                        f"STS gave no scoped credentials for the movers: {str(error).rstrip('.')}. "
                        f"Fix that. {_OTHER_WAYS}"
                    ) from error
            else:
                self._hours = hours
                break
        return _variables(got["AccessKeyId"], got["SecretAccessKey"], got["SessionToken"])

    def _policy(self, prefix: str, may_write: bool) -> dict[str, Any]:
        if set(prefix) & set("*?$"):
            raise UsageError(
                "A policy cannot name a prefix with *, ? or $, so it cannot be scoped."
            )
        bucket = f"arn:{self._partition}:s3:::{self.bucket}"
        within = {"StringLike": {"s3:prefix": [f"{prefix}*"]}}
        statements: list[dict[str, Any]] = [
            {"Action": ["s3:GetBucketLocation"], "Resource": [bucket]},
            {"Action": ["s3:ListBucket"], "Resource": [bucket], "Condition": within},
            {"Action": ["s3:GetObject"], "Resource": [f"{bucket}/{prefix}*"]},
        ]
        if may_write:
            writes = ["s3:PutObject", "s3:AbortMultipartUpload"]
            statements += [
                {"Action": writes, "Resource": [f"{bucket}/{prefix}*"]},
                {"Action": ["s3:DeleteObject"], "Resource": [f"{bucket}/{prefix}locks/*"]},
            ]
        if self._is_aws:  # A bucket's default encryption may need its key.
            through_s3 = {"StringLike": {"kms:ViaService": "s3.*"}}
            keys = ["kms:Decrypt", "kms:GenerateDataKey"]
            statements.append({"Action": keys, "Resource": ["*"], "Condition": through_s3})
        return {"Version": "2012-10-17", "Statement": [{"Effect": "Allow"} | s for s in statements]}


def _region_of(s3: Any, bucket: str) -> str:
    """Return the bucket's region, or "". S3 names it even when it refuses the request."""
    try:
        answer = s3.head_bucket(Bucket=bucket)
    except ClientError as error:
        answer = error.response
    except BotoCoreError:  # The store itself reports that.
        return ""
    headers = answer.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    return str(headers.get("x-amz-bucket-region", ""))


def _variables(key: str, secret: str, token: str | None) -> dict[str, str]:
    variables = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}
    return variables | ({"AWS_SESSION_TOKEN": token} if token else {})
