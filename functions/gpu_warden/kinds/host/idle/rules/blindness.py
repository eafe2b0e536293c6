"""A host whose use cannot be seen: what its owner is told, by the cause."""

from gpu_warden.core.finding import Finding
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.idleness import Unknown
from gpu_warden.core.tags import HOURS
from gpu_warden.core.units import MINUTE
from gpu_warden.core.verdict import Verdict

from ...model.decision import HostDecision
from ...model.observation import HostObservation, Need

BLIND = "blind"
UNREACHABLE = "unreachable"
_BY_HOURS = "hours"
BLIND_KEYS = (BLIND, f"{BLIND}: {_BY_HOURS}")  # two, so that an owner hears when "never stopped" no longer holds
BLIND_AFTER = 30 * MINUTE  # of uptime; an agent takes a while to start
BOOTS_WITHIN = 15 * MINUTE


def blind(decision: HostDecision, unknown: Unknown) -> HostDecision:
    """Unknown stops nothing. Nor does it clear a finding or cancel a warning: it is no evidence either way."""
    if is_unreachable(decision.observation):
        finding = unreachable(decision.observation)
        decision = decision.with_findings(finding).costing(UNREACHABLE)
        return decision.keep_all_findings_open().keep(Verdict.UNKNOWN, finding.reason)
    decision = report_blind(decision, unknown).keep_all_findings_open()
    return decision.keep(Verdict.UNKNOWN, f"Its activity is unknown: {unknown.cause}.")


def is_unreachable(observation: HostObservation) -> bool:
    has_had_time = observation.now - observation.host.booted >= BOOTS_WITHIN
    return has_had_time and require(observation.is_impaired, Need.IS_IMPAIRED)


def unreachable(observation: HostObservation) -> Finding:
    advice = (
        f"It is billed, and it is not stopped. To see why: aws ec2 get-console-output --latest --instance-id "
        f"{observation.host.id}\n"
        "If it has not booted since a stop, look for the erased local disk in its /etc/fstab, and add nofail there."
    )
    return Finding(UNREACHABLE, "is unreachable", "It fails EC2's status check, so its activity is unknown.", advice)


def report_blind(decision: HostDecision, unknown: Unknown) -> HostDecision:
    if decision.now - decision.host.booted < BLIND_AFTER:
        return decision.keep_finding_open(*BLIND_KEYS)
    is_by_hours = may_stop_without_gpu_metrics(decision)
    outlook = "It is never stopped while metrics are missing."
    if is_by_hours:
        outlook = "Outside its hours it may still be stopped, after a warning, if its CPU, network and disk are quiet."
    fix = why_unmeasurable(decision.observation) or "`gpu-warden doctor` shows how to fix its metrics."
    reason = f"Its activity is unknown: {unknown.cause}."
    finding = Finding(BLIND, "is missing metrics", reason, f"{outlook} {fix}", about=_BY_HOURS if is_by_hours else "")
    return decision.with_findings(finding).costing(finding.key)


def may_stop_without_gpu_metrics(decision: HostDecision) -> bool:
    policy = decision.policy
    return bool(policy.hours_without_gpu_metrics and policy.hours) and not decision.state.gpu_seen


def why_unmeasurable(observation: HostObservation) -> str:
    """Returns nothing if the CloudWatch agent could measure it."""
    hardware = observation.hardware
    policy = observation.policy
    if observation.host.is_windows:
        why = "The CloudWatch agent does not measure GPUs on Windows, and a stop would lose unsaved documents."
    elif hardware and hardware.maker not in ("", "NVIDIA"):
        why = f"The CloudWatch agent measures only NVIDIA's cards, and not its {hardware.model}."
    else:
        return ""
    if policy.hours and policy.hours_without_gpu_metrics:
        return why
    return f"{why} To go by its other use at night, give it {HOURS} and set dev.hours_without_gpu_metrics = true."
