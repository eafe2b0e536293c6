"""What was saved in a period, net of our own cost."""

from dataclasses import replace
from datetime import datetime

from gpu_warden.core.money.ledger import LOOK_BACK, Savings, credits_between, would_be_between
from gpu_warden.engine.deployment import Deployment

from .own_cost import own_cost_between


def savings_between(deployment: Deployment, start: datetime, end: datetime) -> Savings:
    entries = [
        replace(
            entry, resource=replace(entry.resource, account=deployment.account_id, region=deployment.clients.region)
        )
        for entry in deployment.history.between(start - LOOK_BACK, end)
    ]
    return Savings(
        start=start,
        end=end,
        credits=credits_between(entries, start, end),
        own_cost=own_cost_between(deployment, start, end),
        would_be=would_be_between(entries, start, end),
    )
