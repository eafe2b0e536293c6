"""Cards that are split with MIG report no utilisation. Such a host is idle if nothing holds them."""

from dataclasses import replace

from gpu_warden.core.facts.signals import Signal, gpu_signal
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.idleness import Quiet, Unknown, idle_since
from gpu_warden.core.verdict import Verdict

from ...model.decision import HostDecision
from ...model.observation import EMPTY_BELOW_MB, HostObservation, Need

MIG = "mig"
MEMORY = "GPU memory"
_ONLY_WHEN_FREE = "It is stopped, after a warning, only when no process holds a GPU."


def quiet_by_memory(observation: HostObservation) -> Quiet | None:
    """For a host that lacks the utilisation of some card. Returns None if its memory is not known either."""
    if not (observation.hardware and observation.hardware.has_mig):
        return None
    if not require(observation.mig_memory, Need.MIG_MEMORY).points:
        return None
    whole_cards = replace(gpu_signal(require(observation.gpu, Need.GPU), observation.policy.thresholds), required=False)
    quiet = idle_since([memory_signal(observation), whole_cards], observation.host.booted, observation.now)
    return None if isinstance(quiet, Unknown) else quiet


def memory_signal(observation: HostObservation) -> Signal:
    signal = gpu_signal(require(observation.mig_memory, Need.MIG_MEMORY), observation.policy.thresholds)
    return replace(signal, name=MEMORY, unit=" MB", threshold=EMPTY_BELOW_MB)


def is_judged_by_memory(observation: HostObservation) -> bool:
    return bool(observation.mig_memory and observation.mig_memory.points)


def may_have_held_memory(observation: HostObservation) -> bool:
    """Whether it may have done so in this boot."""
    if not is_judged_by_memory(observation):
        return False
    signal = memory_signal(observation)
    return signal.series.since > observation.host.booted or bool(signal.work())


def held_by_a_process(decision: HostDecision, quiet: Quiet) -> HostDecision:
    """The process may work or be forgotten. Either ends a warning."""
    reason = f"Its activity is unknown: its GPUs report no utilisation, as under MIG, and have {quiet.work}."
    return replace(decision, remedy=_ONLY_WHEN_FREE).keep_unwarned(Verdict.UNKNOWN, reason).keep_all_findings_open()


def report_held(decision: HostDecision) -> HostDecision:
    """For a host on which nothing else has shown work for its whole window."""
    advice = f"{_ONLY_WHEN_FREE} End those that you no longer need."
    return decision.with_finding(MIG, "cannot be judged while its GPUs are held", decision.reason, advice).costing(MIG)


def held_until_asked(decision: HostDecision) -> HostDecision | None:
    """Memory is read once a minute, so the host itself must say that no process holds a GPU."""
    presence = decision.state.presence
    has_said_so = not presence or (presence.has_answered and not presence.silence)  # a dry run asks nobody
    if not is_judged_by_memory(decision.observation) or (decision.policy.host_check and has_said_so):
        return None
    obstacle = "under MIG only the host check can tell that no process holds a GPU, and it gave no full answer"
    return decision.report_only(obstacle, "mig-unasked", "`gpu-warden doctor` shows what the check needs.")
