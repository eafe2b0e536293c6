"""A simulated account with gpu-warden deployed in it, and a clock. Nothing leaves the process but loopback posts."""

import io
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, partial
from importlib import import_module
from logging import LogRecord
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self
from unittest.mock import patch

import boto3
import botocore.loaders
import time_machine
from moto import mock_aws

from gpu_warden.aws.names import NAMESPACE, SECRET, SERVICE
from gpu_warden.chat.slack.requests import REPLY_PREFIXES
from gpu_warden.clock import now
from gpu_warden.core.tags import ROLE
from gpu_warden.core.units import DAY, HOUR, MINUTE
from gpu_warden.engine.deployment import Deployment
from gpu_warden.engine.run import Run
from gpu_warden.handlers import runtime
from gpu_warden.kinds import kind_named
from gpu_warden.log import log
from gpu_warden.store.checkpoints import INSTALLED, write_checkpoint
from gpu_warden.store.records import Records

from .services.base import ACCOUNT, REGION, minute_of
from .services.batch import Batch
from .services.catalog import Pricing
from .services.cloudwatch import CloudWatch
from .services.costs import Costs, SavingsPlans
from .services.directory import Iam
from .services.eks import ApiServers, Eks
from .services.groups import Ec2AutoScaling, Ec2WithTemplates, ScalingGroup
from .services.hosts.machine import IDLE, TRAINING, Load, Machine
from .services.hosts.run_command import RunCommand
from .services.kubernetes import Kubernetes
from .services.scaling import AutoScaling
from .services.serving import Capacity, Served, Shape
from .services.storage import Fsx, S3WithRules, SageMakerWithSpaces
from .services.table import MemoryTable
from .services.wakeups import Wakeups
from .slack import SlackStandIn
from .switchboard import Crash, Switchboard

TABLE = "gpu-warden"
_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": ACCOUNT,
    "AWS_SECRET_ACCESS_KEY": "simulated",
    "AWS_REGION": REGION,
    "AWS_DEFAULT_REGION": REGION,
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "GPU_WARDEN_TABLE": TABLE,
    "GPU_WARDEN_SLACK_SECRET": SECRET,
    "GPU_WARDEN_REACT": "react",
    "GPU_WARDEN_CLUSTERS": "clusters",
    "GPU_WARDEN_SCHEDULE_GROUP": "gpu-warden",
    "GPU_WARDEN_SCHEDULE_ROLE": "arn:aws:iam::123456789012:role/follow-up",
}
_shared_loader = cache(botocore.loaders.create_loader)  # or each cold start would parse EC2's model again


@dataclass
class Context:
    ends: datetime
    invoked_function_arn: str
    aws_request_id: str = "simulated"
    log_group_name: str = "simulated"

    def get_remaining_time_in_millis(self) -> int:
        return int((self.ends - now()).total_seconds() * 1000)


