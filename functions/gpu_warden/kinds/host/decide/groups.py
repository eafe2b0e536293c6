"""What works together stops together: no member of a group is stopped or terminated while another works."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.ec2 import Host, Power, manager_of
from gpu_warden.core.facts.membership import Cluster, clusters_of, groups_among
from gpu_warden.core.stopping.countdown import WARNING_LIFE
from gpu_warden.core.tags import JOB, job_of
from gpu_warden.core.units import MINUTE, some_of
from gpu_warden.core.verdict import Verdict

from ..model.decision import HostDecision, Readiness
from .lifecycle import stays_stopped

MOST_NAMED = 10
LONGEST_SWEEP_GAP = 30 * MINUTE
_NEVER_DUE = (Verdict.NOT_OPTED_IN, Verdict.HANDS_OFF, Verdict.NO_GPU, Verdict.EXEMPT)


def hold_for_group(decisions: Sequence[HostDecision], unjudged: Sequence[Host] = ()) -> list[HostDecision]:
    """`unjudged` are the hosts that no decision could be made about."""
    by_id = {decision.host.id: decision for decision in decisions}
    hosts = [host for host in (*(decision.host for decision in decisions), *unjudged) if host.power is not Power.GONE]
    for group in groups_among(hosts):
        members = [by_id[host.id] for host in group if host.id in by_id]
        unseen = [host for host in group if host.id not in by_id and _is_up(host)]
        by_id |= {decision.host.id: decision for decision in _hold(group, members, unseen)}
    return list(by_id.values())


def _hold(group: list[Host], members: list[HostDecision], unseen: list[Host]) -> list[HostDecision]:
    running = [member for member in members if _is_running(member)]
    obstacles = _left_to_their_tools([*(member.host for member in running), *unseen]) | _with_managed_nodes(running)
    running = [_leave_to_tool(member, obstacles) for member in running]
    # A host on trial is never stopped, so it holds back all but others on trial.
    on_trial = [member for member in running if member.policy.is_on_trial]
    slowest = min(running, key=lambda member: member.readiness, default=None)
    newest = max(group, key=lambda host: host.booted)

    held = []
    for member in running:
        if member.readiness is Readiness.NOT_DUE or member.verdict is Verdict.REPORT_ONLY:
            held.append(member)
        elif on_trial and not member.policy.is_on_trial:
            held.append(_wait(member, on_trial[0].host, on_trial[0].policy.why_dry_run, cancel=True))
        elif slowest and slowest.readiness is Readiness.NOT_DUE:
            held.append(_wait(member, slowest.host, slowest.verdict, cancel=True))
        else:
            held.append(_wait_for_others(member, slowest, unseen, needed=member.readiness))
    stopped = [member for member in members if member.host.power is Power.STOPPED]
    return [
        *_report_if_stuck(running, _in_step(held)),
        *(_hold_termination(member, newest, slowest, unseen) for member in stopped),
    ]


def _is_up(host: Host) -> bool:
    return host.power in (Power.RUNNING, Power.PENDING)


def _is_running(member: HostDecision) -> bool:
    just_stopped = member.state.stop and member.host.power is Power.RUNNING  # EC2 is slow to show it
    return _is_up(member.host) and not just_stopped


def _left_to_their_tools(nodes: list[Host]) -> dict[Cluster, str]:
    """Gives the obstacle of each cluster with several running nodes, unless all of those carry a job tag."""
    sizes = Counter(cluster for host in nodes for cluster in clusters_of(host.tags))
    without_job = (host for host in nodes if not job_of(host.tags))
    return {
        cluster: (
            f"it is one of several nodes of the {cluster.tool} cluster {cluster.name}, and the others may be working. "
            f"If all of them have GPUs, opt them all in with the same {JOB} tag to have them stopped together"
        )
        for host in without_job
        for cluster in clusters_of(host.tags)
        if sizes[cluster] > 1
    }


def _with_managed_nodes(running: list[HostDecision]) -> dict[Cluster, str]:
    """We never stop a managed node, and without its head nothing would scale it down."""
    return {
        cluster: (
            f"{member.host.id} of its {cluster.tool} cluster {cluster.name} is never stopped, "
            "and would run on without it"
        )
        for member in running
        if (member.observation.manager if member.policy.role else manager_of(member.host))
        for cluster in clusters_of(member.host.tags)
    }


def _leave_to_tool(member: HostDecision, obstacles: dict[Cluster, str]) -> HostDecision:
    cluster = next((cluster for cluster in clusters_of(member.host.tags) if cluster in obstacles), None)
    if not cluster or member.obstacle or not member.policy.role:
        return member
    obstacle = f"{obstacles[cluster]}. To shut the cluster down once it is done: {cluster.command}"
    if member.readiness is Readiness.NOT_DUE:
        return replace(member, obstacle=obstacle, deadline=None)
    return member.report_only(obstacle)


def _wait_for_others(
    member: HostDecision, slowest: HostDecision | None, unseen: list[Host], needed: Readiness
) -> HostDecision:
    """Its action goes ahead only if every other running host was checked and has come that far."""
    if member.action is Action.KEEP:
        return member
    if unseen:
        return _wait(member, unseen[0], "it could not be checked")
    if slowest and slowest.readiness < needed:
        return _wait(member, slowest.host, slowest.verdict)
    return member


def _wait(member: HostDecision, other: Host, why: str, *, cancel: bool = False) -> HostDecision:
    reason = f"{member.reason} It waits for {other.id}, which works together with it ({why})."
    return (member.cancel_warning(reason) if cancel else member).keep(Verdict.WAITING_FOR_JOB, reason)


def _in_step(members: list[HostDecision]) -> list[HostDecision]:
    """If each warning expired before its peer's wait was over, they would take turns for ever. So all start again."""
    new_deadlines = [member.deadline for member in members if member.action is Action.WARN and member.deadline]
    if not new_deadlines:
        return members
    needed_until = max(*new_deadlines, members[0].now + LONGEST_SWEEP_GAP)
    warnings = (member.state.warned for member in members)
    if all(warned.deadline + WARNING_LIFE >= needed_until for warned in warnings if warned):
        return members
    return [_start_again(member) for member in members]


