"""What `status` and `explain` show: the same decisions as a run would make now, with nothing done about them."""

from dataclasses import dataclass
from typing import Any

from gpu_warden.core.decision import Decision
from gpu_warden.core.history import Entry
from gpu_warden.core.resource import Resource
from gpu_warden.core.signals import Signal, activity_signals, gpu_signal
from gpu_warden.core.units import DAY
from gpu_warden.core.verdict import Verdict
from gpu_warden.engine.run import Run, now
from gpu_warden.kinds.endpoint.kind import survey_endpoints
from gpu_warden.kinds.endpoint.rules.facts import PREFIX as ENDPOINT
from gpu_warden.kinds.host.kind import survey
from gpu_warden.kinds.host.metrics import Gpus, rollup
from gpu_warden.kinds.host.rules.decision import HostDecision
from gpu_warden.kinds.job.kind import survey_overruns
from gpu_warden.kinds.job.rules.facts import JOB
from gpu_warden.kinds.notebook.kind import survey_notebooks

from .next_steps import next_steps
from .requests import Refused


@dataclass(frozen=True)
class Explanation:
    decision: Decision[Any]
    next_steps: str
    signals: list[Signal]
    history: list[Entry]


def status(run: Run) -> list[Decision[Any]]:
    """Dearest first."""
    decisions: list[Decision[Any]] = list(survey(run, acting=False).decisions)
    for kind in (ENDPOINT, "notebook/", JOB):
        with run.isolated(kind):
            decisions += _others(run, kind)
    shown = [one for one in decisions if one.verdict is not Verdict.NOT_OPTED_IN or one.findings]
    return sorted(shown, key=lambda one: (-(one.resource.hourly or 0), one.resource.id))


def explain(run: Run, resource: Resource) -> Explanation:
    decisions = (
        survey(run, [resource.id], acting=False).decisions
        if resource.id.startswith("i-")
        else _others(run, resource.id)
    )
    decision = next((one for one in decisions if one.resource.id == resource.id), None)
    if decision is None:
        raise Refused(
            f"{resource.label} could not be judged: {run.problems[-1]}"
            if run.problems
            else f"{resource.label} has not opted in."
        )
    history = run.deployment.history.between(now() - 14 * DAY, now(), resource.id)[-10:]
    return Explanation(
        decision, next_steps(decision), _signals(run, decision) if isinstance(decision, HostDecision) else [], history
    )


def _others(run: Run, resource_id: str) -> list[Any]:
    if resource_id.startswith(ENDPOINT):
        name = resource_id.removeprefix(ENDPOINT)
        return [case.decision for case in survey_endpoints(run, [name] if name else None, acting=False)]
    if resource_id.startswith(JOB):
        return [case.decision for case in survey_overruns(run, run.deployment.training.running(now()), acting=False)]
    return [case.decision for case in survey_notebooks(run, acting=False)]


def _signals(run: Run, decision: HostDecision) -> list[Signal]:
    observation, metrics, limits = decision.observation, run.deployment.host_metrics, run.deployment.settings.idle
    if not observation.hardware:
        return []
    host, since = observation.host, observation.now - observation.lookback
    sources = observation.recent_gpu.sources if observation.recent_gpu else metrics.listed([host.id])[host.id]
    gpu = metrics.gpu(
        {host.id: Gpus(max(1, observation.hardware.gpus), sources or (rollup(host.id),))}, since, observation.now
    )[host.id]
    other = metrics.activity({host.id: host.vcpus or observation.hardware.vcpus}, since, observation.now)[host.id]
    return [gpu_signal(gpu, limits), *activity_signals(other, limits)]
