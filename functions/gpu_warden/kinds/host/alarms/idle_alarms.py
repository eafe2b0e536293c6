"""The per-host idle alarms. They carry no action: a rule forwards their state changes to `react`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import Pace
from gpu_warden.aws.host_metrics import UTILIZATION
from gpu_warden.aws.metrics import Query, dimensions_of, metric_stat
from gpu_warden.aws.names import IDLE_ALARM, host_of_alarm
from gpu_warden.core.chunks import chunks

from .rules import IdleAlarm


class IdleAlarms:
    def __init__(self, account: Account) -> None:
        self._clients = account.clients
        self._reads = Pace(per_second=9, burst=9)
        self._writes = Pace(per_second=3, burst=3)

    def existing(self, only: Collection[str] | None = None) -> dict[str, IdleAlarm]:
        """Returns the alarms by host: all of them, or those of `only`."""
        requests: list[dict[str, Any]] = [{"AlarmNamePrefix": IDLE_ALARM}]
        if only is not None:
            names = [IDLE_ALARM + host for host in sorted(only)]
            requests = [{"AlarmNames": batch} for batch in chunks(names, size=100)]
        paginator = self._clients.cloudwatch.get_paginator("describe_alarms")
        found = {}
        for request in requests:
            self._reads.wait()
            for page in paginator.paginate(**request, PaginationConfig={"PageSize": 100}):
                for alarm in page["MetricAlarms"]:
                    if host := host_of_alarm(alarm["AlarmName"]):
                        found[host] = _read(alarm)
                self._reads.wait()
        return found

    def put(self, host: str, alarm: IdleAlarm) -> None:
        queries = (Query(alarm.namespace, UTILIZATION, source, stat="Maximum") for source in alarm.sources)
        stats = [metric_stat(query, alarm.period_seconds) for query in queries]
        watched: dict[str, Any] = {**stats[0]["Metric"], "Period": alarm.period_seconds, "Statistic": "Maximum"}
        if len(stats) > 1:
            cards = [{"Id": f"gpu{n}", "MetricStat": stat, "ReturnData": False} for n, stat in enumerate(stats)]
            watched = {"Metrics": [*cards, {"Id": "busiest", "Expression": "MAX(METRICS())", "ReturnData": True}]}
        self._writes.wait()
        self._clients.cloudwatch.put_metric_alarm(
            AlarmName=IDLE_ALARM + host,
            AlarmDescription="Asks gpu-warden to look at this host. It stops nothing by itself.",
            ComparisonOperator="LessThanThreshold",
            Threshold=alarm.threshold,
            EvaluationPeriods=alarm.periods,
            TreatMissingData="notBreaching",
            **watched,
        )

    def delete(self, hosts: Sequence[str]) -> None:
        for batch in chunks(hosts, size=100):
            self._writes.wait()
            self._clients.cloudwatch.delete_alarms(AlarmNames=[IDLE_ALARM + host for host in batch])


def _read(alarm: Mapping[str, Any]) -> IdleAlarm:
    stats = [query["MetricStat"] for query in alarm.get("Metrics", []) if "MetricStat" in query]
    stats = stats or [{"Metric": alarm, "Period": alarm.get("Period", 0)}]
    return IdleAlarm(
        namespace=stats[0]["Metric"].get("Namespace", ""),
        sources=tuple(sorted(dimensions_of(stat["Metric"].get("Dimensions", [])) for stat in stats)),
        period_seconds=stats[0]["Period"],
        periods=alarm.get("EvaluationPeriods", 0),
        threshold=alarm.get("Threshold", 0),
    )
