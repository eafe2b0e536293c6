"""Readying a `save_bucket` that a deleted stack left behind, so that a new stack can take it over."""

from contextlib import suppress
from typing import Any

import boto3
from botocore.exceptions import ClientError

from gpu_warden.aws.clients import Clients, code_of
from gpu_warden.core.settings.host_check import HostCheck

STACK_NAME = "GpuWarden"
UNFINISHED_UPLOAD_DAYS = 1
_LOGICAL_ID = "WardenHostCheckCopiesC4EBA37D"
_READIED = "gpu-warden-takes-this-bucket-over"  # the id of a rule, which marks it as ours while it has no policy


def ready_left_bucket(settings: HostCheck, session: boto3.Session) -> bool:
    """Whether there is such a bucket. One that no stack of ours made, or that one still has, is never touched."""
    clients = Clients(session)
    account = clients.account_id()
    bucket = settings.bucket_in(account, clients.region)
    if not _was_made_by_us_here(clients, bucket, account) or _is_in_a_stack(clients, bucket):
        return False
    rule: Any = {
        "ID": _READIED,
        "Status": "Enabled",
        "Filter": {"Prefix": ""},
        "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": UNFINISHED_UPLOAD_DAYS},
    }
    # An import changes nothing, so the rule with which release 0.1.0 deleted copies would stay.
    clients.s3.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": [rule]})
    clients.s3.delete_bucket_policy(Bucket=bucket)  # CloudFormation refuses to write one over another
    return True


def _was_made_by_us_here(clients: Clients, bucket: str, account: str) -> bool:
    s3 = clients.s3
    with suppress(ClientError):  # it does not exist, or else the deployment says what is wrong with it
        region = s3.get_bucket_location(Bucket=bucket, ExpectedBucketOwner=account)["LocationConstraint"]
        if (region or "us-east-1") != clients.region:
            return False
        with suppress(ClientError):
            return f":s3:::{bucket}/${{ec2:SourceInstanceARN}}/*" in s3.get_bucket_policy(Bucket=bucket)["Policy"]
        return any(rule.get("ID") == _READIED for rule in s3.get_bucket_lifecycle_configuration(Bucket=bucket)["Rules"])
    return False


def _is_in_a_stack(clients: Clients, bucket: str) -> bool:
    """Our stack is asked by name, since a search by the bucket may find only the deleted stack."""
    stacks = clients.make("cloudformation")
    for which in ({"StackName": STACK_NAME, "LogicalResourceId": _LOGICAL_ID}, {"PhysicalResourceId": bucket}):
        try:
            resources = stacks.describe_stack_resources(**which)["StackResources"]
        except ClientError as error:
            if code_of(error) != "ValidationError":  # there is no such stack
                raise
            continue
        if any(
            resource.get("PhysicalResourceId") == bucket and "DELETE" not in resource["ResourceStatus"]
            for resource in resources
        ):
            return True
    return False
