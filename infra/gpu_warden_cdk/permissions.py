"""What each function may do. docs/permissions.md gives the reasons."""

from collections.abc import Sequence
from typing import Any

from aws_cdk import Aws
from aws_cdk.aws_iam import Effect, PolicyStatement

from gpu_warden.aws.names import AGENT_CONFIG, HOST_DOCUMENTS, PARAMETER, RESTORE_DOCUMENT, RESTORED_AS
from gpu_warden.core.settings.host_check import HostCheck
from gpu_warden.core.tags import FINISHED, HOST_ROLES, OWNER, ROLE, Role
from gpu_warden.kinds.endpoint.autoscaling import WAKE_ALARM
from gpu_warden.kinds.endpoint.rules.facts import WAKE
from gpu_warden.kinds.host.alarms import PREFIX as IDLE_ALARM
from gpu_warden.kinds.host.snapshots import SNAPSHOT_OF
from gpu_warden.kinds.notebook.rules import STOPPABLE_APPS

Statements = list[PolicyStatement]


def arn(service: str, resource: str) -> str:
    return f"arn:{Aws.PARTITION}:{service}:{Aws.REGION}:{Aws.ACCOUNT_ID}:{resource}"


def allow(service: str, actions: str, *resources: str, **conditions: Any) -> PolicyStatement:
    return PolicyStatement(
        actions=[f"{service}:{action}" for action in actions.split()],
        resources=list(resources or ["*"]),
        conditions=conditions or None,
    )


def tagged(*roles: Role) -> dict[str, Any]:
    return {"StringEqualsIgnoreCase": {f"aws:ResourceTag/{ROLE}": [str(role) for role in roles]}}


def put_alarms(prefix: str, *, only_action: str) -> PolicyStatement:
    """CloudWatch itself carries out an alarm's actions, so one that terminates a host would get round our tag rules."""
    condition = {"ForAllValues:StringLike": {"cloudwatch:AlarmActions": [only_action]}}
    return allow("cloudwatch", "PutMetricAlarm", arn("cloudwatch", f"alarm:{prefix}*"), **condition)


def scale_sagemaker(actions: str) -> PolicyStatement:
    only_sagemaker = {"application-autoscaling:service-namespace": "sagemaker"}
    return allow("application-autoscaling", actions, StringEquals=only_sagemaker)


def table(table_arn: str) -> Statements:
    return [allow("dynamodb", "GetItem Query PutItem DeleteItem", table_arn)]


def keep_uptimes(table_arn: str) -> Statements:
    return [allow("dynamodb", "BatchWriteItem", table_arn)]


def secret(name: str, actions: str = "GetSecretValue") -> Statements:
    return [allow("secretsmanager", actions, arn("secretsmanager", f"secret:{name}-??????"))]


def name_the_account() -> Statements:
    return [allow("iam", "ListAccountAliases")]


def describe(service: str, nouns: str) -> PolicyStatement:
    return allow(service, " ".join(f"Describe{noun}" for noun in nouns.split()))


def look_up_prices() -> Statements:
    return [describe("ec2", "InstanceTypes SpotPriceHistory"), allow("pricing", "GetProducts")]


def read_hosts() -> Statements:
    return [
        describe("ec2", "Instances InstanceAttribute SpotInstanceRequests Fleets Snapshots Volumes"),
        describe("ec2", "RouteTables VpcEndpoints"),
        describe("ssm", "InstanceInformation"),
        allow("cloudwatch", "GetMetricData ListMetrics DescribeAlarms"),
    ]


def act_on_hosts(kms_keys: Sequence[str]) -> Statements:
    instances = arn("ec2", "instance/*")
    spot_requests = arn("ec2", "spot-instances-request/*")
    return [
        allow("ec2", "StopInstances StartInstances", instances, **tagged(Role.DEV, Role.TRAINING)),
        *also_needed_to_start(kms_keys),
        allow("ec2", "TerminateInstances CreateSnapshots GetInstanceUefiData", instances, **tagged(Role.TRAINING)),
        allow("ec2", "CancelSpotInstanceRequests", spot_requests, **tagged(Role.TRAINING)),
        allow("ec2", "CreateSnapshots", arn("ec2", "volume/*"), _snapshots()),
        # Only while making a snapshot. No function can tag an instance, and so none can opt one in.
        allow("ec2", "CreateTags", _snapshots(), StringEquals={"ec2:CreateAction": "CreateSnapshots"}),
        put_alarms(IDLE_ALARM, only_action="none"),  # which no action matches
        *remove_idle_alarms(),
    ]


def also_needed_to_start(kms_keys: Sequence[str]) -> Statements:
    licences = f"arn:{Aws.PARTITION}:license-manager:{Aws.REGION}:*:license-configuration:*"  # they can be shared
    statements = [allow("ec2", "StartInstances", licences)]
    if kms_keys:
        statements.append(allow("kms", "CreateGrant", *kms_keys, Bool={"kms:GrantIsForAWSResource": "true"}))
    return statements


