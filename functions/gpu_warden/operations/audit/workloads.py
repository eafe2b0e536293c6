"""Kubernetes workloads in the audit. They come from the stack's table, since only its function reads the clusters."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from gpu_warden.core.money.arithmetic import total
from gpu_warden.core.money.audit import Held
from gpu_warden.core.money.daily import days_between
from gpu_warden.core.money.usage import WEEK
from gpu_warden.core.units import DAY
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.evaluate import evaluate
from gpu_warden.engine.run import Run, now
from gpu_warden.kinds.workload.holdings import read_holdings
from gpu_warden.kinds.workload.kind import WorkloadKind
from gpu_warden.kinds.workload.rules.holdings import holder_of


def read_workloads(stack: Deployment, gaps: list[str]) -> Iterator[Held]:
    """Holdings are kept by the day, so their week is today and the six days before it."""
    week = defaultdict(list)
    for day in days_between(now() - WEEK + DAY, now()):
        for holding in read_holdings(stack.table, day, gaps):
            week[holding.usage.resource.id].append(holding.usage)
    decisions = evaluate(Run.for_command(stack), stack.service(WorkloadKind)).decisions
    present = defaultdict(list)
    for decision in decisions:
        present[holder_of(decision.resource)].append(decision)
    for key in sorted({*week, *present}):
        living = present[key]
        resource = week[key][-1].resource if week[key] else living[0].resource
        yield Held(
            resource=replace(resource, hourly=total(one.resource.hourly for one in living)),
            verdict=living[0].verdict if living else "",
            findings=sorted({finding.headline for one in living for finding in one.findings}),
            gpu_hours=sum(one.gpu_hours for one in week[key]),
            idle_gpu_hours=sum(one.idle_gpu_hours for one in week[key]),
            cost=total(one.list_cost for one in week[key]),
        )
