from gpu_warden.simulator.services.base import minute_of
from gpu_warden.simulator.services.cloudwatch import Series
from tests.stories import HOURS

UNTIL_NOON = {HOURS: "daily 08:00-12:00"}  # it closes at minute 120, and opens again at minute 1320


CHAT, MAIN = "inference-component/chat-model", "endpoint/chat/variant/main"
INVOCATIONS = "SageMakerVariantInvocationsPerInstance"


def owner_sets(aws, unit, low, high):
    counted = "inference-component:DesiredCopyCount" if unit == CHAT else "variant:DesiredInstanceCount"
    target = {"ResourceId": unit, "ScalableDimension": f"sagemaker:{counted}"}
    aws.scaling.register_scalable_target(target | {"MinCapacity": low, "MaxCapacity": high})
    return target


def ours(aws, unit):
    return [*aws.scaling.policies[unit], *aws.scaling.actions[unit], *aws.cloudwatch.alarms]


def delete_stack(aws):
    """Returns what CloudFormation is told."""
    identity = {"StackId": "s", "RequestId": "r", "LogicalResourceId": "l", "ResponseURL": f"{aws.slack.url}/response"}
    aws.invoke("cleanup", {"RequestType": "Delete"} | identity, seconds=900)
    return aws.slack.replies[-1].body


def publish_requests(aws, served, at=(), metric="Invocations", variant="main", silent=()):
    """One request in each of those minutes of the story, and a zero in every other but the `silent` ones."""
    first = minute_of(aws.start)
    where = {"EndpointName": served.name, "VariantName": variant}
    if served.shape == "component":
        where = {"InferenceComponentName": served.parts[0].name}
    if metric == "ApproximateBacklogSize":
        where = {"EndpointName": served.name}
    series = Series(lambda minute: [] if minute - first in silent else [int(minute - first in at)])
    aws.cloudwatch.publish("AWS/SageMaker", metric, where, series)


def owner_tracks(aws, unit, low, high, name="theirs", **config):
    target = owner_sets(aws, unit, low, high)
    config = {"TargetValue": 70.0, "PredefinedMetricSpecification": {"PredefinedMetricType": INVOCATIONS}} | config
    policy = {"PolicyType": "TargetTrackingScaling", "TargetTrackingScalingPolicyConfiguration": config}
    aws.scaling.put_scaling_policy(target | policy | {"PolicyName": name})
    return target


def owner_steps(aws, unit, low, high):
    policy = {"PolicyName": "add-one", "PolicyType": "StepScaling", "StepScalingPolicyConfiguration": {}}
    aws.scaling.put_scaling_policy(owner_sets(aws, unit, low, high) | policy)


def shape_of(aws, name):
    """All that a deletion takes away. It is None while the endpoint does not serve."""
    served = aws.sagemaker.endpoints.get(name)
    if not served or served.status != "InService":
        return None

    def plain(items):
        return {
            key: {k: v for k, v in item.items() if k not in ("ServiceNamespace", "CreationTime")}
            for key, item in items.items()
        }

    scaling = aws.scaling
    return dict(served.tags), {
        unit: (
            part.weight,
            part.desired,
            scaling.limits(unit),
            plain(scaling.policies[unit]),
            plain(scaling.actions[unit]),
        )
        for unit, part in served.units.items()
    }
