"""GPU pods on EKS, as Container Insights shows them. They are only ever reported."""

from dataclasses import dataclass

from gpu_warden.core.decision import Decision
from gpu_warden.core.money.arithmetic import times
from gpu_warden.core.observation import Observation
from gpu_warden.core.resource import Resource
from gpu_warden.core.stopping.idleness import Unknown
from gpu_warden.core.units import HOUR, dollars, format_duration, plural
from gpu_warden.core.verdict import Verdict

PODS = "pods/"
IDLE_AFTER = 2 * HOUR


@dataclass(frozen=True)
class NoState:
    """Only a workload's open finding is remembered."""


@dataclass(frozen=True)
class Workload:
    cluster: str
    namespace: str
    name: str
    gpu_hours: float
    percent: float
    idle_gpus: int  # held, but unused for the last two hours
    idle_pods: tuple[str, ...]
    gpu_hourly: float | None  # the mean over the cluster's GPU nodes
    account: str = ""  # these two only in reports
    region: str = ""

    @property
    def dollars(self) -> float | None:
        return times(self.gpu_hourly, self.gpu_hours)

    def resource(self) -> Resource:
        return pods_resource(self.cluster, self.namespace, self.name)


def pods_resource(cluster: str, namespace: str, name: str) -> Resource:
    return Resource(id=f"{PODS}{cluster}/{namespace}/{name}", name=f"{namespace}/{name}")


@dataclass(frozen=True, kw_only=True)
class PodsObservation(Observation[NoState]):
    workload: Workload | Unknown | None  # None: it has no readings any more


def decide(observation: PodsObservation) -> Decision[NoState]:
    decision = Decision.about(observation)
    workload = observation.workload
    if isinstance(workload, Unknown):
        return decision.keep_all_findings_open().keep(Verdict.UNKNOWN, f"Its activity is unknown: {workload.cause}.")
    if not workload or not workload.idle_gpus:
        return decision.keep(Verdict.REPORT_ONLY, "It holds no idle GPU.")
    pods = ", ".join(workload.idle_pods[:5])
    cost = times(workload.gpu_hourly, workload.idle_gpus * 24)
    reason = (
        f"{pods} in {workload.cluster} left {plural(workload.idle_gpus, 'GPU')} unused for "
        f"{format_duration(IDLE_AFTER)} or more: {dollars(cost, ' a day')}."
    )
    advice = "Scale the workload down, or remove its GPU request."
    decision = decision.keep(Verdict.REPORT_ONLY, reason).with_finding("idle", "holds idle GPUs", reason, advice)
    return decision.costing("idle", times(workload.gpu_hourly, workload.idle_gpus))