def _start_again(member: HostDecision) -> HostDecision:
    if member.action is not Action.WARN and not member.state.warned:
        return member
    reason = f"{member.reason} The hosts of its job get a new warning together at the next sweep."
    return member.keep_unwarned(Verdict.WAITING_FOR_JOB, reason)


def _report_if_stuck(running: list[HostDecision], held: list[HostDecision]) -> list[HostDecision]:
    """One finding for the whole group, once all that holds it up is something that time will not change."""
    blockers = [member for member in running if _is_never_due(member)]
    others = [member for member in held if not _is_never_due(member)]
    waiting = [member for member in others if member.verdict is Verdict.WAITING_FOR_JOB]
    if not (blockers and waiting) or any(member.readiness is Readiness.NOT_DUE for member in others):
        return held
    blocker = blockers[0]
    why = blocker.policy.why_dry_run if blocker.policy.is_on_trial else blocker.verdict
    names = some_of([member.host.id for member in waiting], most=MOST_NAMED)
    reason = f"It is idle, but is not stopped while {blocker.host.id} runs in the same job ({why}): {names}."
    fix = f"Correct that, stop it yourself, or remove its {JOB} tag."
    advice = f"`gpu-warden explain {blocker.host.id}` says why. {fix}"
    reporter = waiting[0].with_finding("job", "waits for another host of its job", reason, advice)
    reporter = reporter.costing("job", hourly=sum(member.resource.hourly or 0 for member in waiting))
    return [reporter if member is waiting[0] else member for member in held]


def _is_never_due(member: HostDecision) -> bool:
    is_unchecked = member.verdict is Verdict.BLOCKED and member.readiness is Readiness.STALLED
    return member.verdict in _NEVER_DUE or member.policy.is_on_trial or is_unchecked


def _hold_termination(
    member: HostDecision, newest: Host, slowest: HostDecision | None, unseen: list[Host]
) -> HostDecision:
    retirement = member.state.retirement
    if not retirement:
        return member
    if newest.booted > retirement.since:
        return stays_stopped(member.cancel_termination(f"{newest.id}, which works together with it, was started."))
    return _wait_for_others(member, slowest, unseen, needed=Readiness.WAIT_OVER)
