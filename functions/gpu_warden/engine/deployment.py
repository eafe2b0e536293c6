"""One deployment: its settings, and its ways into AWS, the table and Slack. It lives as long as its process."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import boto3
from aws_lambda_powertools.utilities.parameters import GetParameterError, SecretsProvider

from gpu_warden.aws.clients import Clients
from gpu_warden.aws.instances import Instances
from gpu_warden.aws.metrics import Metrics
from gpu_warden.aws.pricing import Prices
from gpu_warden.aws.sagemaker import SageMaker
from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.settings import Settings
from gpu_warden.kinds.host.alarms import IdleAlarms
from gpu_warden.kinds.host.metrics import HostMetrics
from gpu_warden.kinds.host.rules.decision import HostDecision
from gpu_warden.kinds.host.rules.state import HostState
from gpu_warden.kinds.host.snapshots import Snapshots
from gpu_warden.kinds.host.stored import StoredHost
from gpu_warden.slack.credentials import parse_credentials
from gpu_warden.slack.undelivered import Undelivered
from gpu_warden.store.format import StoredScheduledStop
from gpu_warden.store.history import History
from gpu_warden.store.records import Records
from gpu_warden.store.table import Table

if TYPE_CHECKING:  # a sweep starts faster without what it seldom or never uses
    from gpu_warden.core.scheduled_stop import ScheduledStopState
    from gpu_warden.kinds.endpoint.autoscaling import AutoScaling
    from gpu_warden.kinds.endpoint.endpoints import Endpoints
    from gpu_warden.kinds.endpoint.rules.state import EndpointState
    from gpu_warden.kinds.job.batch import BatchJobs
    from gpu_warden.kinds.job.pods import Pods
    from gpu_warden.kinds.job.rules.pods import NoState
    from gpu_warden.kinds.job.rules.tasks import TaskState
    from gpu_warden.kinds.job.training import TrainingJobs
    from gpu_warden.kinds.notebook.notebooks import Notebooks
    from gpu_warden.slack.client import Slack

SECRET_SECONDS = 120


class Account:
    """What can be done with credentials alone, without a stack."""

    def __init__(self, settings: Settings, session: boto3.Session) -> None:
        self.settings, self.clients = settings, Clients(session)
        self.instances, self.snapshots = Instances(self.clients), Snapshots(self.clients)
        self.metrics, self.prices = Metrics(self.clients), Prices(self.clients)
        self.host_metrics = HostMetrics(self.metrics, settings.metrics.namespace)
        self.sagemaker = SageMaker(self.clients)

    @cached_property
    def scaling(self) -> AutoScaling:
        from gpu_warden.kinds.endpoint.autoscaling import AutoScaling

        return AutoScaling(self.clients)

    @cached_property
    def endpoints(self) -> Endpoints:
        from gpu_warden.kinds.endpoint.endpoints import Endpoints

        return Endpoints(self.clients, self.sagemaker, self.instances, self.prices)

    @cached_property
    def notebooks(self) -> Notebooks:
        from gpu_warden.kinds.notebook.notebooks import Notebooks

        return Notebooks(self.clients, self.sagemaker, self.instances, self.prices)

    @cached_property
    def training(self) -> TrainingJobs:
        from gpu_warden.kinds.job.training import TrainingJobs

        return TrainingJobs(self.clients, self.sagemaker, self.instances, self.prices)

    @cached_property
    def batch(self) -> BatchJobs:
        from gpu_warden.kinds.job.batch import BatchJobs

        return BatchJobs(self.clients, self.instances, self.prices)

    @cached_property
    def pods(self) -> Pods:
        from gpu_warden.kinds.job.pods import Pods

        return Pods(self.metrics, self.instances, self.prices)


class Deployment(Account):
    def __init__(self, settings: Settings, session: boto3.Session, table: str, secret: str) -> None:
        super().__init__(settings, session)
        self.secret, self.table = secret, Table(self.clients.dynamodb, table)
        self.history, self.idle_alarms = History(self.table), IdleAlarms(self.clients)
        self.hosts = Records(self.table, "host", HostState(), StoredHost)
        self.settled: dict[str, HostDecision] = {}  # lost on a cold start, which only means that every host is read
        self._slack: Slack | None = None

    @cached_property
    def endpoint_records(self) -> Records[EndpointState]:
        from gpu_warden.kinds.endpoint.rules.state import EndpointState
        from gpu_warden.kinds.endpoint.stored import StoredEndpoint

        return Records(self.table, "endpoint", EndpointState(), StoredEndpoint)

    @cached_property
    def notebook_records(self) -> Records[ScheduledStopState]:
        from gpu_warden.core.scheduled_stop import ScheduledStopState

        return Records(self.table, "notebook", ScheduledStopState(), StoredScheduledStop)

    @cached_property
    def job_records(self) -> Records[ScheduledStopState]:
        from gpu_warden.core.scheduled_stop import ScheduledStopState

        return Records(self.table, "job", ScheduledStopState(), StoredScheduledStop)

    @cached_property
    def task_records(self) -> Records[TaskState]:
        from gpu_warden.kinds.job.rules.tasks import TaskState
        from gpu_warden.kinds.job.stored import StoredTask

        return Records(self.table, "task", TaskState(), StoredTask)

    @cached_property
    def pod_records(self) -> Records[NoState]:
        from gpu_warden.kinds.job.rules.pods import NoState
        from gpu_warden.kinds.job.stored import StoredPods

        return Records(self.table, "pods", NoState(), StoredPods)

    @property
    def all_records(self) -> tuple[Records[Any], ...]:
        return (
            self.hosts,
            self.endpoint_records,
            self.notebook_records,
            self.job_records,
            self.task_records,
            self.pod_records,
        )

    def records_of(self, resource_id: str) -> Records[Any]:
        """An id begins with its kind, except a host's. Apps are kept with notebooks."""
        kind = resource_id.partition("/")[0].replace("app", "notebook")
        return next((records for records in self.all_records if records.kind == kind), self.hosts)

    @cached_property
    def _secrets(self) -> SecretsProvider:
        return SecretsProvider(boto3_client=self.clients.secrets)

    def slack(self) -> Slack:
        from gpu_warden.slack.client import Slack

        try:
            credentials = parse_credentials(str(self._secrets.get(self.secret, max_age=SECRET_SECONDS)))
        except (GetParameterError, Unreadable) as error:
            raise Undelivered(str(error)) from None
        if not self._slack or self._slack.credentials != credentials:
            self._slack = Slack(credentials)
        return self._slack
