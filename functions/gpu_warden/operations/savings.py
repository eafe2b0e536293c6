"""What was saved in a period, net of our own cost."""

from dataclasses import replace
from datetime import datetime

from gpu_warden.core.money.arithmetic import MONTH_HOURS
from gpu_warden.core.money.ledger import LOOK_BACK, Savings, credits_between, would_be_between
from gpu_warden.core.money.own_cost import monthly_cost
from gpu_warden.core.units import HOUR
from gpu_warden.engine.deployment import Deployment
from gpu_warden.kinds import kind_named
from gpu_warden.kinds.host.kind import HostKind
from gpu_warden.store.checkpoints import INSTALLED, read_checkpoint


def savings_between(deployment: Deployment, start: datetime, end: datetime) -> Savings:
    hosts = sum(record.state.gpu_seen for record in deployment.service(HostKind).records.load().records.values())
    endpoints = sum(
        bool(record.state.units) for record in kind_named(deployment, "endpoint").records.load().records.values()
    )
    hours = max(0, (end - max(start, read_checkpoint(deployment.table, INSTALLED) or start)) / HOUR)
    own_cost = sum(monthly_cost(hosts, endpoints).values()) * hours / MONTH_HOURS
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
        own_cost=own_cost,
        would_be=would_be_between(entries, start, end),
    )
