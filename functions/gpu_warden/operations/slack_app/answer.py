"""Answering a click or a command from Slack. A signature proves only its origin, so each right is checked here."""

from datetime import datetime, time

from gpu_warden.aws.clients import FAILURES, Json, describe
from gpu_warden.chat.slack.requests import Request, Signed
from gpu_warden.clock import now
from gpu_warden.core.notice import Button
from gpu_warden.core.parsing import Unreadable, parse_duration
from gpu_warden.core.record import Record
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import DAY, HOUR, MINUTE, dollars
from gpu_warden.core.verdict import Verdict
from gpu_warden.engine.capabilities.starter import Hastener, Resizer
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import Run
from gpu_warden.kinds import kind_of, starter_of
from gpu_warden.operations.control.snooze import LONGEST_SNOOZE, check_not_paused, confirmation, snooze
from gpu_warden.operations.shared.find import NotFound, find
from gpu_warden.operations.status.overview import explain, status
from gpu_warden.store.table import Foreign

from .requests import USAGE, checked, click_in, name_in, reply

MORNING = time(9)
MOST_ROWS = 25


def answer(run: Run, signed: Signed) -> None:
    if request := checked(run.deployment, signed, once_as=signed.signature):
        reply(run.deployment, request, run.deployment.location, _respond(run, request))


def answer_hub(run: Run, signed: Signed, *, only_find: bool) -> Json:
    """The hub replies to Slack. With `only_find`, it learns whether the resource is here, and nothing is done."""
    request = checked(run.deployment, signed, once_as=None if only_find else signed.signature, from_hub=True)
    if not request:
        return {"error": "It did not accept the request. If the hub has moved, deploy every target: make deploy"}
    if not only_find:
        return {"lines": _respond(run, request)}
    try:
        find(run, name_in(request, run.deployment.settings.stack)[0])
    except Refused as refusal:  # several of that name count as found, and the answer then lists them
        return {"found": not isinstance(refusal, NotFound)}
    return {"found": True}


def _respond(run: Run, request: Request) -> list[str]:
    try:
        return _click(run, request) if request.is_click else _command(run, request)
    except (Refused, Foreign) as refusal:
        return [str(refusal)]
    except FAILURES as error:
        return [f"AWS refused: {describe(error)}"]


def _click(run: Run, request: Request) -> list[str]:
    deployment = run.deployment
    by = f"Slack user {request.user}"
    resource_id, sent, account, region = click_in(request)
    if (account, region) != (deployment.account_id, deployment.clients.region):
        raise Refused("That message is from another stack. To use one Slack app for several, set stack.hub.")
    resource = find(run, resource_id)
    if request.verb in (Button.SNOOZE, Button.SNOOZE_MORNING):
        until = now() + 2 * HOUR if request.verb == Button.SNOOZE else _morning(run, resource)
        return _snooze(run, resource, until, by)
    _check_owner(deployment, resource, request.user)
    starter = starter_of(deployment, resource.id)
    if starter and request.verb == Button.START:
        check_not_paused(deployment, resource)
        return [starter.start(resource, sent, by)]
    if isinstance(starter, Resizer) and request.verb == Button.RESIZE:
        return [starter.resize(resource, sent, by)]
    if not isinstance(starter, Hastener):
        raise Refused(f"That button does nothing for {resource.label}.")
    if starter.stop_now(run, resource, sent, by):
        return [f"{resource.label} is stopping."]
    return [f"{resource.label} was not stopped. {explain(run, resource).decision.reason}"]


def _command(run: Run, request: Request) -> list[str]:
    name, _ = name_in(request, run.deployment.settings.stack)
    duration = " ".join(request.words[1:])
    if request.verb == "status":
        return _status(run)
    if request.verb == "explain" and name:
        why = explain(run, find(run, name))
        past = [f"{why.decision.when(entry.at)} {entry.event}: {entry.reason}" for entry in why.history[-5:]]
        return [
            f"{why.decision.resource.label}: {why.decision.summary}. {why.decision.reason}",
            why.decision.next_steps(),
            *past,
            *filter(None, [why.savings.would_be_in_words()]),
        ]
    if request.verb == "snooze" and name:
        try:
            span = parse_duration(duration, MINUTE, LONGEST_SNOOZE)
        except Unreadable as cause:
            raise Refused(f'"{duration}" is not valid: {cause}.') from None
        return _snooze(run, find(run, name), now() + span, f"Slack user {request.user}")
    return USAGE


def _status(run: Run) -> list[str]:
    decisions = sorted(status(run), key=lambda decision: not (decision.verdict is Verdict.WARNED or decision.waste))
    rows = [
        f"{decision.resource.label}: {decision.summary}, {dollars(decision.resource.hourly, '/h')}"
        + (f", next: {decision.what_is_next}" if decision.deadline else "")
        for decision in decisions
    ]
    pauses = run.control.describe_pauses(now(), run.deployment.settings.timezone)
    if len(rows) > MOST_ROWS:
        return [*pauses, *rows[:MOST_ROWS], f"And {len(rows) - MOST_ROWS:,} more: see `gpu-warden status`."]
    return pauses + (rows or run.problems[:MOST_ROWS] or ["Nothing has opted in."])


def _snooze(run: Run, resource: Resource, until: datetime, by: str) -> list[str]:
    held = snooze(run.deployment, resource, until, by)
    if isinstance(starter := starter_of(run.deployment, resource.id), Hastener):
        starter.look_now(run, resource)  # which rewrites its warning at once
    return [confirmation(run.deployment, resource, held)]


def _morning(run: Run, resource: Resource) -> datetime:
    """Returns when its hours next open, or else the next nine o'clock."""
    zone = run.deployment.settings.timezone
    kind = kind_of(run.deployment, resource.id)
    hours = kind.policy(run, resource, Record(resource, kind.blank), now()).hours
    if hours and (opening := hours.next_opening(now())):
        return opening
    nine = datetime.combine(now().astimezone(zone).date(), MORNING, zone)
    return nine if nine > now() else nine + DAY


def _check_owner(deployment: Deployment, resource: Resource, user: str) -> None:
    is_admin = user in deployment.settings.slack.admins
    if not (is_admin or user == deployment.slack().member(resource.owner, insist=True)):
        raise Refused(
            f"Only the owner of {resource.label} or an admin may stop, start or resize it. Anyone may snooze it."
        )
