"""The settings file: its keys and their limits."""

from datetime import timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from ..parsing import Unreadable, parse_zone
from ..units import DAY, HOUR, MINUTE
from .clusters import Cluster
from .host_check import HostCheck
from .policies import Policies
from .stack import Stack
from .values import (
    AfterHoursWindow,
    HolidayList,
    Holidays,
    MorningGrace,
    Name,
    Percent,
    Positive,
    Section,
    WarningTime,
    Window,
    duration,
)


class Idle(Section):
    gpu_percent: Percent = 5
    cpu_cores: Positive = 0.75
    network_mb_per_s: Positive = 0.5
    disk_mb_per_s: Positive = 2


class Dev(Section):
    idle_after: Window = HOUR
    after_hours_idle: AfterHoursWindow = 15 * MINUTE
    morning_grace: MorningGrace = 2 * HOUR
    hours_without_gpu_metrics: bool = False


class Training(Section):
    idle_after: Window = 30 * MINUTE
    keep_stopped: Annotated[timedelta, duration(HOUR, 365 * DAY)] = 4 * DAY
    keep_snapshots: Annotated[timedelta, duration(HOUR, 3650 * DAY)] = 14 * DAY


class Endpoints(Section):
    idle_after: Window = DAY
    concurrency: Positive = 5
    backlog: Positive = 5
    gpu_percent: Percent = 60
    scale_out_cooldown: Annotated[timedelta, duration(timedelta(0), DAY)] = MINUTE
    scale_in_cooldown: Annotated[timedelta, duration(timedelta(0), DAY)] = 10 * MINUTE
    warm_up: Annotated[timedelta, duration(timedelta(0), 4 * HOUR)] = 20 * MINUTE


class Jobs(Section):
    task_tags: tuple[tuple[Name, ...], ...] = (("dag_id", "task_id"), ("metaflow.flow_name", "metaflow.step_name"))


class Workloads(Section):
    idle_after: Annotated[timedelta, duration(15 * MINUTE, DAY)] = 2 * HOUR


class Digest(Section):
    hour: Annotated[int, Field(ge=0, le=23)] = 9
    cost_explorer: bool = False
    monthly_budget: Positive | None = None
    by: Name = "team"


class Slack(Section):
    enabled: bool = True
    app: bool = False
    admins: tuple[Annotated[str, Field(pattern=r"^[UWuw][A-Za-z0-9]{2,}$"), AfterValidator(str.upper)], ...] = ()


class Metrics(Section):
    namespace: Name = "CWAgent"
    install_agent: bool = True


class Settings(Section):
    dry_run: bool = False
    timezone: Annotated[ZoneInfo, PlainValidator(lambda value: parse_zone(str(value)))] = ZoneInfo("UTC")
    warn_before: WarningTime = 10 * MINUTE
    max_actions_per_sweep: Annotated[int, Field(ge=0)] = 50
    holidays: Holidays = HolidayList()
    policy: Policies = ()
    cluster: tuple[Cluster, ...] = ()
    idle: Idle = Field(default_factory=Idle)
    dev: Dev = Field(default_factory=Dev)
    training: Training = Field(default_factory=Training)
    host_check: HostCheck = Field(default_factory=HostCheck)
    endpoints: Endpoints = Field(default_factory=Endpoints)
    jobs: Jobs = Field(default_factory=Jobs)
    workloads: Workloads = Field(default_factory=Workloads)
    digest: Digest = Field(default_factory=Digest)
    slack: Slack = Field(default_factory=Slack)
    metrics: Metrics = Field(default_factory=Metrics)
    stack: Stack = Field(default_factory=Stack)

    @model_validator(mode="after")
    def _each_target_has_its_own_bucket(self) -> "Settings":
        check = self.host_check
        buckets = {check.bucket_in(target.account, target.region) for target in self.stack.targets}
        if check.save_bucket and len(buckets) < len(self.stack.targets):
            raise Unreadable("host_check.save_bucket: each target makes its own, so add {account}-{region} to the name")
        return self

    @model_validator(mode="after")
    def _each_cluster_has_one_stack(self) -> "Settings":
        places = []
        for cluster in self.cluster:
            targets = self.stack.targets_called(cluster.target) if cluster.target else self.stack.targets
            if len(targets) > 1:
                raise Unreadable(f'cluster "{cluster.name}": give it a target, with the name of one of stack.targets')
            places.append((cluster.name, *targets))
            if places.count(places[-1]) > 1:
                raise Unreadable(f'cluster "{cluster.name}" is listed twice')
        return self

    @property
    def rolls_out_agent(self) -> bool:
        """A dry run changes no host, unless the rollout was asked for by name."""
        is_asked_for = "install_agent" in self.metrics.model_fields_set
        return self.metrics.install_agent and (is_asked_for or not self.dry_run)

    def values_of(self, threshold: str) -> list[float]:
        """Each value that this key of `[idle]` has for anything, since a policy may set its own."""
        return [value for section in (self.idle, *self.policy) if (value := getattr(section, threshold))]

    def for_target(self, account: str, region: str) -> "Settings":
        """The settings as they hold in one stack. Like a policy's, a target's dry_run only adds caution."""
        target = self.stack.target_at(account, region)
        if not target:
            return self
        digest = self.digest.model_copy(update={"monthly_budget": target.monthly_budget or self.digest.monthly_budget})
        clusters = tuple(cluster for cluster in self.cluster if not cluster.target or target.is_called(cluster.target))
        dry_run = self.dry_run or target.dry_run
        return self.model_copy(update={"dry_run": dry_run, "digest": digest, "cluster": clusters})
