"""How a step tells the engine that its call did not work, and the one way to make the step of a stop."""

from collections.abc import Callable
from typing import Any

from gpu_warden.core.decision import Refusal
from gpu_warden.core.stopping.own_stop import Stopping, StopRules

from .kind import Step


class CallFailed(Exception):
    """A service other than AWS failed a call. The engine reads the same facts from AWS's own errors."""

    def __init__(self, refusal: Refusal, *, may_have_worked: bool) -> None:
        super().__init__(refusal.message)
        self.refusal = refusal
        self.may_have_worked = may_have_worked


class Overtaken(Exception):
    """Something changed after the decision, so nothing was done."""


class AlreadyStopped(Exception):
    """Somebody else had just stopped it, so the stop is not ours."""


def stop_step(rules: StopRules[Stopping, Any], call: Callable[[Stopping], None]) -> Step[Stopping]:
    def stop(decision: Stopping) -> Stopping:
        try:
            call(decision)
        except AlreadyStopped:
            return rules.store(decision, None).cancel_warning("Someone else stopped it.")
        return rules.confirm(decision)

    return Step(intend=rules.intend, call=stop)
