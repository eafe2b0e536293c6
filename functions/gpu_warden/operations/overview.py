"""What `status` and `explain` show: the same decisions as a run would make now, with nothing done about them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from gpu_warden.core.decision import Outcome
from gpu_warden.core.history import Entry
from gpu_warden.core.idleness import Point
from gpu_warden.core.resource import Subject
from gpu_warden.core.units import DAY
from gpu_warden.engine.run import Run, now
from gpu_warden.kinds.endpoint.kind import survey_endpoints
from gpu_warden.kinds.endpoint.rules.facts import PREFIX as ENDPOINT
from gpu_warden.kinds.host.kind import survey
from gpu_warden.kinds.host.metrics import Gpus, rollup
from gpu_warden.kinds.host.rules.decision import Decision
from gpu_warden.kinds.job.kind import survey_overruns
from gpu_warden.kinds.job.rules.facts import JOB
from gpu_warden.kinds.notebook.kind import survey_notebooks

from .next_steps import prospect
from .requests import Refused


class Signal(NamedTuple):
    name: str
    unit: str
    threshold: float
    since: datetime
    points: list[Point]


@dataclass(frozen=True)
class Explanation:
    outcome: Outcome[Any]
    prospect: str
    signals: list[Signal]
    history: list[Entry]


def status(run: Run) -> list[Outcome[Any]]:
    """Dearest first."""
    outcomes: list[Outcome[Any]] = list(survey(run, acting=False).decisions)
    for kind in (ENDPOINT, "notebook/", JOB):
        with run.isolated(kind):
            outcomes += _others(run, kind)
    shown = [one for one in outcomes if one.verdict != "not opted in" or one.findings]
    return sorted(shown, key=lambda one: (-(one.subject.hourly or 0), one.subject.id))


def explain(run: Run, subject: Subject) -> Explanation:
    outcomes = (
        survey(run, [subject.id], acting=False).decisions if subject.id.startswith("i-") else _others(run, subject.id)
    )
    outcome = next((one for one in outcomes if one.subject.id == subject.id), None)
    if outcome is None:
        raise Refused(
            f"{subject.label} could not be judged: {run.problems[-1]}"
            if run.problems
            else f"{subject.label} has not opted in."
        )
    history = run.warden.history.between(now() - 14 * DAY, now(), subject.id)[-10:]
    return Explanation(
        outcome, prospect(outcome), _signals(run, outcome) if isinstance(outcome, Decision) else [], history
    )


def _others(run: Run, resource: str) -> list[Any]:
    if resource.startswith(ENDPOINT):
        name = resource.removeprefix(ENDPOINT)
        return [case.outcome for case in survey_endpoints(run, [name] if name else None, acting=False)]
    if resource.startswith(JOB):
        return [case.outcome for case in survey_overruns(run, run.warden.training.running(now()), acting=False)]
    return [case.outcome for case in survey_notebooks(run, acting=False)]


def _signals(run: Run, decision: Decision) -> list[Signal]:
    sight, metrics, limits = decision.sight, run.warden.host_metrics, run.warden.settings.idle
    if not sight.hardware:
        return []
    host, since = sight.host, sight.now - sight.lookback
    sources = sight.recent_gpu.sources if sight.recent_gpu else metrics.listed([host.id])[host.id]
    gpu = metrics.gpu({host.id: Gpus(max(1, sight.hardware.gpus), sources or (rollup(host.id),))}, since, sight.now)[
        host.id
    ]
    other = metrics.activity({host.id: host.vcpus or sight.hardware.vcpus}, since, sight.now)[host.id]
    return [
        Signal("GPU", "%", limits.gpu_percent, other.since, [Point(minute.at, minute.peak) for minute in gpu.minutes]),
        Signal("CPU", " cores", limits.cpu_cores, other.since, list(other.cpu)),
        Signal("network", " MB/s", limits.network_mb_per_s, other.since, list(other.network)),
        Signal("disk", " MB/s", limits.disk_mb_per_s, other.since, list(other.disk)),
    ]
