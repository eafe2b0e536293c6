"""Taking a group to zero outside its hours, once every member is quiet and it has been warned."""

from dataclasses import replace
from datetime import datetime, timedelta

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Power
from gpu_warden.core.facts.signals import EC2_PERIOD
from gpu_warden.core.finding import Finding
from gpu_warden.core.hours import Hours
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.countdown import DEADLINE_TOLERANCE, WARNING_LIFE, Phase, Warned
from gpu_warden.core.stopping.idleness import Quiet, Unknown, covers, idle_since, shortest
from gpu_warden.core.tags import HOST_ROLES, NEVER, ROLE
from gpu_warden.core.units import DAY, HOUR, MINUTE, format_duration, plural, some_of
from gpu_warden.core.verdict import Verdict

from .decision import GroupDecision, GroupObservation, Need
from .earnings import by_type
from .facts import IN_SERVICE, Member
from .obstacles import Nightly, in_its_members, obstacle, once_it_is_quiet, with_price

BLIND_AFTER = 30 * MINUTE  # of uptime; an agent takes a while to start
STUCK_AFTER = HOUR
MOST_QUICK = 3  # zeros in a row that were soon undone
AFTER_UNDOING = 7 * DAY  # until one more is tried
_IN_PASSING = ("Pending", "Pending:Wait", "Pending:Proceed", "Terminating", "Terminating:Wait", "Terminating:Proceed")


def judge_closing(decision: GroupDecision, hours: Hours) -> GroupDecision:
    observation, group = decision.observation, decision.group
    unjudged = decision.keep_finding_open(*Nightly)
    at = decision.stop_time
    if not decision.policy.is_night_ahead(at):
        reason = "It is inside its hours." if hours.is_open(decision.now) else "Its hours begin soon."
        return unjudged.leave_alone(Verdict.MANAGED, reason, hours.next_closing(decision.now))
    running = {member.host.id for member in observation.members if member.host.power is Power.RUNNING}
    in_passing = any(place.lifecycle in _IN_PASSING for place in group.places.values())
    if not in_passing and (finding := next(in_its_members(observation, group), None)):
        return _held(decision, finding)
    if in_passing or not running or running != group.places.keys():
        return _changing(unjudged, running)
    spells = quiet_spells(observation)
    if isinstance(spells, Unknown):
        return _blind(unjudged, spells)
    ready = max(spells[member.host.id].since + _lead(decision, member, hours) for member in observation.members)
    quiet = shortest(spells.values())
    if quiet.busy_now or decision.now < ready:
        return _not_quiet(unjudged.without_finding(Nightly.BLIND), spells, ready)
    if finding := _keeps_being_undone(decision) or next(once_it_is_quiet(observation, group), None):
        return _held(decision, finding).costing(finding.key)
    if decision.state.warned and decision.state.warned.at < ready:
        decision = decision.cancel_warning("It was not quiet throughout its warning.")
    idle = decision.now - quiet.since
    reason = f"It is outside its hours, and every member has been quiet for {format_duration(idle)} or more."
    evidence = {
        "idle_minutes": round(idle / MINUTE),
        "members": len(running),
        **by_type((member.host.type, member.hourly) for member in observation.members),
    }
    return _count_down(replace(decision, evidence=evidence).falling_due(reason), hours)


def quiet_spells(observation: GroupObservation) -> dict[str, Quiet] | Unknown:
    signals = require(observation.signals, Need.SIGNALS)
    spells = {}
    for member in observation.members:
        host = member.host
        if not member.hardware:
            return Unknown(f"EC2 would not describe the type {host.type}")
        spell = idle_since(signals[host.id], host.booted, observation.now)
        if isinstance(spell, Unknown):
            return Unknown(f"for {host.id}, {spell.cause}")
        spells[host.id] = spell
    return spells


def blind_finding(unknown: Unknown) -> Finding:
    advice = "It stays up while metrics are missing. Put the CloudWatch agent in its image: see docs/deploying.md."
    return obstacle(Nightly.BLIND, f"Its activity is unknown: {unknown.cause}.", advice)


def lookback(observation: GroupObservation) -> timedelta:
    """Far enough back to check the oldest warning that could hold."""
    policies = (observation.policy, *(member.policy for member in observation.members))
    window = max((policy.idle_after for policy in policies if policy.idle_after != NEVER), default=timedelta())
    return window + observation.policy.warn_before + WARNING_LIFE + 10 * MINUTE


def consequence(decision: GroupDecision) -> str:
    back = decision.restart_time()
    return (
        f"Its {plural(len(decision.group.places), 'member')} will be terminated with their disks. "
        f"Nothing is copied, and no request wakes it. It gets its sizes back ({decision.own}) "
        f"{f'at {decision.when(back)}' if back else 'before it opens'}, and then launches new members."
    )


