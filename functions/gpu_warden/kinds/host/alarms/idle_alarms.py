"""The per-host idle alarms. They carry no action: a rule forwards their state changes to `react`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import Pace
from gpu_warden.aws.metrics import Query, dimensions_of, metric_stat
from gpu_warden.aws.names import IDLE_ALARM, host_of_alarm
from gpu_warden.core.chunks import chunks

from ..idle.metrics import UTILIZATION
from .rules import IdleAlarm

if TYPE_CHECKING:
    from types_boto3_cloudwatch.type_defs import MetricAlarmTypeDef


class IdleAlarms:
    def __init__(self, account: Account) -> None:
        self._clients = account.clients
        self._reads = Pace(per_second=9, burst=9)
        self._writes = Pace(per_second=3, burst=3)

    def existing(self, only: Collection[str] | None = None) -> dict[str, IdleAlarm]:
        """By host: all of them, or those of `only`."""
        requests: list[dict[str, Any]] = [{"AlarmNamePrefix": IDLE_ALARM}]
        if only is not None:
            requests = [
                {"AlarmNames": [IDLE_ALARM + host for host in batch]} for batch in chunks(sorted(only), size=100)
            ]
        found: dict[str, IdleAlarm] = {}
        for request in requests:
            self._reads.wait()
            for page in self._clients.cloudwatch.get_paginator("describe_alarms").paginate(
                **request, PaginationConfig={"PageSize": 100}
            ):
                found |= {
                    host: _read(alarm) for alarm in page["MetricAlarms"] if (host := host_of_alarm(alarm["AlarmName"]))
                }
                self._reads.wait()
        return found

    def put(self, host: str, alarm: IdleAlarm) -> None:
        stats = [
            metric_stat(
                Query(namespace=alarm.namespace, name=UTILIZATION, dimensions=source, stat="Maximum"),
                alarm.period_seconds,
            )
            for source in alarm.sources
        ]
        watched: dict[str, Any] = {**stats[0]["Metric"], "Period": alarm.period_seconds, "Statistic": "Maximum"}
        if len(stats) > 1:
            cards = [
                {"Id": f"gpu{number}", "MetricStat": stat, "ReturnData": False} for number, stat in enumerate(stats)
            ]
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


def _read(alarm: MetricAlarmTypeDef) -> IdleAlarm:
    stats: list[Any] = [query["MetricStat"] for query in alarm.get("Metrics", []) if "MetricStat" in query]
    stats = stats or [{"Metric": alarm, "Period": alarm.get("Period", 0)}]
    sources = tuple(sorted(dimensions_of(stat["Metric"].get("Dimensions", [])) for stat in stats))
    namespace = stats[0]["Metric"].get("Namespace", "")
    return IdleAlarm(
        namespace=namespace,
        sources=sources,
        period_seconds=stats[0]["Period"],
        periods=alarm.get("EvaluationPeriods", 0),
        threshold=alarm.get("Threshold", 0),
    )
