"""The daily bills, and how much of Savings Plans and Reserved Instances was used, from Cost Explorer."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

from gpu_warden.aws.clients import FAILURES, Clients, Json, code_of, paged_items
from gpu_warden.aws.costs import CostExplorer
from gpu_warden.clock import now
from gpu_warden.core.money.commitments import Bill, Bills
from gpu_warden.core.units import DAY, dollars

DAYS_READ = 45  # a month, and the days in which its invoice becomes final
_FOR_COMPUTE = ["Compute", "EC2Instance", "SageMaker"]


class Commitment(NamedTuple):
    name: str
    ends: datetime


def fetch_bills(clients: Clients, account_id: str) -> Bills:
    """Yesterday is left out, because AWS has only a part of it so far. So is any day that it says nothing of."""
    end = now().date() - DAY
    start = end - DAYS_READ * DAY
    usage = CostExplorer(clients, account_id).daily_usage(start, end)
    bills = {day: Bill(usage=billed) for day, billed in usage.items()}
    for result, committed, unused in _commitments_by_day(clients, start, end):
        day = date.fromisoformat(result["TimePeriod"]["Start"])
        bill = bills.get(day, Bill())
        bills[day] = replace(bill, committed=bill.committed + committed, unused=bill.unused + unused)
    return Bills(bills)


def _commitments_by_day(clients: Clients, start: date, end: date) -> Iterator[tuple[Json, float, float]]:
    """Yields each day's result with its committed and unused dollars: of plans, then of this region's reservations."""
    request: Json = {"TimePeriod": {"Start": str(start), "End": str(end)}, "Granularity": "DAILY"}
    for result in _if_any(clients.costs.get_savings_plans_utilization, "SavingsPlansUtilizationsByTime", request):
        use = result["Utilization"]
        yield result, float(use["TotalCommitment"]), float(use["UnusedCommitment"])
    request["Filter"] = {"Dimensions": {"Key": "REGION", "Values": [clients.region]}}
    for result in _if_any(clients.costs.get_reservation_utilization, "UtilizationsByTime", request):
        use = result.get("Total", {})
        yield result, float(use.get("TotalAmortizedFee", 0)), float(use.get("RICostForUnusedHours", 0))


def active_commitments(clients: Clients) -> Iterator[Commitment]:
    """Yields the Savings Plans and Reserved Instances that this account itself has bought."""
    for plan in paged_items(clients.savings_plans.describe_savings_plans, "savingsPlans", {"states": ["active"]}):
        if plan["savingsPlanType"] in _FOR_COMPUTE:
            hourly = dollars(float(plan["commitment"]), " an hour")
            name = f"The {plan['savingsPlanType']} Savings Plan of {hourly} ({plan['savingsPlanId']})"
            yield Commitment(name=name, ends=datetime.fromisoformat(plan["end"]).astimezone(UTC))
    active = clients.ec2.describe_reserved_instances(Filters=[{"Name": "state", "Values": ["active"]}])
    for reserved in active["ReservedInstances"]:
        instances = f"{reserved['InstanceCount']} {reserved['InstanceType']}"
        name = f"The reservation of {instances} ({reserved['ReservedInstancesId']})"
        yield Commitment(name=name, ends=reserved["End"].astimezone(UTC))


def _if_any(call: Callable[..., Any], key: str, request: Json) -> Iterator[Json]:
    try:
        yield from paged_items(call, key, request)
    except FAILURES as error:
        if code_of(error) != "DataUnavailableException":  # the answer to an account that has none
            raise
