"""Running our documents on hosts through Systems Manager, and reading what they printed."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, ODD_REPLY, Pace, code_of, describe
from gpu_warden.core.chunks import chunks
from gpu_warden.log import log

BATCH = 50
DELIVERY_SECONDS = 60
POLL_SECONDS = 2
LISTED_OUTPUT = 2400  # a listing shows this much of it, or 2,500 with a newer SSM Agent
_STANDARD_ERROR = "----------ERROR-------"  # in a listing, it follows the output
_UNDER_WAY = ("Pending", "InProgress", "Delayed", "Cancelling")


class Ended(NamedTuple):
    status: str
    output: str
    errors: str


class RunCommand:
    def __init__(self, account: Account) -> None:
        self._clients = account.clients
        self._sends = Pace(per_second=3, burst=5)  # AWS publishes no rate
        self._reads = Pace(per_second=10, burst=20)

    def ping_statuses(self, host_ids: Collection[str]) -> dict[str, str]:
        """Has the status of each host that Systems Manager manages and that runs Linux."""
        statuses: dict[str, str] = {}
        for batch in chunks(sorted(host_ids), size=BATCH):
            self._reads.wait()
            pages = self._clients.ssm.get_paginator("describe_instance_information").paginate(
                Filters=[{"Key": "InstanceIds", "Values": batch}], PaginationConfig={"PageSize": BATCH}
            )
            for node in (node for page in pages for node in page["InstanceInformationList"]):
                if node.get("PlatformType") != "Windows":
                    statuses[node["InstanceId"]] = node["PingStatus"]
        return statuses

    def send(self, document: str, host_ids: Sequence[str], parameters: Mapping[str, str]) -> str:
        """Returns the command's id."""
        self._sends.wait()
        sent = self._clients.ssm.send_command(
            DocumentName=document,
            InstanceIds=host_ids,
            Parameters={name: [value] for name, value in parameters.items()},
            TimeoutSeconds=DELIVERY_SECONDS,
            MaxConcurrency="100%",
            MaxErrors="100%",  # by default, one failure would keep it from the other hosts
        )
        return sent["Command"]["CommandId"]

    def send_to_each(
        self, document: str, host_ids: Sequence[str], parameters: Mapping[str, str]
    ) -> tuple[dict[str, str], dict[str, str]]:
        """By host: the id of the command that was sent to it, and why none could be."""
        commands: dict[str, str] = {}
        refusals: dict[str, str] = {}
        batches = list(chunks(host_ids, size=BATCH))
        while batches:
            batch = batches.pop()
            try:
                commands |= dict.fromkeys(batch, self.send(document, batch, parameters))
            except (*FAILURES, *ODD_REPLY) as error:
                if len(batch) > 1 and _may_be_about_one_host(error):
                    batches += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
                else:
                    refusals |= dict.fromkeys(batch, describe(error))
        return commands, refusals

    def wait_for(self, commands: Mapping[str, str], seconds: float) -> dict[str, Ended]:
        """`commands` and the result are by host. Those that do not end in time are left out."""
        ended: dict[str, Ended] = {}
        until = time.time() + seconds
        while (waiting := {commands[host] for host in commands.keys() - ended.keys()}) and time.time() < until:
            time.sleep(POLL_SECONDS)
            for command in sorted(waiting):
                ended |= self.ended(command)
        return ended

    def ended(self, command: str) -> dict[str, Ended]:
        """Returns how the command ended on each host. A failed read, like an early one, just shows nothing yet."""
        try:
            return dict(self._ended(command))
        except (*FAILURES, *ODD_REPLY) as error:
            log.warning("Could not read the command %s: %s", command, describe(error))
            return {}

    def ended_on(self, host_id: str, command: str) -> Ended | None:
        """Unlike a listing, this needs no right to see other people's commands."""
        self._reads.wait()
        try:
            invocation = self._clients.ssm.get_command_invocation(CommandId=command, InstanceId=host_id)
        except FAILURES as error:
            if code_of(error) != "InvocationDoesNotExist":
                raise
            return None
        if invocation["Status"] in _UNDER_WAY:
            return None
        return Ended(invocation["Status"], invocation["StandardOutputContent"], invocation["StandardErrorContent"])

    def failed_step(self, host_id: str, step: str) -> str:
        """What that step printed, if it failed the last time that it ran on the host."""
        self._reads.wait()
        latest = self._clients.ssm.list_command_invocations(InstanceId=host_id, Details=True, MaxResults=BATCH)
        newest_first = sorted(latest["CommandInvocations"], key=itemgetter("RequestedDateTime"), reverse=True)
        steps = (ran for invocation in newest_first for ran in invocation.get("CommandPlugins", []))
        ran = next((ran for ran in steps if ran["Name"] == step), None)
        return ran.get("Output", "").replace(_STANDARD_ERROR, "").strip() if ran and ran["Status"] == "Failed" else ""

    def _ended(self, command: str) -> Iterator[tuple[str, Ended]]:
        ssm = self._clients.ssm
        self._reads.wait()
        pages = ssm.get_paginator("list_command_invocations").paginate(
            CommandId=command, Details=True, PaginationConfig={"PageSize": BATCH}
        )
        for invocation in (invocation for page in pages for invocation in page["CommandInvocations"]):
            if invocation["Status"] in _UNDER_WAY:
                continue
            host_id = invocation["InstanceId"]
            output = "".join(step.get("Output", "") for step in invocation.get("CommandPlugins", []))
            if len(output) >= LISTED_OUTPUT:
                self._reads.wait()
                output = ssm.get_command_invocation(CommandId=command, InstanceId=host_id)["StandardOutputContent"]
            output, _, errors = output.partition(_STANDARD_ERROR)
            yield host_id, Ended(status=invocation["Status"], output=output, errors=errors)


def _may_be_about_one_host(error: Exception) -> bool:
    """One that has just stopped, or lost its tag, fails the whole call."""
    code = code_of(error)
    is_about_a_host = code == "AccessDeniedException" and ":instance/" in str(error)
    return is_about_a_host or code in ("InvalidInstanceId", "UnsupportedPlatformType")
