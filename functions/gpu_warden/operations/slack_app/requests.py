"""What a stack and the hub both do with a request from Slack: check it, see what it is about, and reply."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from gpu_warden.chat.service import Undelivered
from gpu_warden.chat.slack.blocks import report
from gpu_warden.chat.slack.requests import Request, Signed, parse_request
from gpu_warden.clock import now
from gpu_warden.core.notice import Button
from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.refused import Refused
from gpu_warden.core.settings.stack import Stack, Target
from gpu_warden.engine.deployment import Deployment
from gpu_warden.log import log
from gpu_warden.store.checkpoints import first_time

USAGE = ["/gpu-warden status", "/gpu-warden explain NAME", "/gpu-warden snooze NAME 4h (seven days at most)"]


class Click(NamedTuple):
    resource_id: str
    sent: datetime
    account: str
    region: str


def checked(deployment: Deployment, signed: Signed, *, once_as: str | None, from_hub: bool = False) -> Request | None:
    """It is checked again, since whoever may invoke a function need not be Slack. `once_as` keeps repeats out.

    A spoke has no signing secret. It relies on the hub's check, and on IAM, which admits no outsider but the hub.
    """
    is_genuine = (from_hub and deployment.is_spoke) or signed.is_genuine(deployment.slack().credentials.signing_secret)
    if not is_genuine or (once_as and not first_time(deployment.table, once_as, now())):
        log.warning("Ignored a Slack request that is forged, old or repeated.")
        return None
    try:
        return parse_request(signed.body)
    except Unreadable as cause:
        log.warning("Ignored a Slack request: %s.", cause)
        return None


def click_in(request: Request) -> Click:
    match request.words:
        case (resource_id, seconds, account, region) if request.verb in tuple(Button) and seconds.isdecimal():
            return Click(resource_id, datetime.fromtimestamp(int(seconds[:10]), UTC), account, region)
    raise Refused("That button is out of date, or not one of gpu-warden's. Use /gpu-warden snooze NAME 2h instead.")


def name_in(request: Request, stack: Stack) -> tuple[str, list[Target]]:
    """The resource that a command names, if any, and with `NAME@TARGET` the targets to look in."""
    if request.verb == "explain":
        text = " ".join(request.words)
    elif request.verb == "snooze" and len(request.words) > 1:
        text = request.words[0]
    else:
        return "", []
    name, _, label = text.rpartition("@")
    targets = [target for target in stack.targets if stack.hub and name and target.is_called(label)]
    return (name, targets) if targets else (text, [])


def reply(deployment: Deployment, request: Request, source: str, lines: Sequence[str]) -> None:
    message = report(f"gpu-warden: {source}", {"": lines})
    try:
        body = {**message._asdict(), "response_type": "ephemeral", "replace_original": False}
        deployment.slack().post_to(request.response_url, body)
    except Undelivered as why:
        log.warning("Could not reply: %s", why)
