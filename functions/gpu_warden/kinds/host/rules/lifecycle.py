"""The decision for one host, and the two things that can overrule it: its job's other hosts, and a dry run."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from gpu_warden.core.ec2 import Power
from gpu_warden.core.history import Event
from gpu_warden.core.idleness import Unknown
from gpu_warden.core.tags import Marker, Role, job_of
from gpu_warden.core.units import DAY
from gpu_warden.core.verdict import Verdict

from .decision import Action, HostDecision, Readiness
from .idleness import BLIND, blind, judge_idleness
from .marker import judge_marker, live_marker
from .observation import HostObservation, Need, require
from .retirement import check_retirement, confirm_termination, retire
from .scheduled_start import judge_morning, note_use
from .state import HostState
from .stops import settle_stop

OTHER_SCHEDULERS = {"Schedule": "Instance Scheduler", "maid_offhours": "Cloud Custodian"}


def decide(observation: HostObservation) -> HostDecision:
    """Raises `Missing` if it needs a reading that the sight lacks."""
    decision = HostDecision(
        observation=observation,
        resource=observation.host.resource(observation.hourly),
        state=observation.state,
        now=observation.now,
    )
    if observation.host.power is Power.GONE:
        return _gone(decision)
    decision = check_retirement(_check_warning(settle_stop(decision.with_state(termination=None))))
    if not observation.policy.role:
        return _hands_off(decision)
    decision = _other_schedulers(decision)
    if observation.host.power is Power.STOPPED:
        decision = _stopped(decision)
    elif observation.host.power is Power.RUNNING and not decision.state.stop:
        decision = note_use(_running(decision))
    else:
        return decision.keep_all_findings_open().keep(Verdict.CHANGING, "It is starting or stopping.")
    return _with_refusal(decision)


def _gone(decision: HostDecision) -> HostDecision:
    state, reason = decision.state, "It was terminated."
    if termination := state.termination:
        expired = decision.now > termination.at + decision.observation.settings.training.keep_snapshots + DAY
        decision = decision.keep(Verdict.TERMINATED, termination.reason)
        if not termination.confirmed:
            return confirm_termination(decision)
        return replace(decision, state=HostState()) if expired else decision
    if state.stop and state.stop.confirmed:
        decision = decision.with_history(Event.GONE, reason)
    return replace(decision.cancel_warning(reason), state=HostState()).keep(Verdict.TERMINATED, reason)


def _check_warning(decision: HostDecision) -> HostDecision:
    observation, warned = decision.observation, decision.state.warned
    if not warned:
        return decision
    if observation.host.power is not Power.RUNNING:
        return decision.cancel_warning("Someone else stopped it.")
    if observation.host.booted != warned.boot:
        return decision.cancel_warning("It was restarted.")
    if observation.policy.role is not warned.role:
        return decision.cancel_warning("Its tags changed.")
    if observation.snooze_until and observation.snoozed_after(warned.at):
        return decision.cancel_warning(f"It was snoozed until {decision.when(observation.snooze_until)}.")
    return decision


def _hands_off(decision: HostDecision) -> HostDecision:
    problem, state = decision.observation.policy.problem, decision.state
    if problem:
        return decision.hands_off(problem)
    # Our stop is followed a little longer, so that a restart still ends its savings.
    stop = state.stop if state.stop and decision.now < state.stop.at + 4 * DAY else None
    return replace(decision, state=HostState(gpu_seen=state.gpu_seen, stop=stop)).keep(
        Verdict.NOT_OPTED_IN, "It has not opted in."
    )


def _other_schedulers(decision: HostDecision) -> HostDecision:
    for key, tool in OTHER_SCHEDULERS.items():
        if key in decision.observation.host.tags:
            reason = f"It also carries the {key} tag of {tool}, which stops it by the clock even while it works."
            decision = decision.with_finding(
                f"scheduler: {key}", "has two controllers", reason, "Remove one of the two tags."
            )
    return decision


def _running(decision: HostDecision) -> HostDecision:
    observation = decision.observation
    if observation.hardware and not observation.hardware.gpus and not observation.policy.marker:
        reason = f"{observation.host.type} has no GPU, so it is never stopped."
        return decision.keep(Verdict.NO_GPU, reason).with_finding(
            "no-gpu", "has no GPU", reason, "Remove its gpu-warden tag."
        )
    if require(observation.recent_gpu, Need.RECENT_GPU).points or observation.any_gpu_series:
        decision = decision.with_state(gpu_seen=True)
    if observation.snooze_until and observation.snoozed_after(decision.now):
        reason = f"It is snoozed until {decision.when(observation.snooze_until)}."
        return replace(
            decision.keep_all_findings_open().keep(Verdict.SNOOZED, reason), settled_until=observation.snooze_until
        )
    marker = live_marker(observation)
    if isinstance(marker, Unknown):
        return blind(decision, marker)
    if isinstance(marker, Marker):
        return judge_marker(decision, marker)
    return judge_idleness(decision.called_off("GPU work followed its finished tag."))


def _stopped(decision: HostDecision) -> HostDecision:
    stop, retirement = decision.state.stop, decision.state.retirement
    if not stop:
        return decision.called_off("Someone else stopped it.").keep(Verdict.STOPPED, "Someone else stopped it.")
    decision = decision.keep_finding_open(BLIND)
    if retirement:
        decision = retire(decision, retirement)
    if decision.state.called_off:
        reason = f"Its termination was called off. {decision.state.called_off}"
        advice = "It stays stopped, and its disks are still billed. Terminate it yourself when you are done with it."
        return decision.keep(Verdict.STOPPED, reason).with_finding("called-off", "stays stopped", reason, advice)
    return decision if retirement else judge_morning(decision, stop)


def _with_refusal(decision: HostDecision) -> HostDecision:
    """A refusal stays a finding for as long as the same thing is still to be done."""
    stalled = decision.readiness > Readiness.NOT_DUE or decision.verdict in (
        Verdict.UNKNOWN,
        Verdict.BLOCKED,
        Verdict.STARTING,
    )
    if decision.action is Action.KEEP and not stalled:
        return decision.with_state(refusal=None)
    return decision.reporting_refusal()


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
        decision = decision.cancel_warning(reason).called_off(reason).keep(Verdict.WAITING_FOR_JOB, reason)
        if slowest.verdict in (Verdict.NOT_OPTED_IN, Verdict.NO_GPU, Verdict.EXEMPT):  # these never become due
            advice = "Opt that host in, or take its gpu-warden:job tag off."
            return decision.with_finding("job", "is held up by its job", reason, advice)
        return decision
    if slowest.readiness is Readiness.DUE and decision.readiness is Readiness.WAIT_OVER:
        return decision.keep(Verdict.WAITING_FOR_JOB, reason)
    return decision


def apply_dry_run(decision: HostDecision) -> HostDecision:
    """The one place where `watch`, `dry_run` and a pause turn an action into words."""
    observation, retirement = decision.observation, decision.state.retirement
    watching = observation.policy.role is Role.WATCH
    if not (watching or observation.settings.dry_run or observation.paused):
        return decision
    why = "gpu-warden is paused" if observation.paused else "it is only watched" if watching else "this is a dry run"
    decision = decision.cancel_warning(f"Nothing is done, because {why}.")
    if retirement and retirement.noticed_at:  # the notice may be long forgotten when acting resumes
        decision = decision.with_state(retirement=replace(retirement, noticed_at=None))
    if decision.action is Action.KEEP:
        return decision
    fate = {Action.WARN: "stopped", Action.STOP: "stopped", Action.START: "started"}.get(decision.action, "terminated")
    reason = f"{decision.reason} It would be {fate}, but {why}."
    decision = decision.keep(Verdict(f"would be {fate}"), reason)
    return (
        decision.keep_all_findings_open()
        if observation.paused
        else decision.with_finding(f"would: {fate}", f"would be {fate}", reason)
    )
