"""Alarms about gpu-warden itself. They go to SNS, since Slack may be what is broken."""

from collections.abc import Mapping

from aws_cdk import Aws, Duration
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_cloudwatch_actions as actions
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sns_subscriptions as subscriptions
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from gpu_warden.aws.names import NAMESPACE, SERVICE

from .functions import Handler


def published(name: str, statistic: str = "Sum") -> cloudwatch.Metric:
    """One of the metrics that the functions write to their logs."""
    return cloudwatch.Metric(
        namespace=NAMESPACE,
        metric_name=name,
        dimensions_map={"service": SERVICE},
        statistic=statistic,
        period=Duration.minutes(5),
    )


class Health(Construct):
    def __init__(
        self, scope: Construct, handlers: Mapping[str, Handler], dead_letters: sqs.Queue, email: str | None
    ) -> None:
        super().__init__(scope, "Health")
        self.topic = self._topic(email)
        self.alarms = list[cloudwatch.Alarm]()
        waiting = dead_letters.metric_approximate_number_of_messages_visible()
        self._alarm("NoSweep", published("Sweeps"), "No sweep has finished for 15 minutes.", when_absent=True)
        self._alarm("Failures", published("Failures"), "A function failed for one resource. Its log has the cause.")
        for name, handler in handlers.items():
            self._alarm(f"{name.title()}Errors", handler.function.metric_errors(), f"The {name} function failed.")
        self._alarm("DeadLetters", waiting, "An event could not be handled. Read and purge the dead-letter queue.")
        self._alarm("Slack", published("SlackUndelivered"), "Slack refuses messages, so no warning can be given.")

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
        missing = cloudwatch.TreatMissingData
        alarm = cloudwatch.Alarm(
            self,
            name,
            metric=metric,
            alarm_description=f"gpu-warden: {meaning} Run `gpu-warden doctor`.",
            threshold=1,
            evaluation_periods=3,
            datapoints_to_alarm=3 if when_absent else 1,
            comparison_operator=compare.LESS_THAN_THRESHOLD
            if when_absent
            else compare.GREATER_THAN_OR_EQUAL_TO_THRESHOLD,
            treat_missing_data=missing.BREACHING if when_absent else missing.NOT_BREACHING,
        )
        alarm.add_alarm_action(actions.SnsAction(self.topic))
        self.alarms.append(alarm)
