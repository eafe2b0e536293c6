"""Asking stacks, each through its own role, side by side."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from gpu_warden.aws.clients import ONE_TRY, Clients, Json, describe, log
from gpu_warden.aws.names import ASKED_FUNCTION, FROM_HUB, SPOKE_ROLE
from gpu_warden.aws.sessions import assume_role, new_session
from gpu_warden.core.settings.stack import Target
from gpu_warden.engine.run import Run
from gpu_warden.operations.fan_out import side_by_side
from gpu_warden.operations.requests import Refused


class Replies(NamedTuple):
    by_target: dict[Target, Json]
    silent: list[str]  # one line for each target that did not answer


def ask(run: Run, targets: Sequence[Target], *, handler: str, detail: Json, key: str, seconds: float) -> Replies:
    """An answer that lacks `key` is none."""

    def invoke(target: Target) -> Json:
        role = SPOKE_ROLE.format(region=target.region)
        credentials = assume_role(run.deployment.clients, account_id=target.account, role=role)
        clients = Clients(new_session(**credentials, region_name=target.region))
        response = clients.make("lambda", read_timeout=seconds, retries=ONE_TRY, tcp_keepalive=True).invoke(
            FunctionName=ASKED_FUNCTION.format(handler=handler),
            Payload=json.dumps({"source": FROM_HUB, "detail": detail}),
        )
        answer = json.load(response["Payload"])
        if "FunctionError" in response or not isinstance(answer, dict):
            raise Refused(f"Its {handler} function failed. Run: gpu-warden doctor --target {target.label}")
        if key not in answer:
            raise Refused(answer.get("error", "Its answer is unreadable."))
        return answer

    replies = Replies(by_target={}, silent=[])
    for target, result in zip(targets, side_by_side(targets, invoke, seconds), strict=True):
        if isinstance(result, BaseException):
            replies.silent.append(f"{target.location} did not answer. {describe(result)}")
            log.warning(replies.silent[-1])
        else:
            replies.by_target[target] = result
    return replies


def in_turns(lines: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Every target's first line, then every second, so that a message which is cut short still has each one's first."""
    named = ([f"{source}: {line}" for line in theirs] for source, theirs in lines.items())
    return (line for turn in zip_longest(*named) for line in turn if line)
