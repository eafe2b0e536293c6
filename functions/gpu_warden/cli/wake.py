"""`start`, for workloads."""

from collections.abc import Sequence
from contextlib import ExitStack
from datetime import timedelta

from gpu_warden.core.resource import WORKLOAD_PREFIX, Resource
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import now
from gpu_warden.kinds.workload.rules.state import Park
from gpu_warden.operations.find import Ambiguous
from gpu_warden.operations.requests import park_of, wake
from gpu_warden.operations.wake import wait_until_woken

from .connect import caller
from .errors import EXPECTED, explained
from .options import Selection
from .output import say, warn
from .targets import the_one_called


def wake_if_workload(selection: Selection, name: str, patience: timedelta) -> bool:
    """Unlike a host, a workload needs the stack and rights to its table. Without a slash, the name may be a typo."""
    with ExitStack() as stack:
        try:
            ((run, resource),) = stack.enter_context(the_one_called(selection, name)).by_location.values()
        except EXPECTED as error:
            if "/" in name or isinstance(error, Ambiguous):
                raise
            return False
        if not resource.id.startswith(WORKLOAD_PREFIX):
            return False
        if not (park := park_of(run.deployment, resource)):
            say(f"{resource.label} is not parked. `gpu-warden explain {resource.id}` shows its state.")
            return True
        wake(run.deployment, resource, asked_about=now(), by=caller(run.deployment))
        warn(f"Waking {resource.label}. This takes up to five minutes. To do it at once: {park.command}")
        wait_until_woken(run.deployment, resource, patience)
    say(f"{resource.label} is awake. Its pods start once there are GPUs for them.")
    return True


def undo_parks(deployment: Deployment, parks: Sequence[tuple[Resource, Park]], by: str) -> list[str]:
    problems = []
    for workload, park in parks:
        try:
            wake(deployment, workload, asked_about=park.at, by=by)
            say(f"{workload.label} will be woken within five minutes.")
        except EXPECTED as error:
            problems.append(f"{workload.label} was not woken. {explained(error)}")
    return problems