class SimulatedAccount:
    """A context manager. Inside it the clock moves only when told to, or when the code sleeps."""

    def __init__(
        self,
        start: datetime,
        settings: str = "",
        *,
        memory_table: bool = False,
        account_id: str = ACCOUNT,
        region: str = REGION,
    ) -> None:
        self.start = start
        self.account_id = account_id
        self.region = region
        self._settings = settings
        self._stack = ExitStack()
        self.cloudwatch = CloudWatch()
        self.wakeups = Wakeups(self.invoke)
        self.ec2 = Ec2WithTemplates(self.cloudwatch.watch)
        self.auto_scaling = Ec2AutoScaling(self.ec2)
        self.s3 = S3WithRules()
        self.fsx = Fsx()
        self.run_command = RunCommand(self.ec2.machines, self.s3)
        self.sagemaker = SageMakerWithSpaces()
        self.batch = Batch()
        self.scaling = AutoScaling(self.sagemaker, self.cloudwatch.alarms)
        self.costs = Costs()
        self.savings_plans = SavingsPlans()
        self.iam = Iam()
        self.eks = Eks(self.account_id, self.region)
        stand_ins = {
            "application-autoscaling": self.scaling,
            "autoscaling": self.auto_scaling,
            "batch": self.batch,
            "ce": self.costs,
            "cloudwatch": self.cloudwatch,
            "ec2": self.ec2,
            "eks": self.eks,
            "fsx": self.fsx,
            "iam": self.iam,
            "lambda": self.wakeups,
            "pricing": Pricing(),
            "resourcegroupstaggingapi": self.sagemaker,
            "s3": self.s3,
            "sagemaker": self.sagemaker,
            "savingsplans": self.savings_plans,
            "scheduler": self.wakeups,
            "ssm": self.run_command,
        }
        self.calls = Switchboard(stand_ins | ({"dynamodb": MemoryTable()} if memory_table else {}))
        self.schedules = {"sweep": 5}  # minutes between each handler's runs
        self.alarms_ring = False
        self.logs = io.StringIO()
        self.notices: list[LogRecord] = []  # the log's record of each that was delivered
        self.metrics = Counter[str]()
        self._ticked = minute_of(start) - 1
        self._following: list[AutoScaling | Ec2AutoScaling | Kubernetes | RunCommand] = [
            self.scaling,
            self.auto_scaling,
            self.run_command,
        ]

    def __enter__(self) -> Self:
        enter = self._stack.enter_context
        kept = {k: v for k, v in os.environ.items() if not k.startswith("AWS_") and not k.lower().endswith("_proxy")}
        enter(patch.dict(os.environ, kept | _ENVIRONMENT, clear=True))
        self._clock = enter(time_machine.travel(self.start, tick=False))
        enter(patch("time.sleep", self._sleep))
        enter(patch("botocore.session.create_loader", _shared_loader))
        enter(mock_aws())
        enter(self.calls.answering())
        enter(patch.object(runtime.logger.registered_handler, "stream", self.logs))
        enter(patch.object(log, "filters", [*log.filters, self._keep_notice]))
        self.slack = enter(SlackStandIn())
        self._folder = Path(enter(TemporaryDirectory()))
        enter(patch("gpu_warden.chat.slack.client.API", f"{self.slack.url}/api/"))
        enter(patch("gpu_warden.chat.slack.requests.REPLY_PREFIXES", (*REPLY_PREFIXES, f"{self.slack.url}/")))
        self._stack.callback(runtime.deployment.cache_clear)
        self.deploy(self._settings)
        self._create_stack()
        return self

    def join(self, entered: "SimulatedAccount") -> None:
        """Instead of being entered itself, it shares the other's clock, Slack, logs and settings."""
        self._clock = entered._clock
        self._folder = entered._folder
        self.slack = entered.slack
        self.logs = entered.logs
        self.notices = entered.notices
        self._create_stack()

    def _keep_notice(self, record: LogRecord) -> bool:
        if hasattr(record, "tone"):
            self.notices.append(record)
        return True

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def deployment(self) -> Deployment:
        with self._signed_in():
            return runtime.deployment(self.account_id, self.region)

    def as_a_person(self) -> Run:
        """Returns a run for operations, as the command line makes one."""
        return Run.for_command(self.deployment)

    def records(self, kind: str) -> Records[Any]:
        return kind_named(self.deployment, kind).records

    def deploy(self, settings: str) -> None:
        """Changes the settings. The next invocation starts cold."""
        (self._folder / "gpu-warden.toml").write_text(settings, encoding="utf-8")
        os.environ["GPU_WARDEN_CONFIG"] = str(self._folder / "gpu-warden.toml")
        runtime.deployment.cache_clear()

    def connect_slack(self, secret: str) -> None:
        self.session.client("secretsmanager").put_secret_value(SecretId=SECRET, SecretString=secret)
        runtime.deployment.cache_clear()

    def host(
        self,
        role: str | None = "dev",
        instance_type: str = "g5.xlarge",
        *,
        busy_until: float = 0,
        busy: Load = TRAINING,
        then: Load = IDLE,
        tags: dict[str, str] | None = None,
        age: timedelta = 8 * HOUR,
        **traits: Any,
    ) -> Machine:
        """A host that works until that minute of the story."""
        machine = self.ec2.add(instance_type, _with_role(role, tags), now() - age, **traits)
        machine.work(busy, machine.launched)
        machine.work(then, max(machine.launched, self.at(busy_until)))
        return machine

    def group(
        self,
        name: str = "serving",
        role: str | None = "inference",
        *,
        tags: dict[str, str] | None = None,
        **traits: Any,
    ) -> ScalingGroup:
        """An Auto Scaling group whose members were launched an hour ago."""
        return self.auto_scaling.add(ScalingGroup(name=name, tags=_with_role(role, tags), **traits), now() - HOUR)

    def endpoint(
        self,
        name: str = "chat",
        shape: Shape = "component",
        ml_type: str = "ml.g5.xlarge",
        *,
        role: str | None = "inference",
        count: int = 2,
        parts: Sequence[str] = (),
        tags: dict[str, str] | None = None,
        demand: Callable[[int], int] | None = None,
        floor: int = 0,
    ) -> Served:
        """`parts` names its variants or components."""
        names = parts or [f"{name}-model" if shape == "component" else "main"]
        capacities = [Capacity(name=part, desired=count, running=count, demand=demand) for part in names]
        served = Served(name, shape, ml_type, _with_role(role, tags), now() - 30 * DAY, parts=capacities, floor=floor)
        self.sagemaker.endpoints[name] = served
        return served

    def cluster(self, name: str = "research", node_type: str = "g5.xlarge") -> Kubernetes:
        """A simulated cluster. It still has to be named in the settings."""
        node_tags = {"Name": f"{name}-node", "aws:eks:cluster-name": name}
        launch_node = partial(self.host, None, node_type, tags=node_tags, age=timedelta())
        servers = self.calls.stand_ins.setdefault("kubernetes", ApiServers(partial(self.calls.connect, "kubernetes")))
        cluster = servers.clusters[name] = Kubernetes(name, self.cloudwatch, launch_node)
        self.eks.add(name, endpoint=f"https://127.0.0.1/{name}", certificate="simulated")
        self._stack.enter_context(patch("gpu_warden.kinds.workload.cluster_api.eks.client_for", servers.client_for))
        self._following.append(cluster)
        return cluster

    def at(self, minute: float) -> datetime:
        return self.start + minute * MINUTE

    def invoke(self, handler: str, event: Any = None, seconds: float = 240) -> Any:
        entry = import_module(f"gpu_warden.handlers.{handler}").handler
        function = f"arn:aws:lambda:{self.region}:{self.account_id}:function:gpu-warden"
        context = Context(ends=now() + timedelta(seconds=seconds), invoked_function_arn=function)
        self._catch_up()
        outer = self.calls.caller
        self.calls.caller = handler
        printed = io.StringIO()
        try:
            with self._signed_in(), redirect_stdout(printed), suppress(Crash):
                return entry({} if event is None else event, context)
        finally:
            self.calls.caller = outer
            for record in map(json.loads, printed.getvalue().splitlines()):
                for name, values in record.items():
                    if isinstance(values, list):
                        self.metrics[name] += sum(values)
                        self.cloudwatch.put(NAMESPACE, name, {"service": SERVICE}, sum(values))

    def run(self, until: float) -> None:
        """Let everything happen that is due before that minute of the story."""
        for minute in range(minute_of(now()), minute_of(self.at(until))):
            self.tick(minute - minute_of(self.start))
        self.wait(until)

    def tick(self, minute: int) -> None:
        """Runs whatever is due in that minute of the story, unless it has happened already."""
        on_the_clock = minute_of(self.start) + minute
        if on_the_clock <= self._ticked:
            return
        self._ticked = on_the_clock
        self.wait(minute)
        for handler, every in self.schedules.items():
            if on_the_clock % every == 0:
                self.invoke(handler)
        self.deliver()

    def wait(self, until: float) -> None:
        """Let time pass with no invocation at all."""
        self._clock.move_to(max(now(), self.at(until)))
        self._catch_up()

    def deliver(self) -> None:
        ringing: list[str] = list(self.cloudwatch.newly_ringing()) if self.alarms_ring else []
        alarms = [("react", {"source": "aws.cloudwatch", "detail": {"alarmName": name}}) for name in ringing]
        for handler, event in (*alarms, *self.wakeups.take_due()):
            self.invoke(handler, event)

    def _sleep(self, seconds: float) -> None:
        """A command that waits for a workload or a group to wake is waiting for the next run of its handler."""
        before = minute_of(now())
        self._clock.shift(seconds)
        for handler in ("clusters", "sweep") if self.auto_scaling.groups else ("clusters",):
            every = self.schedules.get(handler)
            if every and not self.calls.caller and minute_of(now()) // every > before // every:
                self.invoke(handler)

    def _catch_up(self) -> None:
        """Some services act as time passes."""
        for service in self._following:
            service.catch_up()

    @contextmanager
    def _signed_in(self) -> Iterator[None]:
        """An access key is the id of its account."""
        ours = {"AWS_ACCESS_KEY_ID": self.account_id, "AWS_REGION": self.region}
        before = {name: os.environ[name] for name in ours}
        os.environ.update(ours)
        try:
            yield
        finally:
            os.environ.update(before)

    def _create_stack(self) -> None:
        self.session = boto3.Session(self.account_id, "simulated", region_name=self.region)
        self.session.client("secretsmanager").create_secret(Name=SECRET, SecretString=self.slack.webhook)
        if "dynamodb" not in self.calls.stand_ins:
            self.session.client("dynamodb").create_table(
                TableName=TABLE,
                BillingMode="PAY_PER_REQUEST",
                KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}, {"AttributeName": "sk", "KeyType": "RANGE"}],
                AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"} for key in ("pk", "sk")],
            )
        write_checkpoint(self.deployment.table, INSTALLED, now())


def _with_role(role: str | None, tags: dict[str, str] | None) -> dict[str, str]:
    role_tag = {} if role is None else {ROLE: role}
    return role_tag | (tags or {})
