"""Kubernetes workloads in the audit. They come from the stack's table, since only its function reads the clusters."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from gpu_warden.clock import now
from gpu_warden.core.money.arithmetic import total
from gpu_warden.core.money.audit import Audit, Held
from gpu_warden.core.money.daily import days_between
from gpu_warden.core.money.usage import WEEK
from gpu_warden.core.units import DAY
from gpu_warden.engine.capabilities.survey import AuditPart, Survey
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.evaluate import evaluate
from gpu_warden.engine.run import Run

from .costs.holdings import read_holdings
from .costs.rules.holdings import holder_of
from .kind import WorkloadKind


class WorkloadAudit(AuditPart):
    what = "Kubernetes workloads"

    def amend(self, audit: Audit) -> Audit:
        stack = self.survey.stack
        if not (stack and stack.settings.cluster):
            return audit
        return replace(audit, workloads=self.survey.attempt(self.what, lambda: list(_held(self.survey, stack))) or [])


def _held(survey: Survey, stack: Deployment) -> Iterator[Held]:
    """Holdings are kept by the day, so their week is today and the six days before it."""
    week = defaultdict(list)
    for day in days_between(now() - WEEK + DAY, now()):
        for holding in read_holdings(stack.table, day, survey.gaps):
            week[holding.usage.resource.id].append(holding.usage)
    decisions = evaluate(Run.for_command(stack), stack.service(WorkloadKind)).decisions
    present = defaultdict(list)
    for decision in decisions:
        present[holder_of(decision.resource)].append(decision)
    for key in sorted({*week, *present}):
        living = present[key]
        resource = week[key][-1].resource if week[key] else living[0].resource
        yield Held(
            resource=replace(survey.located(resource), hourly=total(decision.resource.hourly for decision in living)),
            verdict=living[0].verdict if living else "",
            findings=sorted({finding.headline for decision in living for finding in decision.findings}),
            gpu_hours=sum(usage.gpu_hours for usage in week[key]),
            idle_gpu_hours=sum(usage.idle_gpu_hours for usage in week[key]),
            cost=total(usage.list_cost for usage in week[key]),
        )


AUDITS = (WorkloadAudit,)
