"""Reading the daily bills from Cost Explorer."""

from dataclasses import replace

from gpu_warden.aws.clients import Clients
from gpu_warden.aws.commitments import daily_use
from gpu_warden.aws.costs import CostExplorer
from gpu_warden.core.money.commitments import Bill, Bills
from gpu_warden.core.units import DAY
from gpu_warden.engine.run import now

DAYS_READ = 45  # a month, and the days in which its invoice becomes final


def fetch_bills(clients: Clients, account_id: str) -> Bills:
    """Yesterday is left out, because AWS has only a part of it so far. So is any day that it says nothing of."""
    end = now().date() - DAY
    start = end - DAYS_READ * DAY
    usage = CostExplorer(clients, account_id).daily_usage(start, end)
    bills = {day: Bill(usage=billed) for day, billed in usage.items()}
    for use in daily_use(clients, start, end):
        bill = bills.get(use.day, Bill())
        bills[use.day] = replace(bill, committed=bill.committed + use.committed, unused=bill.unused + use.unused)
    return Bills(bills)
