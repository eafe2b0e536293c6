"""Cost Explorer, grouped by usage type and one tag, ten days a page."""

from datetime import date

from .base import Json, paged


class Costs:
    def __init__(self) -> None:
        self.days: dict[date, dict[tuple[str, str], float]] = {}  # dollars by usage type and tag value

    def get_cost_and_usage(self, request: Json) -> Json:
        period = request["TimePeriod"]
        tag = request["GroupBy"][1]["Key"]
        results = [
            {
                "TimePeriod": {"Start": str(day)},
                "Groups": [
                    {"Keys": [usage, f"{tag}${value}"], "Metrics": {request["Metrics"][0]: {"Amount": str(usd)}}}
                    for (usage, value), usd in amounts.items()
                ],
            }
            for day, amounts in sorted(self.days.items())
            if period["Start"] <= str(day) < period["End"]
        ]
        return paged("ResultsByTime", results, request, most=10, token="NextPageToken")
