"""Waiting until a started host has the files of its local disk back.

The stack would put them back within minutes. Asking at once is quicker, and the host does the work only once.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from gpu_warden.aws.clients import FAILURES, code_of
from gpu_warden.aws.names import RESTORE_DOCUMENT
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Host
from gpu_warden.core.units import SECOND
from gpu_warden.engine.deployment import Deployment
from gpu_warden.kinds.host.check.host_check import percent_in, restore_parameters, restore_result
from gpu_warden.kinds.host.check.run_command import POLL_SECONDS, RunCommand
from gpu_warden.kinds.host.disk.rules.putting_back import AGENT_STARTS_WITHIN, why_never_asked
from gpu_warden.kinds.host.kind import HostKind
from gpu_warden.kinds.host.model.answers import RestoreResult
from gpu_warden.kinds.host.model.state import SavedCopy

PROGRESS_EVERY = 15 * SECOND


@dataclass
class AwaitedFiles:
    host: Host
    copies: Sequence[SavedCopy]
    since: datetime
    command: str = ""
    percent: int | None = None  # None until the host has said
    progress_command: str = ""
    progress_asked_at: datetime | None = None

    @property
    def size(self) -> int:
        return sum(copy.size for copy in self.copies)


def awaited_files(deployment: Deployment, hosts: Sequence[Host]) -> list[AwaitedFiles]:
    records = deployment.service(HostKind).records.load([host.id for host in hosts]).records
    missing = ((host, records[host.id].state.copies_to_put_back(host.booted)) for host in hosts if host.id in records)
    return [AwaitedFiles(host, copies, since=now()) for host, copies in missing if copies]


def wait_for_files(
    deployment: Deployment, awaited: Sequence[AwaitedFiles], on_progress: Callable[[], None]
) -> Iterator[tuple[AwaitedFiles, RestoreResult]]:
    waiting = list(awaited)
    while waiting:
        for files in list(waiting):
            if result := _advance(deployment, files):
                waiting.remove(files)
                yield files, result
        on_progress()
        time.sleep(POLL_SECONDS if waiting else 0)


def _advance(deployment: Deployment, files: AwaitedFiles) -> RestoreResult | None:
    commands = deployment.service(RunCommand)
    host = files.host
    if why := why_never_asked(host, host_check=deployment.settings.host_check.enabled):
        return RestoreResult(failure=why.message, failure_code=why.code)
    if files.command:
        ended = commands.ended_on(host.id, files.command)
        if not ended:
            _ask_for_progress(commands, files)
            return None
        if (result := restore_result(ended)).has_run:
            return _judged(files, result)
        files.command = ""
    if now() > files.since + AGENT_STARTS_WITHIN:
        return RestoreResult(failure="Systems Manager cannot reach it")
    if _may_be_read(deployment, files):
        files.command = _sent(commands, host, restore_parameters(host, files.copies))
    return None


def _may_be_read(deployment: Deployment, files: AwaitedFiles) -> bool:
    """The stack opens a terminated host's copy to the new host at its own first try."""
    if all(SavedCopy.is_address_of(files.host.id, copy.address) for copy in files.copies):
        return True
    record = deployment.service(HostKind).records.get(files.host.id)
    return bool(record and record.state.put_back and record.state.put_back.command)


def _judged(files: AwaitedFiles, result: RestoreResult) -> RestoreResult:
    """The command's exit status is not used, since it also covers copies that the stack no longer has."""
    missing = [copy for copy in files.copies if not result.has(copy.address)]
    return result._replace(failure=result.why_missing if missing else "")


def _ask_for_progress(commands: RunCommand, files: AwaitedFiles) -> None:
    if files.progress_command and (ended := commands.ended_on(files.host.id, files.progress_command)):
        files.progress_command = ""
        files.percent = percent_in(ended)
    if not files.progress_command and now() >= (files.progress_asked_at or files.since) + PROGRESS_EVERY:
        files.progress_asked_at = now()
        files.progress_command = _sent(commands, files.host, {"onlyProgress": "1"})


def _sent(commands: RunCommand, host: Host, parameters: dict[str, str]) -> str:
    """Returns the command's id, which is empty while the host's SSM Agent is not up."""
    try:
        return commands.send(RESTORE_DOCUMENT, [host.id], parameters)
    except FAILURES as error:
        if code_of(error) != "InvalidInstanceId":
            raise
        return ""
