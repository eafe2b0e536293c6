"""The finding about any endpoint that has had no request for a week, whether it has opted in or not."""

from gpu_warden.core.money.arithmetic import MONTH_HOURS
from gpu_warden.core.observation import require
from gpu_warden.core.tags import Role, is_silenced
from gpu_warden.core.units import dollars

from ...rules.decision import UNUSED, EndpointDecision
from .definition import OWNED, obstacles
from .readings import WEEK, Need, Sources, Week


def with_unused_finding(decision: EndpointDecision) -> EndpointDecision:
    endpoint = decision.observation.endpoint
    if endpoint.status != "InService":
        return decision
    is_billed = any(unit.running and unit.fleet.instances for unit in endpoint.units)
    if not is_billed or is_silenced(endpoint.tags) or decision.now < endpoint.created + WEEK:
        return decision
    use = decision.state.use
    if use and use.used_at and use.used_at > decision.now - WEEK:  # what was read of its week may be hours old
        return decision
    week = require(decision.observation.week, Need.WEEK)
    if week is not Week.UNUSED:
        return decision.keep_finding_open(UNUSED) if week is Week.UNKNOWN else decision
    hourly = endpoint.hourly
    price = "Its price is unknown."
    if hourly is not None:
        price = f"It costs {dollars(hourly)} an hour, or {dollars(hourly * MONTH_HOURS)} a month, at list price."
    reason = f"It has had no request for a week. {price}"
    decision = decision.with_finding(UNUSED, "is unused", reason, _advice(decision))
    return decision if decision.waste else decision.costing(UNUSED)  # what keeps it running is the better reminder


def _advice(decision: EndpointDecision) -> str:
    advice = "Delete it, if nobody needs it."
    tag = f"Or tag it gpu-warden = dev, with `gpu-warden enroll {decision.resource.id} --role dev`"
    if decision.observation.endpoint.scales_to_zero:
        effect = "it then scales to zero while unused"
    elif obstacle := next(obstacles(decision.observation, Sources()), None):  # of those that show with no more reads
        return obstacle.advice if obstacle.code == OWNED else advice
    else:
        effect = "it is then deleted while unused, and `gpu-warden start` makes it again"
    return advice if decision.policy.role is Role.DEV else f"{advice} {tag}: {effect}."
