"""Run Command, with answers that come late, short listings, and one bad host failing a whole call."""

import json
from dataclasses import dataclass
from datetime import datetime

from gpu_warden.aws.names import SAVE_DOCUMENT
from gpu_warden.core.units import MINUTE, SECOND
from gpu_warden.engine.run import now

from .base import Json, Refused, minute_of, paged
from .machine import Inside, Machine

CHECK_TAKES = 7 * SECOND


@dataclass(frozen=True)
class Invocation:
    command: str
    document: str
    parameters: Json
    machine: Machine
    sent: datetime
    ends: datetime | None
    output: str

    @property
    def has_ended(self) -> bool:
        return self.ends is not None and now() >= self.ends


class RunCommand:
    leaves_the_rest_to_moto = True

    def __init__(self, machines: dict[str, Machine]) -> None:
        self._machines = machines
        self.invocations: list[Invocation] = []

    def on(self, machine: Machine, document: str) -> list[Invocation]:
        return [one for one in self.invocations if one.machine is machine and one.document == document]

    def describe_instance_information(self, request: Json) -> Json:
        machines = (self._machines[one] for one in request["Filters"][0]["Values"])
        listed = [
            {"InstanceId": one.id, "PingStatus": one.inside.ping, "PlatformType": "Linux"}
            for one in machines
            if one.inside and one.state == "running"
        ]
        return paged("InstanceInformationList", listed, request, most=50)

    def send_command(self, request: Json) -> Json:
        if len(request["InstanceIds"]) > 50:
            raise Refused("ValidationException")
        command = f"00000000-0000-0000-0000-{len(self.invocations):012}"
        self.invocations += [self._invocation(command, request, self._machines[one]) for one in request["InstanceIds"]]
        return {"Command": {"CommandId": command}}

    def list_command_invocations(self, request: Json) -> Json:
        listed = [
            {
                "InstanceId": one.machine.id,
                "Status": "Success" if one.has_ended else "InProgress",
                "CommandPlugins": [{"Output": one.output[:2400] if one.has_ended else ""}],
            }
            for one in self.invocations
            if one.command == request["CommandId"] and now() > one.sent + 3 * SECOND
        ]
        return paged("CommandInvocations", listed, request, most=50)

    def get_command_invocation(self, request: Json) -> Json:
        which = (request["CommandId"], request["InstanceId"])
        (found,) = (one for one in self.invocations if (one.command, one.machine.id) == which)
        return {"StandardOutputContent": found.output[:24_000]}

    def _invocation(self, command: str, request: Json, machine: Machine) -> Invocation:
        inside = machine.inside
        if not inside or machine.state != "running":
            raise Refused("InvalidInstanceId")
        if request["DocumentName"] == SAVE_DOCUMENT:
            ends = now() + inside.save_minutes * MINUTE
            minutes = range(minute_of(now()), minute_of(ends))
            others_worked_at = _last_work(machine, minutes, cores=int(request["Parameters"]["cpuPercent"][0]) / 100)
            machine.uploads.append(minutes)
            answer = _saved(inside, f"s3://saved/{machine.id}/{request['Parameters']['name'][0]}.tar", ends)
            answer["others_worked_at"] = others_worked_at
        else:
            ends = now() + CHECK_TAKES
            answer = _checked(inside)
        return Invocation(
            command=command,
            document=request["DocumentName"],
            parameters=request["Parameters"],
            machine=machine,
            sent=now(),
            ends=None if inside.hangs else ends,
            output=json.dumps(answer) if inside.prints is None else inside.prints,
        )


def _last_work(machine: Machine, minutes: range, cores: float) -> int | None:
    """As far as its work is known when the copy begins."""
    busy = (minute for minute in reversed(minutes) if (machine.own_load(minute).cores or 0) >= cores)
    return next((60 * (minute + 1) for minute in busy), None)


def _checked(inside: Inside) -> Json:
    return {
        "input_seconds_ago": (now() - inside.typed_at) // SECOND if inside.typed_at else None,
        "busy": [*inside.locks, *inside.busy],
        "computing": inside.busy,
        "connections": inside.connections,
        "local_bytes": inside.local_bytes,
        "local_fingerprint": None if inside.has_too_many_files else inside.fingerprint,
        "unseen": inside.unseen,
    }


def _saved(inside: Inside, address: str, ends: datetime) -> Json:
    copy = {"address": address, "bytes": inside.local_bytes - inside.cache_bytes, "fingerprint": inside.fingerprint}
    outcome: Json = {"error": inside.save_error} if inside.save_error else copy
    return outcome | {"ended": int(ends.timestamp())}
