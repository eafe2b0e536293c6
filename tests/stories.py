"""Ways of asking what happened in a simulated account. Times are minutes from its start."""

from gpu_warden.clock import now
from gpu_warden.core.control import Control
from gpu_warden.core.units import DAY, iso
from gpu_warden.handlers import runtime
from gpu_warden.simulator.account import TABLE
from gpu_warden.store.control import write_control

HOURS = "gpu-warden:hours"
DISPOSABLE = {"gpu-warden:local-disk": "erase"}
ASKING = 8 / 3600  # the hours by which the check before a stop delays it


def minutes(aws, moments):
    return [int((moment - aws.start).total_seconds() // 60) for moment in moments]


def stops(aws, host):
    return minutes(aws, host.times("stopped"))


def starts(aws, host):
    return minutes(aws, host.times("running"))


def terminations(aws, host):
    return minutes(aws, host.times("terminated"))


def told(aws, resource, words=""):
    """With `words`, it is for what a message says. For which message it is, use `posted`."""
    return minutes(aws, [post.at for post in aws.slack.about(resource) if words in post.text])


def notices_in(aws, post):
    """The log says which notices a message holds, so no test needs to know them by their words."""
    at = post.at.timestamp()
    return [notice for notice in aws.notices if abs(notice.created - at) < 0.001 and notice.headline in post.text]


def posts(aws, resource, code, ahead=None):
    """What Slack took with that code. With `ahead`, only warnings that named a deadline so many minutes away."""

    def is_meant(notice):
        if notice.code != code or not (resource in notice.resource or resource in notice.getMessage()):
            return False
        return ahead is None or round((notice.deadline.timestamp() - notice.created) / 60) == ahead

    return [post for post in aws.slack.about(resource) if any(map(is_meant, notices_in(aws, post)))]


def posted(aws, resource, code, ahead=None):
    return minutes(aws, [post.at for post in posts(aws, resource, code, ahead)])


def warnings(aws, host):
    return posted(aws, host.id, "stop-warning")


def said(aws, resource):
    return "\n".join(post.text for post in aws.slack.about(resource))


def history(aws, resource):
    return aws.deployment.history.between(aws.start - DAY, now() + DAY, resource)


def events(aws, resource):
    return [str(entry.event) for entry in history(aws, resource)]


def finish(host, how="succeeded"):
    host.tags["gpu-warden:finished"] = f"{how} {iso(now())}"


def once_before(aws, operation, change):
    """Change the account just before the next call of that operation."""

    def hook(call):
        if call.operation == operation:
            aws.calls.before.remove(hook)
            caller, aws.calls.caller = aws.calls.caller, ""  # the change is not the handler's doing
            try:
                change()
            finally:
                aws.calls.caller = caller

    aws.calls.before.append(hook)


def react(aws, host):
    aws.invoke("react", {"source": "aws.ec2", "detail": {"instance-id": host.id}})


def pause(aws, paused=True):
    write_control(aws.deployment.table, Control(paused=paused, by="A test", at=now()))


def store(aws, kind, resource_id, data, **attributes):
    """Put a raw item in the table."""
    key = {"pk": {"S": kind}, "sk": {"S": resource_id}}
    item = key | {"format": {"N": "1"}, "revision": {"N": "1"}, "data": {"S": data}} | attributes
    aws.session.client("dynamodb").put_item(TableName=TABLE, Item=item)


def lose_record(aws, kind, resource_id):
    """As a new stack's empty table would."""
    aws.deployment.table.delete(kind, resource_id)
    runtime.deployment.cache_clear()


def reserved_instance(instance_type, hourly, *, count=1, start=None, end=None, **more):
    """Returns a regional Linux reservation as EC2 lists it, with nothing paid up front."""
    end = end or now() + 300 * DAY
    return {
        "ReservedInstancesId": f"ri-{count}",
        "InstanceType": instance_type,
        "InstanceCount": count,
        "State": "active" if end > now() else "retired",
        "Start": start or end - 365 * DAY,
        "End": end,
        "Duration": 365 * 86_400,
        "ProductDescription": "Linux/UNIX",
        "RecurringCharges": [{"Amount": hourly, "Frequency": "Hourly"}],
    } | more


def interrupt(aws, host):
    detail = {"instance-id": host.id, "instance-action": "terminate"}
    aws.invoke(
        "react", {"source": "aws.ec2", "detail-type": "EC2 Spot Instance Interruption Warning", "detail": detail}
    )
