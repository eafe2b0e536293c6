"""The dashboard: use beside spend, what was saved, and our own health. It adds no metric for each instance."""

from collections.abc import Mapping

from aws_cdk import Aws, Duration
from aws_cdk import aws_cloudwatch as cloudwatch
from constructs import Construct

from gpu_warden.core.settings import Settings
from gpu_warden.kinds.host.idle.metrics import UTILIZATION

from .functions import Handler
from .health import Health, published


def add_dashboard(scope: Construct, handlers: Mapping[str, Handler], health: Health, settings: Settings) -> None:
    cloudwatch.Dashboard(
        scope,
        "Dashboard",
        dashboard_name=f"gpu-warden-{Aws.REGION}",  # dashboards of all regions share one list
        default_interval=Duration.days(7),
        widgets=[
            [_utilisation(settings.metrics.namespace), _spend(settings.digest.monthly_budget)],
            [
                _daily("Dollars for an effective GPU-hour", "CostPerEffectiveGpuHour"),
                cloudwatch.GraphWidget(title="Hosts idle for over an hour", left=[published("IdleHosts", "Maximum")]),
                _daily("Minutes from a job's end to its host's stop", "MinutesToStop"),
                _daily("Net dollars saved a day", "SavedDollars"),
            ],
            _health(handlers, health),
        ],
    )


def _utilisation(namespace: str) -> cloudwatch.IWidget:
    search = f"""SEARCH('{{"{namespace}",InstanceId}} MetricName="{UTILIZATION}"', 'Average', 3600)"""
    hosts = cloudwatch.MathExpression(expression=search, label="[mean: ${AVG}]", period=Duration.hours(1))
    percent = cloudwatch.YAxisProps(min=0, max=100)
    return cloudwatch.GraphWidget(title="GPU use by instance (%)", left=[hosts], left_y_axis=percent, width=16)


def _spend(budget: float | None) -> cloudwatch.IWidget:
    return cloudwatch.GraphWidget(
        title="GPU spend this month (needs digest.cost_explorer)",
        left=[published("MonthSpend", "Maximum").with_(period=Duration.days(1))],
        left_annotations=[cloudwatch.HorizontalAnnotation(value=budget, label="Budget")] if budget else None,
        width=8,
    )


def _daily(title: str, name: str) -> cloudwatch.IWidget:
    return cloudwatch.GraphWidget(title=title, left=[published(name, "Maximum").with_(period=Duration.days(1))])


def _health(handlers: Mapping[str, Handler], health: Health) -> list[cloudwatch.IWidget]:
    counts = [
        published(name).with_(period=Duration.hours(1)) for name in ("Sweeps", "Stops", "Terminations", "OutOfTime")
    ]
    return [
        cloudwatch.AlarmStatusWidget(title="Health", alarms=health.alarms, height=6),
        cloudwatch.GraphWidget(title="Activity an hour", left=counts),
        cloudwatch.LogQueryWidget(
            title="Latest errors",
            log_group_names=[handler.log_group for handler in handlers.values()],
            query_lines=[
                'filter level = "ERROR"',
                "fields resource, message, exception",
                "sort @timestamp desc",
                "limit 20",
            ],
            width=12,
        ),
    ]
