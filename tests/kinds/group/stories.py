"""A group whose hours close at minute 30, and open again at minute 180."""

from gpu_warden.clock import now
from gpu_warden.operations.savings import savings_between
from tests.stories import HOURS, minutes

ID = "group/serving"
MARKER = "gpu-warden:own-sizes"
SHORT_NIGHT = {HOURS: "daily 13:00-10:30"}
OWN = (1, 2, 4)
AT_ZERO = (0, 0, 4)
PRICE = 1.006  # of a member


def serving(aws, role="inference", tags=None, name="serving", **traits):
    return aws.group(name, role, tags=SHORT_NIGHT | (tags or {}), **traits)


def at_zero(aws, **traits):
    """It went to zero at minute 35, its members were seen gone at 40, and it is now minute 41."""
    group = serving(aws, **traits)
    aws.run(41)
    assert group.sizes == AT_ZERO
    return group


TO_ZERO = ["CreateOrUpdateTags", "PutScheduledUpdateGroupAction", "UpdateAutoScalingGroup"]
CLEANING_UP = ["DeleteScheduledAction", "DeleteTags"]


def writes(aws):
    return [call.operation for call in aws.calls.writes if call.service == "autoscaling"]


def left_at(aws, members):
    return minutes(aws, [at for member in members for at in member.times("terminated", "autoscaling")])


def codes(aws):
    return [notice.code for notice in aws.notices]


def saved_hours(aws):
    return savings_between(aws.deployment, aws.start, now()).hours


def owner_sets(aws, group, **sizes):
    aws.auto_scaling.update_auto_scaling_group({"AutoScalingGroupName": group.name, **sizes})