def ask_hosts(settings: HostCheck) -> Statements:
    if not settings.enabled:
        return []
    opted_in = {f"ssm:resourceTag/{ROLE}": [str(Role.DEV), str(Role.TRAINING)]}
    return [
        allow("ssm", "SendCommand", *(arn("ssm", f"document/{name}") for name in HOST_DOCUMENTS)),
        allow("ssm", "SendCommand", arn("ec2", "instance/*"), StringEqualsIgnoreCase=opted_in),
        allow("ssm", "ListCommandInvocations GetCommandInvocation"),
    ]


def look_after_copies() -> Statements:
    """In any of the account's buckets, since an earlier `save_bucket` may still have some. None can be read."""
    keys = arn("ec2", "instance/*")
    buckets = f"arn:{Aws.PARTITION}:s3:::*"
    in_this_account = {"s3:ResourceAccount": Aws.ACCOUNT_ID}
    only_that_tag = {"ForAllValues:StringEquals": {"s3:RequestObjectTagKeys": [RESTORED_AS]}}
    return [
        allow("s3", "DeleteObject", f"{buckets}/{keys}.tar*", StringEquals=in_this_account),
        allow("s3", "PutObjectTagging", f"{buckets}/{keys}.tar*", StringEquals=in_this_account, **only_that_tag),
        allow("s3", "ListBucket", buckets, StringEquals=in_this_account, StringLike={"s3:prefix": keys}),
    ]


def expire_snapshots() -> Statements:
    return [allow("ec2", "DeleteSnapshot", _snapshots(), Null={f"aws:ResourceTag/{SNAPSHOT_OF}": "false"})]


def book_follow_ups(group: str, role_arn: str) -> Statements:
    return [
        allow("scheduler", "CreateSchedule", arn("scheduler", f"schedule/{group}/*")),
        allow("iam", "PassRole", role_arn, StringEquals={"iam:PassedToService": "scheduler.amazonaws.com"}),
    ]


def remove_idle_alarms() -> Statements:
    return [allow("cloudwatch", "DeleteAlarms", arn("cloudwatch", f"alarm:{IDLE_ALARM}*"))]


def read_endpoints() -> Statements:
    return [
        describe("sagemaker", "Endpoint EndpointConfig Model InferenceComponent"),
        allow("sagemaker", "ListEndpoints ListInferenceComponents ListTags"),
        describe("application-autoscaling", "ScalableTargets ScalingPolicies ScheduledActions ScalingActivities"),
        describe("cloudwatch", "Alarms"),
        allow("tag", "GetResources"),
    ]


def release_endpoints() -> Statements:
    """No tag can be a condition here: undoing our changes must still work once the tag is gone."""
    return [
        scale_sagemaker("RegisterScalableTarget DeregisterScalableTarget DeleteScalingPolicy DeleteScheduledAction"),
        allow("sagemaker", "UpdateEndpointWeightsAndCapacities", arn("sagemaker", "endpoint/*")),
        allow("sagemaker", "UpdateInferenceComponentRuntimeConfig", *_serving()),
        allow("cloudwatch", "DeleteAlarms", arn("cloudwatch", f"alarm:{WAKE_ALARM}*")),
        # Application Auto Scaling tries these in its caller's name, with dummy requests, before it registers anything.
        allow("cloudwatch", "PutMetricAlarm DeleteAlarms", Bool={"aws:ViaAWSService": "true"}),
        allow("sagemaker", "UpdateEndpointWeightsAndCapacities", Bool={"aws:ViaAWSService": "true"}),
    ]


def manage_endpoints() -> Statements:
    service = "sagemaker.application-autoscaling.amazonaws.com"
    its_role = f"arn:{Aws.PARTITION}:iam::{Aws.ACCOUNT_ID}:role/aws-service-role/{service}/*"
    wake_policies = arn("autoscaling", f"scalingPolicy:*:resource/sagemaker/*:policyName/{WAKE}")
    return [
        scale_sagemaker("PutScalingPolicy PutScheduledAction"),
        put_alarms(WAKE_ALARM, only_action=wake_policies),
        allow("iam", "CreateServiceLinkedRole", its_role, StringEquals={"iam:AWSServiceName": service}),
    ]


def read_notebooks() -> Statements:
    return [
        describe("sagemaker", "NotebookInstance App Space Domain UserProfile"),
        allow("sagemaker", "ListNotebookInstances ListApps ListTags"),
    ]


def stop_notebooks() -> Statements:
    """An app opts in by its space's tags, which IAM does not see. Its ARN may or may not be lower-cased."""
    apps = [arn("sagemaker", f"app/*/*/{spelt}/*") for kind in STOPPABLE_APPS for spelt in (kind, kind.lower())]
    return [
        allow("sagemaker", "StopNotebookInstance", arn("sagemaker", "notebook-instance/*"), **tagged(Role.DEV)),
        allow("sagemaker", "DeleteApp", *apps),
    ]


def read_training() -> Statements:
    return [allow("sagemaker", "Search DescribeTrainingJob ListTags")]


def read_clusters() -> Statements:
    return [allow("sagemaker", "ListClusters ListClusterNodes ListTags")]


def read_processing() -> Statements:
    return [allow("sagemaker", "ListProcessingJobs DescribeProcessingJob ListTags")]


