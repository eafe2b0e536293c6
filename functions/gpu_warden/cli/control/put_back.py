"""The end of `start`: waiting for the files of local disks."""

from collections.abc import Sequence
from functools import partial

from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Host
from gpu_warden.core.units import format_time
from gpu_warden.engine.deployment import Deployment
from gpu_warden.kinds.host.disk.rules.putting_back import describe_return, how_to_get_them
from gpu_warden.on_host.sizes import format_bytes
from gpu_warden.operations.control.put_back import AwaitedFiles, awaited_files, wait_for_files

from ..render.errors import EXPECTED, explained
from ..render.output import say, warn
from ..render.progress import Progress

CANNOT_TELL = "If its local disk was copied, the files come back by themselves, and a login says so until then."


def wait_for_local_disks(deployment: Deployment, hosts: Sequence[Host]) -> list[str]:
    """Returns the problems."""
    try:
        awaited = awaited_files(deployment, hosts)
    except EXPECTED as error:
        warn(f"{CANNOT_TELL} This command cannot tell. {explained(error)}")
        return []
    for files in awaited:
        size = format_bytes(files.size)
        warn(f"Waiting for the local disk of {files.host.label} ({size}). It comes back also if you stop waiting.")
    try:
        return _wait(deployment, awaited) if awaited else []
    except EXPECTED as error:
        return [f"The files are not back yet, and this command cannot wait for them. {explained(error)}"]


def _wait(deployment: Deployment, awaited: Sequence[AwaitedFiles]) -> list[str]:
    total = max(1, sum(files.size for files in awaited))
    when = partial(format_time, zone=deployment.settings.timezone, now=now())
    problems = []
    with Progress("Putting the files back") as progress:

        def show() -> None:
            progress.show_percent(sum((files.percent or 0) * files.size for files in awaited) // total)

        for files, result in wait_for_files(deployment, awaited, on_progress=show):
            files.percent = 100
            if result.failure:
                fix = how_to_get_them(result.failure_code)
                problems.append(f"The files of {files.host.label} are not back: {result.failure}. {fix}")
            else:
                say(f"{files.host.label}: {describe_return(files.copies, result, when)}")
    return problems
