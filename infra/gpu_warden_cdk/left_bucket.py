"""Readying a `save_bucket` that a deleted stack left behind, so that a new stack can take it over."""

import boto3
from botocore.exceptions import ClientError

from gpu_warden.aws.clients import Clients, code_of, tag_map
from gpu_warden.core.settings.host_check import HostCheck

UNFINISHED_UPLOAD_DAYS = 1
_LOGICAL_ID = "HostCheckCopies"


def ready_left_bucket(settings: HostCheck, session: boto3.Session) -> bool:
    """Whether there is one. A bucket that no stack of ours made is never touched."""
    clients = Clients(session)
    account = clients.account_id()
    bucket = settings.bucket_in(account, clients.region)
    try:
        tags = tag_map(clients.s3.get_bucket_tagging(Bucket=bucket, ExpectedBucketOwner=account)["TagSet"])
    except ClientError:  # it does not exist, or else the deployment says what is wrong with it
        return False
    if _LOGICAL_ID not in tags.get("aws:cloudformation:logical-id", ""):
        return False
    if _has_bucket(clients, tags["aws:cloudformation:stack-name"], tags["aws:cloudformation:logical-id"], bucket):
        return False
    # An import changes nothing, so the rule with which release 0.1.0 deleted copies would stay.
    clients.s3.put_bucket_lifecycle_configuration(
        Bucket=bucket,
        LifecycleConfiguration={
            "Rules": [
                {
                    "Status": "Enabled",
                    "Filter": {"Prefix": ""},
                    "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": UNFINISHED_UPLOAD_DAYS},
                }
            ]
        },
    )
    clients.s3.delete_bucket_policy(Bucket=bucket)  # CloudFormation refuses to write one over another
    return True


def _has_bucket(clients: Clients, stack: str, logical_id: str, bucket: str) -> bool:
    try:
        found = clients.make("cloudformation").describe_stack_resource(StackName=stack, LogicalResourceId=logical_id)
    except ClientError as error:
        if code_of(error) != "ValidationError":
            raise
        return False
    resource = found["StackResourceDetail"]
    return resource.get("PhysicalResourceId") == bucket and not resource["ResourceStatus"].startswith("DELETE")
