"""In a large fleet, a host that was just seen working is not read again until something could have changed."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_warden.core.money.own_cost import SMALL_FLEET
from gpu_warden.core.units import MINUTE

from ..model.decision import HostDecision
from ..model.observation import HostObservation

LONGEST_SKIP = 26 * MINUTE  # so that sweeps five minutes apart read it at least every half hour


class SettledHosts:
    """A cold start forgets them, which only means that every host is read."""

    def __init__(self) -> None:
        self._decisions: dict[str, HostDecision] = {}

    def reusable(self, observations: Sequence[HostObservation]) -> dict[str, HostDecision]:
        earlier = self._decisions if len(observations) > SMALL_FLEET else {}
        self._decisions = {
            observation.host.id: decision
            for observation in observations
            if (decision := earlier.get(observation.host.id)) and _still_holds(decision, observation)
        }
        return dict(self._decisions)

    def remember(self, decisions: Sequence[HostDecision]) -> None:
        for decision in decisions:
            if decision.settled_until and not (decision.news or decision.entries):  # those must happen only once
                self._decisions[decision.host.id] = _without_readings(decision)


def _still_holds(decision: HostDecision, observation: HostObservation) -> bool:
    assert decision.settled_until
    then = decision.observation
    return (
        observation.now < min(decision.settled_until, decision.now + LONGEST_SKIP)
        and observation.host == then.host
        and observation.policy == then.policy
        and observation.state in (decision.state, then.state)
    )


def _without_readings(decision: HostDecision) -> HostDecision:
    """The newest GPU point stays, since the idle alarm is made from its sources."""
    recent = decision.observation.recent_gpu
    newest = replace(recent, points=recent.points[-1:]) if recent else None
    observation = replace(
        decision.observation,
        recent_gpu=newest,
        gpu=None,
        mig_memory=None,
        activity=None,
        memory_traffic=None,
        memory_used=None,
        memory_total=None,
        stuck_readings=None,
    )
    return replace(decision, observation=observation)
