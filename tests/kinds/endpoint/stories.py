from tests.stories import HOURS

UNTIL_NOON = {HOURS: "daily 08:00-12:00"}  # it closes at minute 120, and opens again at minute 1320


CHAT, MAIN = "inference-component/chat-model", "endpoint/chat/variant/main"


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
