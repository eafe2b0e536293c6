"""Answering a click or a command from Slack. A signature proves only its origin, so each right is checked here."""

from datetime import UTC, datetime, time

from gpu_warden.aws.clients import FAILURES, describe, log
from gpu_warden.core.ec2 import Host
from gpu_warden.core.formatting import dollars, format_time
from gpu_warden.core.notice import Button
from gpu_warden.core.parsing import Unreadable, parse_duration
from gpu_warden.core.policy import resolve_policy
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import owner_of
from gpu_warden.core.units import DAY, HOUR, MINUTE
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import Run, now
from gpu_warden.kinds.host.kind import HostKind
from gpu_warden.kinds.host.sweep import look_at
from gpu_warden.slack.blocks import report
from gpu_warden.slack.requests import Request, Signed, parse_request
from gpu_warden.slack.undelivered import Undelivered
from gpu_warden.store.checkpoints import first_time
from gpu_warden.store.table import Foreign

from . import requests
from .find import find
from .overview import explain, status
from .requests import LONGEST_SNOOZE, Refused

MORNING = time(9)
MOST_ROWS = 25
USAGE = ["/gpu-warden status", "/gpu-warden explain NAME", "/gpu-warden snooze NAME 4h (seven days at most)"]


def answer(run: Run, signed: Signed) -> None:
    slack = run.deployment.slack()
    # It is checked again, since whoever may invoke this function need not be Slack.
    if not signed.is_genuine(slack.credentials.signing_secret) or not first_time(
        run.deployment.table, signed.signature, now()
    ):
        log.warning("Ignored a Slack request that is forged, old or repeated.")
        return
    try:
        request = parse_request(signed.body)
    except Unreadable as cause:
        log.warning("Ignored a Slack request: %s.", cause)
        return
    try:
        lines = _click(run, request) if request.is_click else _command(run, request)
    except (Refused, Foreign) as refusal:
        lines = [str(refusal)]
    except FAILURES as error:
        lines = [f"AWS refused: {describe(error)}"]
    try:
        body = {
            **report(f"gpu-warden: {run.deployment.location}", {"": lines})._asdict(),
            "response_type": "ephemeral",
            "replace_original": False,
        }
        slack.post_to(request.response_url, body)
    except Undelivered as why:
        log.warning("Could not reply: %s", why)


def _click(run: Run, request: Request) -> list[str]:
    deployment = run.deployment
    by = f"Slack user {request.user}"
    if request.verb not in tuple(Button) or len(request.words) not in (2, 4) or not request.words[1].isdecimal():
        raise Refused("That button is not one of gpu-warden's.")
    if request.words[2:] not in ((), (deployment.account_id, deployment.clients.region)):
        raise Refused("That message is from another stack. To use one Slack app for several, set stack.hub.")
    resource = find(run, request.words[0])
    sent = datetime.fromtimestamp(int(request.words[1][:10]), UTC)
    if request.verb in (Button.SNOOZE, Button.SNOOZE_MORNING):
        return _snooze(
            run, resource, now() + 2 * HOUR if request.verb == Button.SNOOZE else _morning(deployment, resource), by
        )
    host = _owned(deployment, resource, request.user)
    if request.verb == Button.START:
        requests.start(deployment, host, sent, by)
        return [f"{resource.label} is starting. A scarce GPU type may not come back at once."]
    requests.hasten_stop(deployment, host, sent, by)
    look_at(run, [host.id])
    record = deployment.service(HostKind).records.get(host.id)
    if record and record.state.stop:
        return [f"{resource.label} is stopping."]
    return [f"{resource.label} was not stopped. {explain(run, resource).decision.reason}"]


def _command(run: Run, request: Request) -> list[str]:
    zone = run.deployment.settings.timezone
    words = request.words
    if request.verb == "status":
        rows = [
            f"{one.resource.label}: {one.verdict}, {dollars(one.resource.hourly, '/h')}"
            + (f", next at {format_time(one.deadline, zone)}" if one.deadline else "")
            for one in status(run)
        ]
        if len(rows) > MOST_ROWS:
            return [*rows[:MOST_ROWS], f"And {len(rows) - MOST_ROWS:,} cheaper ones."]
        return rows or run.problems[:MOST_ROWS] or ["Nothing has opted in."]
    if request.verb == "explain" and words:
        why = explain(run, find(run, " ".join(words)))
        past = [f"{format_time(entry.at, zone)} {entry.event}: {entry.reason}" for entry in why.history[-5:]]
        return [
            f"{why.decision.resource.label}: {why.decision.verdict}. {why.decision.reason}",
            why.decision.next_steps(),
            *past,
            *filter(None, [why.savings.would_be_in_words()]),
        ]
    if request.verb == "snooze" and len(words) > 1:
        try:
            span = parse_duration(" ".join(words[1:]), MINUTE, LONGEST_SNOOZE)
        except Unreadable as cause:
            raise Refused(f'"{" ".join(words[1:])}" will not do: {cause}.') from None
        return _snooze(run, find(run, words[0]), now() + span, f"Slack user {request.user}")
    return USAGE


def _snooze(run: Run, resource: Resource, until: datetime, by: str) -> list[str]:
    held = requests.snooze(run.deployment, resource, until, by)
    if resource.id.startswith("i-"):
        look_at(run, [resource.id])  # which rewrites its warning at once
    return [requests.confirmation(run.deployment, resource, held)]


def _morning(deployment: Deployment, resource: Resource) -> datetime:
    """Its next opening, or else nine o'clock."""
    zone = deployment.settings.timezone
    hours = resolve_policy(resource.tags, deployment.settings, now(), instance_type=resource.type).hours
    if hours and (opening := hours.next_opening(now())):
        return opening
    nine = datetime.combine(now().astimezone(zone).date(), MORNING, zone)
    return nine if nine > now() else nine + DAY


def _owned(deployment: Deployment, resource: Resource, user: str) -> Host:
    for host in deployment.instances.by_id([resource.id]):
        if user in deployment.settings.slack.admins or user == deployment.slack().member(
            owner_of(host.tags), insist=True
        ):
            return host
        raise Refused(f"Only the owner of {resource.label} or an admin may stop or start it. Anyone may snooze it.")
    raise Refused(f"{resource.label} no longer exists.")
