"""Run Command, with answers that come late, short listings, and one bad host failing a whole call."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from gpu_warden.aws.names import RESTORE_DOCUMENT, ROLLOUT_GUARD, SAVE_DOCUMENT
from gpu_warden.clock import now
from gpu_warden.core.units import MINUTE, SECOND

from ..base import Json, Refused, minute_of, paged
from .documents import S3, Documents, wanted_copies
from .machine import Inside, Machine

CHECK_TAKES = 7 * SECOND
AGENT_STARTS = 40 * SECOND  # after its host


@dataclass(eq=False)
class Invocation:
    command: str
    document: str
    parameters: Json
    machine: Machine
    sent: datetime
    ends: datetime | None = None
    finish: Callable[[], Json] = dict  # does what is done at its end, and returns its answer
    status: str = "InProgress"
    output: str = ""


class RunCommand:
    leaves_the_rest_to_moto = True

    def __init__(self, machines: dict[str, Machine], s3: S3) -> None:
        self._machines = machines
        self._documents = Documents(s3)
        self.invocations: list[Invocation] = []
        self._by_command: dict[str, list[Invocation]] = defaultdict(list)
        self._under_way: list[Invocation] = []

    def on(self, machine: Machine, document: str) -> list[Invocation]:
        return [sent for sent in self.invocations if sent.machine is machine and sent.document == document]

    def catch_up(self) -> None:
        moment = now()
        ended = [invocation for invocation in self._under_way if invocation.ends and invocation.ends <= moment]
        self._under_way = [other for other in self._under_way if not other.ends or other.ends > moment]
        for invocation in sorted(ended, key=lambda invocation: invocation.ends or invocation.sent):
            if any(invocation.sent <= at < (invocation.ends or at) for at, _, _ in invocation.machine.changes):
                invocation.status = "Failed"
                continue
            answer = invocation.finish()
            invocation.output = invocation.output or json.dumps(answer)
            has_failed = invocation.document == RESTORE_DOCUMENT and answer.get("error")
            invocation.status = "Failed" if has_failed else "Success"

    def describe_instance_information(self, request: Json) -> Json:
        machines = (self._machines[host_id] for host_id in request["Filters"][0]["Values"])
        listed = [
            {"InstanceId": machine.id, "PingStatus": machine.inside.ping, "PlatformType": "Linux"}
            for machine in machines
            if machine.inside and _has_agent(machine)
        ]
        return paged("InstanceInformationList", listed, request, most=50)

    def send_command(self, request: Json) -> Json:
        if len(request["InstanceIds"]) > 50:
            raise Refused("ValidationException")
        machines = [self._machines[host_id] for host_id in request["InstanceIds"]]
        if not all(map(_has_agent, machines)):
            raise Refused("InvalidInstanceId")
        self.catch_up()
        command = f"00000000-0000-0000-0000-{len(self.invocations):012}"
        for machine in machines:
            assert machine.inside
            invocation = Invocation(command, request["DocumentName"], request["Parameters"], machine, sent=now())
            self._begin(invocation, machine.inside)
            for known in (self.invocations, self._under_way, self._by_command[command]):
                known.append(invocation)
        return {"Command": {"CommandId": command}}

    def list_command_invocations(self, request: Json) -> Json:
        if "InstanceId" in request:
            return {"CommandInvocations": _rollouts_on(self._machines[request["InstanceId"]])}
        listed = [
            {
                "InstanceId": invocation.machine.id,
                "Status": invocation.status,
                "CommandPlugins": [{"Output": "" if invocation.status == "InProgress" else invocation.output[:2400]}],
            }
            for invocation in self._readable(request["CommandId"])
        ]
        return paged("CommandInvocations", listed, request, most=50)

    def get_command_invocation(self, request: Json) -> Json:
        for invocation in self._readable(request["CommandId"]):
            if invocation.machine.id == request["InstanceId"]:
                output = {"StandardOutputContent": invocation.output[:24_000], "StandardErrorContent": ""}
                return {"Status": invocation.status, **output}
        raise Refused("InvocationDoesNotExist")

    def _readable(self, command: str) -> list[Invocation]:
        self.catch_up()
        return [invocation for invocation in self._by_command[command] if now() > invocation.sent + 3 * SECOND]

    def _begin(self, invocation: Invocation, inside: Inside) -> None:
        invocation.ends = now() + CHECK_TAKES
        if invocation.document == SAVE_DOCUMENT:
            self._begin_save(invocation, inside)
        elif invocation.document == RESTORE_DOCUMENT:
            self._begin_restore(invocation, inside)
        else:
            invocation.finish = self._documents.check(invocation.machine, inside).copy
        if inside.prints is not None:
            invocation.output = inside.prints or " "
        if inside.hangs:
            invocation.ends = None

    def _begin_save(self, invocation: Invocation, inside: Inside) -> None:
        machine = invocation.machine
        (boot,) = invocation.parameters["name"]
        copy = self._documents.copy_of(machine, inside, boot)
        is_new = copy not in inside.copies
        ends = invocation.ends = now() + (inside.save_minutes * MINUTE if is_new else CHECK_TAKES)
        minutes = range(minute_of(now()), minute_of(ends))
        machine.uploads.append(minutes)
        worked_at = _last_work(machine, minutes, cores=int(invocation.parameters["cpuPercent"][0]) / 100)
        error = inside.save_error
        saved = {"address": copy.address, "bytes": copy.size, "fingerprint": inside.fingerprint}

        def finish() -> Json:
            if not error:
                self._documents.end_save(inside, copy, boot, at=ends)
            ending = {"sent_bytes": copy.size * is_new, "ended": int(ends.timestamp()), "others_worked_at": worked_at}
            return ({"error": error, "error_code": inside.error_code} if error else saved) | ending

        invocation.finish = finish

    def _begin_restore(self, invocation: Invocation, inside: Inside) -> None:
        """A restore that meets another waits for it, and then finds nothing to do."""
        machine = invocation.machine
        others = (other for other in self._under_way if other.machine is machine and other.document == RESTORE_DOCUMENT)
        of_this_boot = (other for other in others if "bootedAt" in other.parameters and other.sent >= machine.booted)
        first = next((other for other in of_this_boot if other.ends), None)
        if "onlyProgress" in invocation.parameters:
            share = (now() - first.sent) / (first.ends - first.sent) if first and first.ends else 0
            invocation.finish = {"percent": int(100 * share)}.copy
            return
        (numbers,) = invocation.parameters["wanted"]
        if first and first.ends:
            invocation.ends = first.ends + SECOND
        elif not inside.restore_error and wanted_copies(machine, inside, numbers):
            invocation.ends = now() + inside.restore_minutes * MINUTE
            machine.uploads.append(range(minute_of(now()), minute_of(invocation.ends)))
        ends = invocation.ends or now()
        invocation.finish = lambda: self._documents.end_restore(machine, inside, numbers, at=ends)


def _has_agent(machine: Machine) -> bool:
    return bool(machine.inside) and machine.state == "running" and now() >= machine.booted + AGENT_STARTS


def _rollouts_on(machine: Machine) -> list[Json]:
    error = machine.inside.rollout_error if machine.inside else ""
    step = {"Name": ROLLOUT_GUARD, "Status": "Failed", "Output": f"\n----------ERROR-------\n{error}\nfailed to run"}
    return [{"RequestedDateTime": machine.booted, "CommandPlugins": [step]}] if error else []


def _last_work(machine: Machine, minutes: range, cores: float) -> int | None:
    """Returns when it last worked in those minutes, as far as that is known when the copy begins."""
    busy = (minute for minute in reversed(minutes) if (machine.own_load(minute).cores or 0) >= cores)
    return next((60 * (minute + 1) for minute in busy), None)
