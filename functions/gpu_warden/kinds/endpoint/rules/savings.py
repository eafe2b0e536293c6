"""Counting the instances that really went outside an endpoint's hours, or while it was unused.

The savings ledger reads these entries.
"""

from gpu_warden.core.history import Event
from gpu_warden.core.money.arithmetic import times, total
from gpu_warden.core.money.credit import LONGEST_CREDIT
from gpu_warden.core.units import iso, plural

from .decision import EndpointDecision
from .facts import Fleet
from .state import InstancesOff


def count_savings(decision: EndpointDecision, managed: bool = True) -> EndpointDecision:
    fleets = {unit.fleet: plan for unit, plan in decision.plans}
    resting_since = decision.state.use and decision.state.use.resting_since
    if managed and fleets and not resting_since:
        found = {fleet.variant: fleet.instances for fleet in fleets}
        open_now = [fleet for fleet, plan in fleets.items() if plan.due == plan.day and plan.actions]
        by_day = {fleet.variant: fleet.instances for fleet in open_now}
        state = decision.state
        decision = decision.with_state(at_opt_in={**found, **state.at_opt_in}, by_day={**state.by_day, **by_day})
    closed = {fleet: plan.until for fleet, plan in fleets.items() if plan.due != plan.day and plan.until}
    if resting_since and decision.now < resting_since + LONGEST_CREDIT:
        closed = dict.fromkeys(fleets, resting_since + LONGEST_CREDIT)
    gone = {fleet: count for fleet in closed if (count := _baseline(decision, fleet) - fleet.instances) > 0}
    off = InstancesOff(sum(gone.values()), min(closed.values())) if gone else None
    before = decision.state.spared
    decision = decision.with_state(spared=off)
    if off == before or (before and not off and decision.now >= before.until):
        return decision
    if not off:
        reason = "It has its daytime instances again, or it is no longer managed."
        return decision.with_history(Event.SCALED, reason, {"spared": 0})
    hourly = total(times(fleet.hourly, count) for fleet, count in gone.items())
    usually = "when it was used" if resting_since else "in its working hours"
    reason = f"It runs {plural(off.instances, 'instance')} fewer than {usually}."
    evidence = {"spared": off.instances, "spared_hourly": hourly, "until": iso(off.until)}
    return decision.with_history(Event.SCALED, reason, evidence)


def _baseline(decision: EndpointDecision, fleet: Fleet) -> int:
    """What would be running without us, taken low: the least of opt-in, closing time and the owner's own floor."""
    state = decision.state
    at_opt_in = state.at_opt_in.get(fleet.variant, 0)
    counts = [at_opt_in, state.by_day.get(fleet.variant, at_opt_in)]
    units = [unit.id for unit, _ in decision.plans if unit.fleet == fleet]
    if all(decision.observation.scaling(unit).their_policies for unit in units):
        counts.append(sum(original.low for unit in units if (original := state.units[unit].original)))
    return min(counts)
