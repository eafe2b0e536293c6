"""Alarms about gpu-warden itself, and the dashboard."""

from collections.abc import Mapping

from aws_cdk import Aws, Duration
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_cloudwatch_actions as actions
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sns_subscriptions as subscriptions
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from gpu_warden.aws.host_metrics import UTILIZATION
from gpu_warden.aws.names import NAMESPACE, SERVICE
from gpu_warden.core.settings import Settings

from .functions import Handler


def _published(name: str, statistic: str = "Sum") -> cloudwatch.Metric:
    """One of the metrics that the functions write to their logs."""
    return cloudwatch.Metric(
        namespace=NAMESPACE,
        metric_name=name,
        dimensions_map={"service": SERVICE},
        statistic=statistic,
        period=Duration.minutes(5),
    )


class Health(Construct):
    """Its alarms go to SNS, since Slack may be what is broken."""

    def __init__(
        self, scope: Construct, handlers: Mapping[str, Handler], dead_letters: sqs.Queue, email: str | None
    ) -> None:
        super().__init__(scope, "Health")
        self.topic = self._topic(email)
        self.alarms = list[cloudwatch.Alarm]()
        waiting = dead_letters.metric_approximate_number_of_messages_visible()
        self._alarm("NoSweep", _published("Sweeps"), "No sweep has finished for 15 minutes.", when_absent=True)
        self._alarm("Failures", _published("Failures"), "A function failed for one resource. Its log has the cause.")
        for name, handler in handlers.items():
            self._alarm(f"{name.title()}Errors", handler.function.metric_errors(), f"The {name} function failed.")
        self._alarm("DeadLetters", waiting, "An event could not be handled. Read and purge the dead-letter queue.")
        self._alarm("Slack", _published("SlackUndelivered"), "Slack refuses messages, so no warning can be given.")

    def _topic(self, email: str | None) -> sns.Topic:
        topic = sns.Topic(self, "Topic", enforce_ssl=True)
        # Any topic policy replaces the default one, which is what lets alarms publish.
        alarms = iam.ServicePrincipal("cloudwatch.amazonaws.com")
        topic.grant_publish(alarms.with_conditions({"StringEquals": {"aws:SourceAccount": Aws.ACCOUNT_ID}}))
        if email:
            topic.add_subscription(subscriptions.EmailSubscription(email))
        return topic

    def _alarm(self, name: str, metric: cloudwatch.IMetric, meaning: str, when_absent: bool = False) -> None:
        compare = cloudwatch.ComparisonOperator
        comparison = compare.LESS_THAN_THRESHOLD if when_absent else compare.GREATER_THAN_OR_EQUAL_TO_THRESHOLD
        missing = cloudwatch.TreatMissingData
        alarm = cloudwatch.Alarm(
            self,
            name,
            metric=metric,
            alarm_description=f"gpu-warden: {meaning} Run `gpu-warden doctor`.",
            threshold=1,
            evaluation_periods=3,
            datapoints_to_alarm=3 if when_absent else 1,
            comparison_operator=comparison,
            treat_missing_data=missing.BREACHING if when_absent else missing.NOT_BREACHING,
        )
        alarm.add_alarm_action(actions.SnsAction(self.topic))
        self.alarms.append(alarm)


def add_dashboard(scope: Construct, handlers: Mapping[str, Handler], health: Health, settings: Settings) -> None:
    """Shows use beside spend, what was saved, and our own health. It adds no metric for each instance."""
    cloudwatch.Dashboard(
        scope,
        "Dashboard",
        dashboard_name=f"gpu-warden-{Aws.REGION}",  # dashboards of all regions share one list
        default_interval=Duration.days(7),
        widgets=[
            [_utilisation(settings.metrics.namespace), _spend(settings)],
            [
                _daily("Dollars for an effective GPU-hour", "CostPerEffectiveGpuHour"),
                cloudwatch.GraphWidget(title="Hosts idle for over an hour", left=[_published("IdleHosts", "Maximum")]),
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


def _spend(settings: Settings) -> cloudwatch.IWidget:
    budget = settings.digest.monthly_budget
    basis = "amortised" if settings.digest.cost_explorer else "recorded days; amortised where known, else list price"
    return cloudwatch.GraphWidget(
        title=f"GPU spend this month ({basis})",
        left=[_published("MonthSpend", "Maximum").with_(period=Duration.days(1))],
        left_annotations=[cloudwatch.HorizontalAnnotation(value=budget, label="Budget")] if budget else None,
        width=8,
    )


def _daily(title: str, name: str) -> cloudwatch.IWidget:
    return cloudwatch.GraphWidget(title=title, left=[_published(name, "Maximum").with_(period=Duration.days(1))])


def _health(handlers: Mapping[str, Handler], health: Health) -> list[cloudwatch.IWidget]:
    names = ("Sweeps", "Stops", "Terminations", "OutOfTime")
    counts = [_published(name).with_(period=Duration.hours(1)) for name in names]
    query = ['filter level = "ERROR"', "fields resource, message, exception", "sort @timestamp desc", "limit 20"]
    log_groups = [handler.log_group for handler in handlers.values()]
    return [
        cloudwatch.AlarmStatusWidget(title="Health", alarms=health.alarms, height=6),
        cloudwatch.GraphWidget(title="Activity an hour", left=counts),
        cloudwatch.LogQueryWidget(title="Latest errors", log_group_names=log_groups, query_lines=query, width=12),
    ]
