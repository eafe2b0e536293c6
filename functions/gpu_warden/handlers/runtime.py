"""What every entry point shares: the deployment from the environment, logs and metrics."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import cache

import boto3
from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit
from aws_lambda_powertools.utilities.typing import LambdaContext

from gpu_warden.aws.names import NAMESPACE, SERVICE
from gpu_warden.clock import now
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import Run
from gpu_warden.store.settings_file import SettingsFile

PUBLISHED = ("Sweeps", "Failures", "SlackUndelivered", "OutOfTime", "Stops", "Terminations", "IdleHosts")

logger = Logger(service=SERVICE)


def deployment_of(context: LambdaContext) -> Deployment:
    return deployment(context.invoked_function_arn.split(":")[4], os.environ.get("AWS_REGION"))


@cache
def deployment(account_id: str, region: str | None) -> Deployment:
    return Deployment(
        settings=SettingsFile.read(os.environ.get("GPU_WARDEN_CONFIG")).settings,
        session=boto3.Session(region_name=region),
        account_id=account_id,
        table=os.environ["GPU_WARDEN_TABLE"],
        secret=os.environ["GPU_WARDEN_SLACK_SECRET"],
    )


@contextmanager
def invocation(context: LambdaContext) -> Iterator[Run]:
    logger.append_keys(function_request_id=context.aws_request_id)
    deployed = deployment_of(context)
    run = Run(deployment=deployed, ends=now() + timedelta(milliseconds=context.get_remaining_time_in_millis()))
    try:
        yield run
    finally:
        publish({name: run.counts[name] for name in PUBLISHED if name in run.counts})


def publish(figures: Mapping[str, float]) -> None:
    metrics = EphemeralMetrics(service=SERVICE, namespace=NAMESPACE)
    for name, figure in figures.items():
        metrics.add_metric(name, MetricUnit.NoUnit, figure)
    if figures:
        metrics.flush_metrics()


def ignore(event: object) -> None:
    logger.warning("Ignored an event that is malformed, or names nothing of ours.", event=repr(event)[:500])
