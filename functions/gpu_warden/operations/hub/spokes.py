"""Asking stacks, each through its own role, side by side."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from gpu_warden.aws.clients import ONE_TRY, Clients, Json, code_of, describe, log
from gpu_warden.aws.names import ASKED_FUNCTION, FROM_HUB, SPOKE_ROLE
from gpu_warden.aws.sessions import assume_role, new_session
from gpu_warden.core.settings.stack import Target
from gpu_warden.engine.run import Run
from gpu_warden.operations.fan_out import side_by_side
from gpu_warden.operations.refused import Refused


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
            fix = f" Deploy it again: make deploy TARGET={target.label}" if code_of(result) == "AccessDenied" else ""
            replies.silent.append(f"{target.location} did not answer. {describe(result)}{fix}")
            log.warning(replies.silent[-1])
        else:
            replies.by_target[target] = result
    return replies
