"""`start`, for the kinds that are started by way of the stack."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime, timedelta
from typing import Any

from gpu_warden.engine.capabilities.starter import OurStop, Waker
from gpu_warden.engine.deployment import Deployment
from gpu_warden.kinds import all_starters, starter_of
from gpu_warden.operations.shared.find import Ambiguous

from ..accounts.connect import caller
from ..accounts.targets import the_one_called
from ..input.options import Selection
from ..render.errors import EXPECTED, explained
from ..render.output import say, warn


def wake_by_name(selection: Selection, name: str, patience: timedelta) -> bool:
    """Returns whether it found one, which needs rights to the table. A name with no slash may be a typo."""
    with ExitStack() as stack:
        try:
            ((run, resource),) = stack.enter_context(the_one_called(selection, name)).by_location.values()
        except EXPECTED as error:
            if "/" in name or isinstance(error, Ambiguous):
                raise
            return False
        if not isinstance(waker := starter_of(run.deployment, resource.id), Waker):
            return False
        outcome = waker.wake_and_wait(resource, patience, by=caller(run.deployment), tell=warn)
    say(outcome)
    return True


def stops_to_wake(deployment: Deployment, since: datetime) -> Iterator[tuple[Waker[Any], OurStop]]:
    for waker in (starter for starter in all_starters(deployment) if isinstance(starter, Waker)):
        for stop in waker.stops_since(since):
            if stop.why_final:
                warn(f"{stop.resource.label} {stop.why_final}")
            else:
                yield waker, stop


def wake_each(stops: Sequence[tuple[Waker[Any], OurStop]], by: str) -> list[str]:
    problems = []
    for waker, stop in stops:
        try:
            say(waker.wake(stop.resource, asked_about=stop.at, by=by))
        except EXPECTED as error:
            problems.append(f"{stop.resource.label} was not woken. {explained(error)}")
    return problems
