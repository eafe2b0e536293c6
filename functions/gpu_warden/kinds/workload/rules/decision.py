"""What is remembered and said about a workload."""

from dataclasses import dataclass, replace

from gpu_warden.core.decision import Decision
from gpu_warden.core.formatting import plural
from gpu_warden.core.notice import Notice
from gpu_warden.core.observation import Observation
from gpu_warden.core.tags import is_silenced
from gpu_warden.core.verdict import Verdict

from .cluster import ClusterState
from .workloads import SUPERSEDED, Workload, with_findings


@dataclass(frozen=True)
class WorkloadState:
    """The last look's result, for commands, which may have no way into the cluster."""

    verdict: str = ""
    reason: str = ""
    gpus: int = 0


@dataclass(frozen=True, kw_only=True)
class LastLook:
    """What is stored, besides the workload's state."""

    findings: tuple[Notice, ...]
    cluster: ClusterState


@dataclass(frozen=True, kw_only=True)
class WorkloadDecision(Decision[WorkloadState]):
    def next_steps(self) -> str:
        silence = "silences its findings" if is_silenced(self.resource.tags) else "would silence its findings"
        return f"New readings, which `gpu-warden workloads` shows. It is only reported; gpu-warden=off {silence}."


@dataclass(frozen=True, kw_only=True)
class WorkloadObservation(Observation[WorkloadState]):
    workload: Workload | LastLook | None  # None: it has gone


def decide_workload(observation: WorkloadObservation) -> WorkloadDecision:
    decision = WorkloadDecision.about(observation)
    workload = observation.workload
    if not workload:
        return replace(decision, state=WorkloadState()).keep(Verdict.REPORT_ONLY, "It holds no GPU any more.")
    if isinstance(workload, LastLook):
        return _as_last_seen(decision, workload)
    activity = workload.activity
    decision = decision.keep(activity.verdict, activity.reason)
    decision = decision.with_state(verdict=activity.verdict, reason=activity.reason, gpus=workload.gpus)
    if is_silenced(workload.resource.tags):
        return decision
    if decision.policy.snoozed_after(decision.now):
        return decision.keep_all_findings_open()
    decision = decision.keep_finding_open(SUPERSEDED)  # the later try may have ended and gone
    if activity.verdict is Verdict.UNKNOWN:
        decision = decision.keep_finding_open("idle")
    return with_findings(decision, workload.findings)


def _as_last_seen(decision: WorkloadDecision, last: LastLook) -> WorkloadDecision:
    decision = replace(decision, findings=last.findings)
    state = decision.state
    if last.cluster.read_at and last.cluster.is_current(decision.now):
        reason = f"{state.reason} It held {plural(state.gpus, 'GPU')} at {decision.when(last.cluster.read_at)}."
        if until := decision.policy.snoozed_after(decision.now):
            reason += f" Its findings are snoozed until {decision.when(until)}."
        return decision.keep(Verdict(state.verdict), reason)
    since = f" since {decision.when(last.cluster.read_at)}" if last.cluster.read_at else ""
    return decision.keep(Verdict.UNKNOWN, f"Its cluster has not been read{since}. `gpu-warden doctor` shows why.")
