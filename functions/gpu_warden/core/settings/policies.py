"""The `[[policy]]` tables: what each matches, and the settings that it changes."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from fnmatch import translate
from functools import cache
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from ..hours import parse_hours
from ..parsing import Unreadable, suggest
from ..tags import LONGEST_WINDOW, ROLE, Role, Tags, parse_idle_after
from ..units import MINUTE
from .host_check import LocalDataSetting
from .values import (
    AfterHoursWindow,
    Holidays,
    MorningGrace,
    Name,
    OneOrMore,
    Percent,
    Positive,
    Section,
    WarningTime,
    duration,
)

MOST_POLICIES = 1000
SHORTEST_STUCK = 30 * MINUTE
LONGEST_KEY = 128  # AWS's limits for a tag
LONGEST_VALUE = 256

LoweredTags = Mapping[str, Sequence[str]]  # Team and team can both be there, with different values


def _conditions(table: Any) -> dict[str, str]:
    if not isinstance(table, dict):
        raise Unreadable('it must be a table, such as { team = "vision" }')
    conditions: dict[str, str] = {}
    for written_key, written_value in table.items():
        if isinstance(written_value, dict | list):
            raise Unreadable(
                f"{written_key} needs one value. For several, write a policy for each. Quote a key that has a dot"
            )
        key = written_key.strip().lower()
        value = str(written_value).strip().lower()
        if conditions.setdefault(key, value) != value:
            raise Unreadable(f"it can never match, because it asks for two values of {key}")
        if not 0 < len(key) <= LONGEST_KEY or len(value) > LONGEST_VALUE:
            limits = f"a tag's key has 1 to {LONGEST_KEY} characters, and its value up to {LONGEST_VALUE}"
            raise Unreadable(f"it can never match, because {limits}")
    if (role := conditions.get(ROLE)) is not None and not any(fits(role, known) for known in Role):
        raise Unreadable(f'it can never match, because "{role}" is not a role{suggest(role, Role)}')
    return conditions


def _instance_types(patterns: tuple[str, ...]) -> tuple[str, ...]:
    if not patterns:
        raise Unreadable("it can never match, because the list is empty")
    for pattern in patterns:
        if not re.fullmatch(r"[\w.*-]*[.*][\w.*-]*", pattern):
            raise Unreadable(f'"{pattern}" can never match; write a type such as p5.48xlarge, or a family as p5.*')
    return tuple(pattern.lower() for pattern in patterns)


def _hours(text: str) -> str:
    parse_hours(text, ZoneInfo("UTC"))
    return text


def _channel(text: str) -> str:
    if re.fullmatch(r"[CG][A-Z0-9]{8,12}", text):
        return text
    if not re.fullmatch(r"#?[\w-]{1,80}", text):
        raise Unreadable("it is neither a channel's name, such as #vision-gpus, nor its id")
    return f"#{text.removeprefix('#').lower()}"


class NamedPolicy(Section):
    """A value that is None is left to the defaults."""

    name: Name
    match: Annotated[dict[str, str], PlainValidator(_conditions)] = Field(default_factory=dict)
    instance_types: Annotated[tuple[str, ...], OneOrMore, AfterValidator(_instance_types)] = ()

    idle_after: Annotated[timedelta, PlainValidator(lambda value: parse_idle_after(str(value)))] | None = None
    after_hours_idle: AfterHoursWindow | None = None
    morning_grace: MorningGrace | None = None
    warn_before: WarningTime | None = None
    hours: Annotated[str, AfterValidator(_hours)] | None = None
    holidays: Holidays | None = None
    gpu_percent: Percent | None = None
    cpu_cores: Positive | None = None
    network_mb_per_s: Positive | None = None
    disk_mb_per_s: Positive | None = None
    channel: Annotated[str, AfterValidator(_channel)] | None = None
    terminate: bool = True
    stop_stuck_after: Annotated[timedelta, duration(SHORTEST_STUCK, LONGEST_WINDOW)] | None = None
    local_data: LocalDataSetting | None = None
    dry_run: bool = False

    def has_tags(self, tags: LoweredTags) -> bool:
        for key, wanted in self.match.items():
            if "*" in key:
                values: Sequence[str] = [value for name in tags if fits(key, name) for value in tags[name]]
            else:
                values = tags.get(key, ())
            if not any(fits(wanted, value) for value in values):
                return False
        return True

    def has_type(self, instance_type: str) -> bool:
        """SageMaker's ml.p5.48xlarge is a p5.48xlarge too. An unknown type must not escape a dry run."""
        if not instance_type and self.dry_run:
            return True
        names = (instance_type, instance_type.removeprefix("ml."))
        return not self.instance_types or any(fits(wanted, name) for wanted in self.instance_types for name in names)

    def hides(self, later: "NamedPolicy") -> bool:
        """Whether it matches everything that the later one does. A pattern that fits another's text covers it."""
        if not self.has_tags({key: [value] for key, value in later.match.items()}):
            return False
        return all(map(self.has_type, later.instance_types or ["*"]))


def first_match(policies: Sequence[NamedPolicy], tags: Tags, instance_types: Sequence[str]) -> NamedPolicy | None:
    if not policies:
        return None
    lowered = defaultdict(list)
    for key, value in tags.items():
        lowered[key.strip().lower()].append(value.strip().lower())
    return next(
        (policy for policy in policies if policy.has_tags(lowered) and any(map(policy.has_type, instance_types))), None
    )


def fits(pattern: str, text: str) -> bool:
    return bool(_matcher(pattern)(text)) if "*" in pattern else pattern == text


@cache
def _matcher(pattern: str) -> Callable[[str], object]:
    only_star_is_special = re.sub(r"([?[])", r"[\1]", pattern)
    return re.compile(translate(only_star_is_special)).match


def _each_can_match(policies: tuple[NamedPolicy, ...]) -> tuple[NamedPolicy, ...]:
    problems = []
    for number, policy in enumerate(policies):
        earlier = policies[:number]
        if any(other.name.lower() == policy.name.lower() for other in earlier):
            problems.append(f'two policies are named "{policy.name}"')
        elif first := next((other for other in earlier if other.hides(policy)), None):
            problems.append(
                f'"{policy.name}" can never match, because "{first.name}" comes first and matches all that it does. '
                "Put the narrower one first"
            )
    if problems:
        raise Unreadable("\n".join(problems))
    return policies


def _as_tables(value: object) -> object:
    if not isinstance(value, list):
        raise Unreadable("each policy begins with [[policy]], in double brackets")
    if len(value) > MOST_POLICIES:
        raise Unreadable(f"there are {len(value):,}, and the limit is {MOST_POLICIES:,}")
    return value


Policies = Annotated[tuple[NamedPolicy, ...], BeforeValidator(_as_tables), AfterValidator(_each_can_match)]
