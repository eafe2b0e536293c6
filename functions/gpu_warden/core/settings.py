"""The settings file: its keys, their limits, and errors that say how to correct it."""

import tomllib
from datetime import timedelta
from typing import Annotated, Any, Literal, get_args
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, ValidationError, model_validator
from pydantic_core import ErrorDetails

from .parsing import Unreadable, parse_duration, parse_zone, suggest
from .units import DAY, HOUR, MINUTE

SHORTEST_WINDOW = 15 * MINUTE
LONGEST_WINDOW = 7 * DAY


def _duration(least: timedelta, most: timedelta) -> PlainValidator:
    return PlainValidator(lambda value: parse_duration(str(value), least, most))


Window = Annotated[timedelta, _duration(SHORTEST_WINDOW, LONGEST_WINDOW)]
Percent = Annotated[float, Field(gt=0, le=100)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Name = Annotated[str, Field(min_length=1, max_length=255)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
        regex_engine="python-re",  # the default engine adds milliseconds to every cold start
    )


class Idle(Section):
    gpu_percent: Percent = 5
    cpu_cores: Positive = 0.75
    network_mb_per_s: Positive = 0.5
    disk_mb_per_s: Positive = 2


class Dev(Section):
    idle_after: Window = HOUR
    after_hours_idle: Annotated[timedelta, _duration(5 * MINUTE, LONGEST_WINDOW)] = 15 * MINUTE
    hours_without_gpu_metrics: bool = False


class Training(Section):
    idle_after: Window = 30 * MINUTE
    keep_stopped: Annotated[timedelta, _duration(HOUR, 365 * DAY)] = 4 * DAY
    keep_snapshots: Annotated[timedelta, _duration(HOUR, 3650 * DAY)] = 14 * DAY


class Endpoints(Section):
    concurrency: Positive = 5
    backlog: Positive = 5
    gpu_percent: Percent = 60
    scale_out_cooldown: Annotated[timedelta, _duration(timedelta(0), DAY)] = MINUTE
    scale_in_cooldown: Annotated[timedelta, _duration(timedelta(0), DAY)] = 10 * MINUTE
    warm_up: Annotated[timedelta, _duration(timedelta(0), 4 * HOUR)] = 20 * MINUTE


class Jobs(Section):
    task_tags: tuple[Name, ...] = ("dag_id", "task_id")


class Digest(Section):
    hour: Annotated[int, Field(ge=0, le=23)] = 9
    cost_explorer: bool = False
    monthly_budget: Positive | None = None
    by: Name = "team"


class Slack(Section):
    enabled: bool = True
    app: bool = False
    admins: tuple[Annotated[str, Field(pattern=r"^[UWuw][A-Za-z0-9]{8,12}$"), AfterValidator(str.upper)], ...] = ()


class Metrics(Section):
    namespace: Name = "CWAgent"
    install_agent: bool = False


class Target(Section):
    account: Annotated[str, Field(pattern=r"^\d{12}$")]
    region: Annotated[str, Field(pattern=r"^[A-Za-z]{2,4}(-[A-Za-z]+)+-\d+$"), AfterValidator(str.lower)]


class Stack(Section):
    alarm_email: Annotated[str, Field(pattern=r"^[^@\s]+@[^@\s]+\.[^@\s]+$")] | None = None
    log_days: Literal[7, 14, 30, 60, 90, 180, 365] = 30
    kms_keys: tuple[Annotated[str, Field(pattern=r"^arn:[\w-]+:kms:[\w-]+:\d{12}:key/[\w-]+$")], ...] = ()
    targets: tuple[Target, ...] = ()

    @model_validator(mode="after")
    def _one_stack_per_target(self) -> "Stack":
        if len(set(self.targets)) < len(self.targets):
            raise Unreadable("targets names one account and region twice")
        return self


class Settings(Section):
    dry_run: bool = False
    timezone: Annotated[ZoneInfo, PlainValidator(lambda value: parse_zone(str(value)))] = ZoneInfo("UTC")
    warn_before: Annotated[timedelta, _duration(2 * MINUTE, DAY)] = 10 * MINUTE
    max_actions_per_sweep: Annotated[int, Field(ge=0)] = 50
    idle: Idle = Idle()
    dev: Dev = Dev()
    training: Training = Training()
    endpoints: Endpoints = Endpoints()
    jobs: Jobs = Jobs()
    digest: Digest = Digest()
    slack: Slack = Slack()
    metrics: Metrics = Metrics()
    stack: Stack = Stack()


def parse_settings(text: str) -> Settings:
    """Raises `Unreadable` with one line for each wrong key."""
    try:
        return checked_settings(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise Unreadable(f"not valid TOML: {error}") from None


def checked_settings(values: dict[str, Any]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise Unreadable("\n".join(map(_describe, error.errors()))) from None


def setting_names(section: type[BaseModel] = Settings, prefix: str = "") -> list[str]:
    names = []
    for name, field in section.model_fields.items():
        names.append(prefix + name)
        kinds: tuple[Any, ...] = (field.annotation, *get_args(field.annotation))
        for kind in kinds:
            if isinstance(kind, type) and issubclass(kind, Section):
                names += setting_names(kind, f"{prefix}{name}.")
    return names


def _describe(error: ErrorDetails) -> str:
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        misplaced = [name for name in setting_names() if name.split(".")[-1] == error["loc"][-1]]
        hint = f" (did you mean {' or '.join(misplaced)}?)" if misplaced else suggest(key, setting_names())
        return f"{key}: no such setting{hint}"
    cause = error["msg"].removeprefix("Value error, ")
    return f"{key}: {cause}" if isinstance(error["input"], dict) else f"{key} = {error['input']!r}: {cause}"
