"""Where copies of local disks are kept, and who may reach them."""

from typing import Any

from aws_cdk import Aws, Duration, RemovalPolicy, Stack, Token
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from aws_cdk.aws_iam import AnyPrincipal, Effect, PolicyStatement
from constructs import Construct

from gpu_warden.aws.access import Rights, allow, arn
from gpu_warden.aws.names import RESTORED_AS
from gpu_warden.core.settings.host_check import HostCheck
from gpu_warden.on_host.names import COPY_KEY_ALIAS, NOTE_ENDING

from .left_bucket import UNFINISHED_UPLOAD_DAYS

_CALLER = "${ec2:SourceInstanceARN}"
_FROM_A_HOST = {"ec2:SourceInstanceARN": "false"}  # under Null: whatever signs with an instance's role
_HANDED_TO_IT = {f"s3:ExistingObjectTag/{RESTORED_AS}": _CALLER}


class Copies:
    """The bucket is ours, because only a bucket's own policy can bind a host whose role may use all of S3.

    It has no rule that deletes a copy. S3 cannot know whether one has been put back, so the sweep does that.
    """

    def __init__(self, scope: Construct, settings: HostCheck) -> None:
        stack = Stack.of(scope)
        # CloudFormation can take an existing bucket over only if the template spells its name out.
        account = Aws.ACCOUNT_ID if Token.is_unresolved(stack.account) else stack.account
        region = Aws.REGION if Token.is_unresolved(stack.region) else stack.region
        chosen_name = settings.bucket_in(account, region)
        bucket = s3.Bucket(
            scope,
            "Copies",
            bucket_name=chosen_name or None,
            block_public_access=s3.BlockPublicAccess.BLOCK_ALL,
            encryption=s3.BucketEncryption.S3_MANAGED,  # with KMS, an object's ETag would not be its checksum
            enforce_ssl=True,
            lifecycle_rules=[
                s3.LifecycleRule(abort_incomplete_multipart_upload_after=Duration.days(UNFINISHED_UPLOAD_DAYS))
            ],
            removal_policy=RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE,
        )
        self.bucket_name = chosen_name or bucket.bucket_name
        self._bucket = f"arn:{Aws.PARTITION}:s3:::{self.bucket_name}"
        self._own = f"{self._bucket}/{_CALLER}/*"
        for statement in (*self._limits_on_hosts(), *self._reading_by_hosts()):
            bucket.add_to_resource_policy(statement)
        assert bucket.policy
        bucket.policy.apply_removal_policy(RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE)
        self._key = kms.Key(
            scope,
            "CopiesKey",
            alias=COPY_KEY_ALIAS,
            description="Lets administrators, and nobody else, read the secrets of gpu-warden's copies",
            removal_policy=RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE,
        )

    def rights_of_hosts(self) -> Rights:
        through_s3 = {"kms:ViaService": f"s3.{Aws.REGION}.amazonaws.com"}
        return [
            allow("s3", "PutObject GetObject AbortMultipartUpload", self._own),
            allow("kms", "GenerateDataKey", arn("kms", f"key/{self._key.key_id}"), StringEquals=through_s3),
        ]

    def _limits_on_hosts(self) -> list[PolicyStatement]:
        """These denials hold whatever else a host's role may do."""
        everything = [self._bucket, f"{self._bucket}/*"]
        may_replace = {
            "Null": {**_FROM_A_HOST, "s3:if-none-match": "true"},
            "Bool": {"s3:ObjectCreationOperation": "true"},
        }
        return [
            _deny(not_actions=["s3:PutObject", "s3:GetObject", "s3:AbortMultipartUpload"], resources=everything),
            _deny(actions=["s3:PutObject", "s3:AbortMultipartUpload"], not_resources=[self._own]),
            _deny(actions=["s3:PutObject"], resources=[f"{self._bucket}/*"], conditions=may_replace),
            _deny(actions=["s3:GetObject"], resources=[f"{self._bucket}/*{NOTE_ENDING}"]),
            _deny(
                actions=["s3:GetObject"],
                not_resources=[self._own],
                conditions={"Null": _FROM_A_HOST, "StringNotEquals": _HANDED_TO_IT},
            ),
        ]

    def _reading_by_hosts(self) -> list[PolicyStatement]:
        """The bucket grants this itself, so that files can be put back once the stack and its policies are gone."""
        return [
            PolicyStatement(
                principals=[AnyPrincipal()],
                actions=["s3:GetObject"],
                resources=[resource],
                conditions={"StringEquals": {"aws:PrincipalAccount": Aws.ACCOUNT_ID, **more}, "Null": _FROM_A_HOST},
            )
            for resource, more in ((self._own, {}), (f"{self._bucket}/*", _HANDED_TO_IT))
        ]


def _deny(**terms: Any) -> PolicyStatement:
    terms.setdefault("conditions", {"Null": _FROM_A_HOST})
    return PolicyStatement(effect=Effect.DENY, principals=[AnyPrincipal()], **terms)
