"""The rights and triggers that endpoints need."""

from gpu_warden.aws.access import (
    ACCOUNT,
    KEEP_UPTIMES,
    PARTITION,
    Access,
    EventRule,
    Never,
    Rights,
    Statement,
    allow,
    arn,
    describe,
    put_alarms,
    tag_changes,
    tagged,
)
from gpu_warden.core.settings import Settings
from gpu_warden.core.tags import ROLE, Role

from .autoscaling import WAKE_ALARM
from .rules.facts import WAKE

_ENDPOINTS = arn("sagemaker", "endpoint/*")
_AUTOSCALING = "sagemaker.application-autoscaling.amazonaws.com"
_ITS_ROLE = f"arn:{PARTITION}:iam::{ACCOUNT}:role/aws-service-role/{_AUTOSCALING}/*"
_WAKE_POLICIES = arn("autoscaling", f"scalingPolicy:*:resource/sagemaker/*:policyName/{WAKE}")


def _scale(actions: str, to: str) -> Statement:
    only_sagemaker = {"application-autoscaling:service-namespace": "sagemaker"}
    return allow("application-autoscaling", actions, to=to, StringEquals=only_sagemaker)


_READ = [
    allow("sagemaker", "ListEndpoints", to="find endpoints"),
    allow("tag", "GetResources", to="find endpoints"),
    allow("sagemaker", "ListInferenceComponents ListTags"),
    describe("sagemaker", "Endpoint EndpointConfig Model InferenceComponent"),
    describe("application-autoscaling", "ScalableTargets ScalingPolicies ScheduledActions ScalingActivities"),
    describe("cloudwatch", "Alarms"),
    allow("cloudwatch", "GetMetricData", to="read an endpoint's requests"),
    allow("sagemaker", "GetEndpointPolicy", to="see whether an endpoint has a resource policy"),
    allow("sagemaker", "ListMonitoringSchedules", to="see whether an endpoint is monitored"),
]
# No tag can be a condition here: undoing our changes must still work once the tag is gone.
_RELEASE: Rights = [
    _scale(
        "RegisterScalableTarget DeregisterScalableTarget DeleteScalingPolicy DeleteScheduledAction",
        "restore autoscaling",
    ),
    allow("sagemaker", "UpdateEndpointWeightsAndCapacities", _ENDPOINTS, to="resize an endpoint"),
    allow("sagemaker", "UpdateInferenceComponentRuntimeConfig", arn("sagemaker", "inference-component/*"), _ENDPOINTS),
    allow("cloudwatch", "DeleteAlarms", arn("cloudwatch", f"alarm:{WAKE_ALARM}*")),
    # Application Auto Scaling tries these in its caller's name, with dummy requests, before it registers anything.
    allow("cloudwatch", "PutMetricAlarm DeleteAlarms", Bool={"aws:ViaAWSService": "true"}),
    allow("sagemaker", "UpdateEndpointWeightsAndCapacities", Bool={"aws:ViaAWSService": "true"}),
]
_AS_DEV = {f"aws:RequestTag/{ROLE}": str(Role.DEV)}
_REMAKE: Rights = [
    allow("sagemaker", "CreateEndpoint", _ENDPOINTS, to="make a dev endpoint again", StringEqualsIgnoreCase=_AS_DEV),
    allow("sagemaker", "CreateEndpoint", arn("sagemaker", "endpoint-config/*"), to="use an endpoint's configuration"),
    # SageMaker sets this key only for the tags of a resource that is being made, so nothing that exists can be tagged.
    allow(
        "sagemaker",
        "AddTags",
        _ENDPOINTS,
        to="give a new endpoint its tags",
        StringEquals={"sagemaker:TaggingAction": "CreateEndpoint"},
    ),
    _scale("PutScalingPolicy PutScheduledAction", "set autoscaling"),
    Never("opt an endpoint in", "sagemaker:AddTags", _ENDPOINTS, _AS_DEV),
    Never("make an endpoint that is not tagged dev", "sagemaker:CreateEndpoint", _ENDPOINTS),
    Never("delete an untagged endpoint", "sagemaker:DeleteEndpoint", _ENDPOINTS),
    Never(
        "delete an inference endpoint",
        "sagemaker:DeleteEndpoint",
        _ENDPOINTS,
        {f"aws:ResourceTag/{ROLE}": Role.INFERENCE},
    ),
]
_MANAGE = [
    allow("sagemaker", "DeleteEndpoint", _ENDPOINTS, to="delete a dev endpoint", **tagged(Role.DEV)),
    put_alarms(WAKE_ALARM, only_action=_WAKE_POLICIES, to="make a wake alarm"),
    allow("iam", "CreateServiceLinkedRole", _ITS_ROLE, StringEquals={"iam:AWSServiceName": _AUTOSCALING}),
]


def access(settings: Settings) -> Access:
    return Access(
        rights={
            "endpoints": [*_READ, *_RELEASE, *_REMAKE, *_MANAGE, KEEP_UPTIMES],
            "cleanup": [*_READ, *_RELEASE, *_REMAKE],
            "digest": _READ,
            "react": _READ if settings.slack.app else [],
        },
        every_minutes={"endpoints": 5},
        events={
            "EndpointStates": EventRule("endpoints", "aws.sagemaker", ["SageMaker Endpoint State Change"]),
            "EndpointTags": tag_changes("endpoints", "sagemaker", "endpoint"),
        },
    )
