"""Alarm, state, tag and Spot events: a fresh look at the hosts that they name. Slack's requests too."""

import os
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.kinds.host.alarms.follow_up import FollowUps
from gpu_warden.kinds.host.sweep import note_interruptions, reconcile_hosts
from gpu_warden.operations.slack_app.answer import answer, answer_hub

from .events import hosts_in, is_about_a_next_type, is_from_hub, is_interruption, slack_request_in
from .runtime import ignore, invocation


def handler(event: Any, context: LambdaContext) -> dict[str, Any] | None:
    if signed := slack_request_in(event):
        with invocation(context) as run:
            if is_from_hub(event):
                return answer_hub(run, signed, only_find=event["detail"].get("only_find") is True)
            answer(run, signed)
    elif is_about_a_next_type(event):
        return None
    elif host_ids := hosts_in(event):
        _look(context, host_ids, is_interrupted=is_interruption(event))
    else:
        ignore(event)
    return None


def _look(context: LambdaContext, host_ids: list[str], *, is_interrupted: bool) -> None:
    with invocation(context) as run:
        if is_interrupted:
            with run.isolated("interruptions"):
                note_interruptions(run.deployment, host_ids)
        group = os.environ.get("GPU_WARDEN_SCHEDULE_GROUP")
        role = os.environ.get("GPU_WARDEN_SCHEDULE_ROLE")
        book_follow_up = None
        if group and role:
            book_follow_up = FollowUps(
                clients=run.deployment.clients, group=group, role_arn=role, function_arn=context.invoked_function_arn
            ).book
        reconcile_hosts(run, host_ids, book_follow_up)
