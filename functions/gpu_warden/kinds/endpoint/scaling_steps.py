"""Making the writes that a decision has for an endpoint's autoscaling."""

from collections.abc import Callable, Collection
from dataclasses import replace

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, code_of, describe
from gpu_warden.clock import now
from gpu_warden.core.decision import Action

from .autoscaling import AutoScaling
from .endpoints import Endpoints
from .rules.decision import EndpointDecision, EndpointObservation
from .rules.facts import Endpoint
from .rules.writes import Verb

_TRY_LATER = ("in-progress", "inservice", "concurrentupdate", "objectnotfound")


class ScalingSteps:
    def __init__(self, account: Account, decide: Callable[[EndpointObservation], EndpointDecision]) -> None:
        self._endpoints = account.service(Endpoints)
        self._autoscaling = account.service(AutoScaling)
        self._decide = decide

    def write(self, decision: EndpointDecision) -> EndpointDecision:
        """Makes the writes, then decides again on what they left."""
        refusals = self._apply(decision)
        observation = decision.observation
        endpoint = observation.endpoint
        scalings = self._autoscaling.read({*observation.scalings, *decision.state.units})
        if decision.action is Action.RELEASE:  # a scheduled action may have fired meanwhile, and no run will follow
            endpoint = self._endpoints.describe(endpoint.name, endpoint.tags) or endpoint
        endpoint = _resized(endpoint, decision, refusals)
        result = self._decide(
            replace(observation, endpoint=endpoint, scalings=scalings, state=decision.state, now=now())
        )
        for unit_id, why in refusals.items():
            if why:
                reason = f"AWS refused: {why}"
                advice = "It is tried again at every run."
                result = result.with_finding("refused", "could not be scaled", reason, advice, about=unit_id)
        return result

    def _apply(self, decision: EndpointDecision) -> dict[str, str]:
        """Returns, by unit, why its writes were broken off. The text is empty where waiting will be enough."""
        refusals: dict[str, str] = {}
        units = {unit.id: unit for unit in decision.observation.endpoint.units}
        for unit_id, write in decision.writes:
            if unit_id in refusals:
                continue
            try:
                if write.verb is Verb.RESIZE and isinstance(write.value, int):
                    self._endpoints.resize(units[unit_id], write.value)
                else:
                    self._autoscaling.apply(unit_id, write, units.get(unit_id))
            except FAILURES as error:
                is_busy = any(sign in f"{code_of(error)} {error}".lower() for sign in _TRY_LATER)
                refusals[unit_id] = "" if is_busy else describe(error)
        return refusals


def _resized(endpoint: Endpoint, decision: EndpointDecision, refusals: Collection[str]) -> Endpoint:
    """Returns it as it will be once the accepted writes take effect, which SageMaker takes minutes to show."""
    counts = {
        unit_id: write.value
        for unit_id, write in decision.writes
        if isinstance(write.value, int) and unit_id not in refusals
    }
    units = tuple(replace(unit, desired=counts.get(unit.id, unit.desired)) for unit in endpoint.units)
    return replace(endpoint, units=units)
