"""Hosts that work together stop together."""

from collections import defaultdict
from collections.abc import Iterable

from gpu_warden.core.ec2 import Power
from gpu_warden.core.tags import job_of
from gpu_warden.core.verdict import Verdict

from .decision import HostDecision, Readiness


def hold_for_group(decisions: Iterable[HostDecision], unseen_jobs: Iterable[str] = ()) -> list[HostDecision]:
    """Hold each job's hosts back to its least ripe running member. `unseen_jobs` have a member nobody could judge."""
    decisions, members = list(decisions), defaultdict(list)
    for decision in decisions:
        if decision.observation.host.power in (Power.RUNNING, Power.PENDING) and not decision.state.stop:
            members[job_of(decision.observation.host.tags)].append(decision)
    slowest = {job: min(group, key=lambda member: member.readiness) for job, group in members.items() if job}
    unseen = set(unseen_jobs)

    def paced(decision: HostDecision) -> HostDecision:
        job = job_of(decision.observation.host.tags)
        if not job or decision.readiness is Readiness.NOT_DUE or decision.verdict is Verdict.REPORT_ONLY:
            return decision
        if job in unseen:
            return decision.keep(
                Verdict.WAITING_FOR_JOB, f"{decision.reason} Another host of its job could not be judged."
            )
        return _paced(decision, slowest[job])

    return [paced(decision) for decision in decisions]


def _paced(decision: HostDecision, slowest: HostDecision) -> HostDecision:
    reason = f"{decision.reason} It waits for {slowest.resource.id}, which shares its job ({slowest.verdict})."
    if slowest.readiness is Readiness.NOT_DUE:
        decision = decision.cancel_warning(reason).keep(Verdict.WAITING_FOR_JOB, reason)
        if slowest.verdict in (Verdict.NOT_OPTED_IN, Verdict.NO_GPU, Verdict.EXEMPT):  # these never become due
            advice = "Opt that host in, or take its gpu-warden:job tag off."
            return decision.with_finding("job", "is held up by its job", reason, advice)
        return decision
    if slowest.readiness is Readiness.DUE and decision.readiness is Readiness.WAIT_OVER:
        return decision.keep(Verdict.WAITING_FOR_JOB, reason)
    return decision
