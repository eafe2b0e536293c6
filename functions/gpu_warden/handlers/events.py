"""Which resources an event points at. Nothing else in it is believed: events can be late, doubled or forged."""

import re
from collections.abc import Iterator
from typing import Any

from gpu_warden.aws.names import FOR_USAGE, FROM_HUB, SPOT_INTERRUPTION, host_of_alarm
from gpu_warden.chat.slack.requests import Signed
from gpu_warden.core.resource import INSTANCE_ID
from gpu_warden.core.tags import NEXT_TYPE

FROM_SLACK = "gpu-warden.slack"
MOST_NAMES = 20
_ANYTHING = re.compile(".+", re.DOTALL)
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,62}")


def is_scheduled(event: Any) -> bool:
    return isinstance(event, dict) and (not event or event.get("detail-type") == "Scheduled Event")


def is_interruption(event: Any) -> bool:
    return isinstance(event, dict) and event.get("detail-type") == SPOT_INTERRUPTION


def is_about_a_next_type(event: Any) -> bool:
    """A start in a shortage writes that tag, so a look that it prompted would prompt the next."""
    detail = event.get("detail") if isinstance(event, dict) else None
    return isinstance(detail, dict) and detail.get("changed-tag-keys") == [NEXT_TYPE]


def hosts_in(event: Any) -> list[str]:
    return _checked(_named_hosts(event), INSTANCE_ID)


def endpoints_in(event: Any) -> list[str]:
    return _checked(_named_endpoints(event), _NAME)


def training_jobs_in(event: Any) -> list[str]:
    return _checked(_named_by(event, "aws.sagemaker", "TrainingJobName"), _NAME)


def batch_jobs_in(event: Any) -> list[str]:
    return _checked(_named_by(event, "aws.batch", "jobId"), re.compile(r"[0-9a-f-]{36}(:[0-9]{1,5})?"))


def is_from_hub(event: Any) -> bool:
    return isinstance(event, dict) and event.get("source") == FROM_HUB


def is_for_usage(event: Any) -> bool:
    return isinstance(event, dict) and event.get("source") == FOR_USAGE


def slack_request_in(event: Any) -> Signed | None:
    source = FROM_HUB if is_from_hub(event) else FROM_SLACK
    parts = [_checked(_named_by(event, source, key), _ANYTHING) for key in ("body", "timestamp", "signature")]
    return Signed(*(part[0] for part in parts)) if all(parts) else None


def _named_by(event: dict[str, Any], source: str, key: str) -> Iterator[Any]:
    if event["source"] == source:
        yield event["detail"][key]


def _checked(names: Iterator[Any], form: re.Pattern[str]) -> list[str]:
    try:
        return sorted({name for name in names if isinstance(name, str) and form.fullmatch(name)})[:MOST_NAMES]
    except (AttributeError, LookupError, TypeError):
        return []


def _named_endpoints(event: dict[str, Any]) -> Iterator[Any]:
    yield from _named_by(event, "aws.sagemaker", "EndpointName")
    if event["source"] == "aws.tag":
        yield from (arn.partition(":endpoint/")[2] for arn in event["resources"] if ":sagemaker:" in arn)


def _named_hosts(event: dict[str, Any]) -> Iterator[Any]:
    source = event["source"]
    if source in ("aws.ec2", "gpu-warden"):
        yield event["detail"]["instance-id"]
    elif source == "aws.tag":
        yield from (arn.partition(":instance/")[2] for arn in event["resources"] if ":ec2:" in arn)
    elif source == "aws.cloudwatch":
        alarm = event.get("alarmData") or event["detail"]  # sent straight by an alarm action, or through EventBridge
        yield host_of_alarm(alarm["alarmName"])
        yield alarm.get("alarmContributor", {}).get("attributes", {}).get("InstanceId")
        for query in alarm.get("configuration", {}).get("metrics", []):
            yield query.get("metricStat", {}).get("metric", {}).get("dimensions", {}).get("InstanceId")