def _lead(decision: GroupDecision, member: Member, hours: Hours) -> timedelta:
    """A member that was launched outside the hours was wanted then, so it gets the longer window."""
    policy, own = decision.policy, member.policy
    is_late = hours.closed_throughout(member.host.booted, decision.stop_time)
    window = policy.idle_after if is_late else policy.after_hours_idle
    if own.idle_after not in (NEVER, policy.idle_after) and ("idle_after" in own.from_tags or own.named.idle_after):
        window = max(window, own.idle_after)
    return policy.lead(window)


def _changing(decision: GroupDecision, running: set[str]) -> GroupDecision:
    observation, places = decision.observation, decision.group.places
    since = observation.state.changing_since or decision.now
    decision = decision.with_state(changing_since=since)
    stuck = [
        f"{member_id} ({'not running' if place.lifecycle == IN_SERVICE else place.lifecycle})"
        for member_id, place in sorted(places.items())
        if place.lifecycle != IN_SERVICE or member_id not in running
    ]
    if not stuck or decision.now < since + STUCK_AFTER:
        return decision.leave_alone(Verdict.CHANGING, "Not all of its members are up and running.")
    reason = f"Not all of its members have been up and running since {decision.when(since)}: {some_of(stuck)}."
    return _held(decision, obstacle(Nightly.STUCK, reason, "Complete the lifecycle action, or replace that member."))


def idle_members(observation: GroupObservation) -> list[Member]:
    """Returns the members that have tried to opt in, and that readings show idle for their whole window."""
    idle = []
    for member in observation.members:
        host, window = member.host, member.policy.idle_after
        if member.has_a_role and member.policy.role in HOST_ROLES and member.hardware and host.power is Power.RUNNING:
            spell = idle_since(require(observation.signals, Need.SIGNALS)[host.id], host.booted, observation.now)
            is_idle = isinstance(spell, Quiet) and not spell.busy_now and observation.now - spell.since >= window
            if is_idle and not (host.prepaid or member.policy.snoozed_after(observation.now)):
                idle.append(member)
    return idle


def _keeps_being_undone(decision: GroupDecision) -> Finding | None:
    undone = decision.state.undone
    if not undone or undone.times < MOST_QUICK or decision.now >= undone.at + AFTER_UNDOING:
        return None
    reason = f"Something resized it or removed our tag soon after each of our last {undone.times} zeros."
    advice = (
        f"Make that tool leave its sizes and our tag alone: see docs/groups.md. It is tried again after "
        f"{decision.when(undone.at + AFTER_UNDOING)}, or once its {ROLE} tag has been watch for ten minutes."
    )
    return obstacle(Nightly.UNDONE, reason, advice)


def _held(decision: GroupDecision, finding: Finding) -> GroupDecision:
    return decision.leave_alone(Verdict.BLOCKED, finding.reason).with_findings(
        with_price(finding, decision.observation)
    )


def _blind(decision: GroupDecision, unknown: Unknown) -> GroupDecision:
    """Unknown neither cancels a warning nor clears a finding."""
    finding = blind_finding(unknown)
    decision = decision.keep_all_findings_open().keep(Verdict.UNKNOWN, finding.reason)
    if decision.started and decision.now - decision.started < BLIND_AFTER:
        return decision
    return decision.with_findings(with_price(finding, decision.observation)).costing(finding.key)


def _not_quiet(decision: GroupDecision, spells: dict[str, Quiet], ready: datetime) -> GroupDecision:
    quiet = shortest(spells.values())
    member_id = next(member_id for member_id, spell in spells.items() if spell is quiet)
    if quiet.busy_now:
        return decision.leave_alone(Verdict.WORKING, f"{member_id} is working: {quiet.work}.")
    reason = f"{member_id} is known to be quiet only since {decision.when(quiet.since)}."
    return decision.leave_alone(Verdict.QUIET, reason, ready + decision.policy.warn_before)


def _count_down(decision: GroupDecision, hours: Hours) -> GroupDecision:
    decision = replace(decision, advice=consequence(decision)).still_refused()
    warned = decision.state.warned
    phase = decision.phase()
    if warned and phase is not Phase.WARN:
        if phase is Phase.WAIT or hours.is_open(decision.now):
            return decision.keep(Verdict.WARNED, decision.reason, warned.deadline)
        if not _is_read_after(decision, warned):
            return decision.keep(Verdict.FINISHING, "It waits for readings from after its warning.")
        return decision.do(Action.STOP, Verdict.DUE, decision.reason)
    if denial := decision.recent_denial():
        return decision.keep(Verdict.BLOCKED, f"{decision.reason} {denial}")
    return decision.warn("goes to zero", decision.advice)


def _is_read_after(decision: GroupDecision, warned: Warned) -> bool:
    by_member = require(decision.observation.signals, Need.SIGNALS)
    last_period = max(warned.at, warned.deadline - DEADLINE_TOLERANCE - EC2_PERIOD)
    return all(covers(signals, last_period, decision.now) for signals in by_member.values())