def stop_training() -> Statements:
    return [allow("sagemaker", "StopTrainingJob", arn("sagemaker", "training-job/*"), **tagged(Role.TRAINING))]


def read_batch_and_pods() -> Statements:
    return [
        allow("batch", "DescribeJobQueues DescribeComputeEnvironments DescribeJobs ListJobs"),
        allow("cloudwatch", "GetMetricData ListMetrics"),
        describe("ec2", "Instances"),
    ]


def join_subnets() -> Statements:
    """Lambda does this in the function's name. The function's own code may not."""
    actions = "CreateNetworkInterface DeleteNetworkInterface AssignPrivateIpAddresses UnassignPrivateIpAddresses"
    only_lambda = {"lambda:SourceFunctionArn": "true"}
    return [describe("ec2", "NetworkInterfaces Subnets"), allow("ec2", actions, Null=only_lambda)]


def read_costs() -> Statements:
    return [
        allow("ce", "GetCostAndUsage GetSavingsPlansUtilization GetReservationUtilization"),
        describe("savingsplans", "SavingsPlans"),
        describe("ec2", "ReservedInstances"),
    ]


def report_from_host(namespace: str) -> Statements:
    only_its_own_marker = {
        "ForAllValues:StringEquals": {"aws:TagKeys": [FINISHED]},
        "Null": {"aws:TagKeys": "false"},
        "ArnEquals": {"ec2:SourceInstanceARN": arn("ec2", "instance/${ec2:InstanceID}")},
    }
    return [
        allow("cloudwatch", "PutMetricData", StringEquals={"cloudwatch:namespace": namespace}),
        allow("ssm", "GetParameter", arn("ssm", f"parameter/{AGENT_CONFIG}")),
        allow("ec2", "CreateTags", arn("ec2", "instance/*"), **only_its_own_marker),
    ]


def reach_own_hosts(kms_keys: Sequence[str], table_arn: str) -> Statements:
    """A person's `owner` principal tag must equal the host's owner. As everywhere, our own tag beats `owner`."""
    instances = arn("ec2", "instance/*")
    caller = "${aws:PrincipalTag/owner}"

    def as_owner(tag: str) -> list[dict[str, Any]]:
        opted_in = {f"{tag}/{ROLE}": [str(role) for role in HOST_ROLES]}
        return [
            {"StringEqualsIgnoreCase": {**opted_in, f"{tag}/{OWNER}": caller}},
            {"StringEqualsIgnoreCase": {**opted_in, f"{tag}/owner": caller}, "Null": {f"{tag}/{OWNER}": "true"}},
        ]

    only_named_documents = {"BoolIfExists": {"ssm:SessionDocumentAccessCheck": "true"}}
    own_sessions = {"ssm:resourceTag/aws:ssmmessages:session-id": "${aws:userid}*"}
    return [
        describe("ec2", "Instances"),
        *(allow("ec2", "StartInstances", instances, **one) for one in as_owner("aws:ResourceTag")),
        *also_needed_to_start(kms_keys),
        *(allow("ssm", "GetConnectionStatus SendCommand", instances, **one) for one in as_owner("ssm:resourceTag")),
        *(
            allow("ssm", "StartSession", instances, **one, **only_named_documents)
            for one in as_owner("ssm:resourceTag")
        ),
        allow("ssm", "StartSession", f"arn:{Aws.PARTITION}:ssm:{Aws.REGION}::document/AWS-StartSSHSession"),
        allow("ssm", "TerminateSession ResumeSession", arn("ssm", "session/*"), StringLike=own_sessions),
        allow("ssmmessages", "OpenDataChannel"),
        *_wait_for_files(table_arn),
        _forbid_changing_owners(),
    ]


def _wait_for_files(table_arn: str) -> Statements:
    """A command's output can be read only with its id, which nobody but its sender gets."""
    only_hosts = {"ForAllValues:StringEquals": {"dynamodb:LeadingKeys": ["host"]}}
    return [
        allow("ssm", "GetParameter", arn("ssm", f"parameter{PARAMETER}*")),
        allow("dynamodb", "GetItem", table_arn, **only_hosts),
        allow("ssm", "SendCommand", arn("ssm", f"document/{RESTORE_DOCUMENT}")),
        allow("ssm", "GetCommandInvocation"),
    ]


def _forbid_changing_owners() -> PolicyStatement:
    """Or any host could be made one's own. Naming an owner at launch stays possible."""
    return PolicyStatement(
        effect=Effect.DENY,
        actions=["ec2:CreateTags", "ec2:DeleteTags"],
        resources=[arn("ec2", "instance/*")],
        conditions={
            "ForAnyValue:StringEqualsIgnoreCase": {"aws:TagKeys": [OWNER, "owner"]},
            "Null": {"ec2:CreateAction": "true"},
        },
    )


def _serving() -> list[str]:
    return [arn("sagemaker", "inference-component/*"), arn("sagemaker", "endpoint/*")]


def _snapshots() -> str:
    return f"arn:{Aws.PARTITION}:ec2:{Aws.REGION}::snapshot/*"  # their ARNs have no account
