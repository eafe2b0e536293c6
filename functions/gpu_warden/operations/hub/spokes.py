"""Asking stacks, each through its own role, side by side."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import ValidationError

from gpu_warden.aws.clients import ONE_TRY, Clients, Json, code_of, describe
from gpu_warden.aws.names import ASKED_FUNCTION, FROM_HUB, SPOKE_ROLE
from gpu_warden.aws.sessions import assume_role, new_session
from gpu_warden.core.refused import Refused
from gpu_warden.core.settings.stack import Target
from gpu_warden.engine.fan_out import side_by_side
from gpu_warden.engine.run import Run
from gpu_warden.log import log

from .answers import Answer, Declined

Expected = TypeVar("Expected", bound=Answer)


@dataclass
class Replies(Generic[Expected]):
    by_target: dict[Target, Expected]
    silent: list[str]  # one line for each target that did not answer


def ask(
    run: Run, targets: Sequence[Target], *, handler: str, detail: Json, expected: type[Expected], seconds: float
) -> Replies[Expected]:
    """An answer that is not as expected is none."""

    def invoke(target: Target) -> Expected:
        role = SPOKE_ROLE.format(region=target.region)
        credentials = assume_role(run.deployment.clients, account_id=target.account, role=role)
        clients = Clients(new_session(**credentials, region_name=target.region))
        response = clients.make("lambda", read_timeout=seconds, retries=ONE_TRY, tcp_keepalive=True).invoke(
            FunctionName=ASKED_FUNCTION.format(handler=handler),
            Payload=json.dumps({"source": FROM_HUB, "detail": detail}),
        )
        if "FunctionError" in response:
            raise Refused(f"Its {handler} function failed. Run: gpu-warden doctor --target {target.label}")
        answer = response["Payload"].read()
        with suppress(ValidationError):
            return expected.model_validate_json(answer)
        with suppress(ValidationError):
            raise Refused(Declined.model_validate_json(answer).error)
        raise Refused("Its answer is unreadable. Deploy the same release to it and to the hub.")

    replies = Replies[Expected](by_target={}, silent=[])
    for target, result in zip(targets, side_by_side(targets, invoke, seconds), strict=True):
        if isinstance(result, BaseException):
            fix = f" Deploy it again: make deploy TARGET={target.label}" if code_of(result) == "AccessDenied" else ""
            replies.silent.append(f"{target.location} did not answer. {describe(result)}{fix}")
            log.warning(replies.silent[-1])
        else:
            replies.by_target[target] = result
    return replies
