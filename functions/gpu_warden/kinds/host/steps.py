"""Carrying out a decision about a host. Each action is written down, checked against fresh tags, and only then made."""

from collections.abc import Callable
from dataclasses import replace

from gpu_warden.aws.clients import FAILURES, code_of, describe, was_refused
from gpu_warden.core.ec2 import Host, manager_of
from gpu_warden.core.history import Event
from gpu_warden.core.tags import HOST_ROLES, JOB, ROLE, job_of, read_policy
from gpu_warden.engine.claim import ClaimedRecord
from gpu_warden.engine.run import log, now
from gpu_warden.store.control import read_control

from .rules.decision import Action, HostDecision
from .rules.retirement import confirm_termination, final_snapshots
from .rules.scheduled_start import intend_start
from .rules.state import Termination
from .rules.stops import confirm_stop, intend_stop

HostCase = ClaimedRecord[HostDecision]


def perform(case: HostCase, fleet: dict[str, Host]) -> None:
    """`fleet` is every host as the decision saw it."""
    before = case.decision = replace(case.decision, now=now())
    intend, call = _STEPS[before.action]
    try:
        case.decision = intend(case)
        case.claim()  # fails if a snooze has been stored since the decision
        before = replace(before, news=(), entries=())
        if _unchanged(case, fleet):
            case.decision = call(case)
        else:
            log.info("Not acting: something changed after the decision.", extra={"resource": case.id})
            case.decision = before
    except FAILURES as error:
        if case.lost:
            raise
        # If the call may have worked, its intent stays, and the next run sees whether it did.
        certain = was_refused(error) or code_of(error) == "InsufficientInstanceCapacity"
        undone = certain and before.action is not Action.TERMINATE  # cancelling Spot may have terminated it
        case.decision = (before if undone else case.decision).refused(describe(error) + _hint(before, error))
        case.run.counts["Refusals"] += 1
    case.claim()


def _unchanged(case: HostCase, fleet: dict[str, Host]) -> bool:
    deployment, seen = case.run.deployment, case.decision.observation.host
    if read_control(deployment.table).paused:
        return False
    job = job_of(seen.tags)
    fresh = deployment.instances.with_tag(JOB) if job else deployment.instances.by_id([seen.id])
    hosts = {host.id: host for host in fresh if job_of(host.tags) == job}
    if not (host := hosts.get(seen.id)) or (host.power, host.volumes) != (seen.power, seen.volumes):
        return False
    return all(
        (old := fleet.get(key)) is not None and _terms(old, case) == _terms(new, case) for key, new in hosts.items()
    )


def _terms(host: Host, case: HostCase) -> object:
    """What a decision takes from a host's tags and boot. Other tags may change freely."""
    observation = case.decision.observation
    return (
        host.booted,
        manager_of(host),
        read_policy(host.tags, HOST_ROLES, observation.settings.timezone, observation.now),
    )


def _hint(decision: HostDecision, error: Exception) -> str:
    request = decision.observation.host.spot_request
    if getattr(error, "operation_name", "") != "CancelSpotInstanceRequests":
        return ""
    return (
        f" Its Spot request must opt in too: aws ec2 create-tags --resources {request} --tags Key={ROLE},Value=training"
    )


def _stop(case: HostCase) -> HostDecision:
    if not case.run.deployment.instances.stop(case.decision.observation.host):
        return case.decision.with_state(stop=None).cancel_warning("Someone else stopped it.")
    case.run.counts["Stops"] += 1
    return confirm_stop(case.decision)


def _start(case: HostCase) -> HostDecision:
    case.run.deployment.instances.start(case.decision.observation.host)
    return case.decision


def _snapshot(case: HostCase) -> HostDecision:
    taken = case.run.deployment.snapshots.take(case.decision.observation.host)
    return case.decision.succeeded().with_history(
        Event.SNAPSHOTTED, case.decision.reason, {"snapshots": ", ".join(taken)}
    )


def _intend_termination(case: HostCase) -> HostDecision:
    decision, observation = case.decision, case.decision.observation
    assert decision.state.retirement and observation.snapshots
    by_volume = final_snapshots(observation.host, decision.state.retirement, observation.snapshots)
    completed = {
        volume: next(one.id for one in tries if one.status == "completed") for volume, tries in by_volume.items()
    }
    blueprint = case.run.deployment.snapshots.blueprint(observation.host, completed)
    return decision.with_state(termination=Termination(decision.now, decision.reason, blueprint))


def _terminate(case: HostCase) -> HostDecision:
    case.run.deployment.instances.terminate(case.decision.observation.host)
    case.run.counts["Terminations"] += 1
    return confirm_termination(case.decision)


Step = Callable[[HostCase], HostDecision]
_STEPS: dict[Action, tuple[Step, Step]] = {
    Action.STOP: (lambda case: intend_stop(case.decision), _stop),
    Action.START: (lambda case: intend_start(case.decision), _start),
    Action.SNAPSHOT: (lambda case: case.decision, _snapshot),
    Action.TERMINATE: (_intend_termination, _terminate),
}
CALLS = frozenset(_STEPS)
