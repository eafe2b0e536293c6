"""GPU spend from Cost Explorer, which bills a cent a page and has no notion of a GPU."""

import re
from collections import defaultdict
from datetime import date
from typing import Any

from gpu_warden.core.money.spend import Daily

from .clients import Clients

_SERVICES = ["Amazon Elastic Compute Cloud - Compute", "Amazon SageMaker"]
_ACCELERATED = re.compile(r"[:-](ml\.)?(p|g|gr|inf|trn|dl)\d[\w-]*\.\w+$")


def daily_gpu_spend(clients: Clients, account: str, start: date, end: date, tag: str) -> Daily:
    """In this account and region. The end is exclusive."""
    scope = {"SERVICE": _SERVICES, "REGION": [clients.region], "LINKED_ACCOUNT": [account]}
    request: dict[str, Any] = {
        "TimePeriod": {"Start": str(start), "End": str(end)},
        "Granularity": "DAILY",
        "Metrics": ["AmortizedCost"],
        "Filter": {"And": [{"Dimensions": {"Key": key, "Values": values}} for key, values in scope.items()]},
        "GroupBy": [{"Type": "DIMENSION", "Key": "USAGE_TYPE"}, {"Type": "TAG", "Key": tag}],
    }
    daily: dict[date, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    while True:
        page = clients.costs.get_cost_and_usage(**request)
        for result in page["ResultsByTime"]:
            for group in result.get("Groups", []):
                usage_type, tagged = group["Keys"]
                if _ACCELERATED.search(usage_type):
                    day = date.fromisoformat(result["TimePeriod"]["Start"])
                    value = tagged.partition("$")[2]
                    daily[day][value.strip().lower()] += float(group["Metrics"]["AmortizedCost"]["Amount"])
        if not page.get("NextPageToken"):
            return daily
        request["NextPageToken"] = page["NextPageToken"]
