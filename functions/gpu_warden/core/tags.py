"""What a resource's tags ask for. One unreadable tag makes the whole resource hands-off."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from difflib import SequenceMatcher
from enum import StrEnum
from functools import lru_cache, partial
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from .hours import parse_hours
from .parsing import DASHES, Unreadable, is_date, parse_duration, parse_time, suggest
from .units import DAY, MINUTE, iso

ROLE = "gpu-warden"
OWNER = "gpu-warden:owner"
IDLE_AFTER = "gpu-warden:idle-after"
SNOOZE_UNTIL = "gpu-warden:snooze-until"
HOURS = "gpu-warden:hours"
JOB = "gpu-warden:job"
FINISHED = "gpu-warden:finished"
CAPACITY = "gpu-warden:capacity"
AFTER_HOURS = "gpu-warden:after-hours"
MAX_RUNTIME = "gpu-warden:max-runtime"
LOCAL_DISK = "gpu-warden:local-disk"
FALLBACK_TYPES = "gpu-warden:fallback-types"
NEXT_TYPE = "gpu-warden:next-type"  # gpu-warden itself writes these two
OWN_SIZES = "gpu-warden:own-sizes"
_KEYS = (
    ROLE,
    OWNER,
    IDLE_AFTER,
    SNOOZE_UNTIL,
    HOURS,
    JOB,
    FINISHED,
    CAPACITY,
    AFTER_HOURS,
    MAX_RUNTIME,
    LOCAL_DISK,
    FALLBACK_TYPES,
    NEXT_TYPE,
    OWN_SIZES,
)

SILENCE = ("off", "false", "no")
SHORTEST_WINDOW = 15 * MINUTE
LONGEST_WINDOW = 7 * DAY
NEVER = timedelta.max
MOST_FALLBACKS = 8  # so that their names fit in the tag NEXT_TYPE
CLOCK_SKEW = 5 * MINUTE

Tags = Mapping[str, str]


class Role(StrEnum):
    DEV = "dev"
    TRAINING = "training"
    INFERENCE = "inference"
    WATCH = "watch"


HOST_ROLES = (Role.DEV, Role.TRAINING, Role.WATCH)
STOPPED_ROLES = (Role.DEV, Role.TRAINING)  # of the hosts that we may stop and start
ENDPOINT_ROLES = (Role.INFERENCE, Role.DEV, Role.WATCH)


class LocalData(StrEnum):
    """What a stop does about the files on a local disk."""

    ERASE = "erase"
    HOLD = "hold"
    SAVE = "save"


class Limits(NamedTuple):
    low: int
    high: int

    def __str__(self) -> str:
        return f"{self.low}-{self.high}"


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    RUNNING = "running"  # a job has begun, so no earlier one's outcome counts


@dataclass(frozen=True)
class Marker:
    outcome: Outcome
    at: datetime

    @property
    def succeeded(self) -> bool:
        return self.outcome is Outcome.SUCCEEDED

    def __str__(self) -> str:
        return f"{self.outcome} {iso(self.at)}"


class BadTag(NamedTuple):
    key: str
    value: str  # empty if the key is what is wrong
    why: str
    mistake: str = ""  # the end of `why`, after the key and the value. Empty if the key is what is wrong.


def read_tags(
    tags: Tags, roles: Collection[Role], zone: ZoneInfo, now: datetime
) -> tuple[dict[str, Any], list[BadTag]]:
    """The values by their names in `Policy`, and what is unreadable. If anything is, there are no values."""
    if is_silenced(tags):
        return {}, []
    problems = [BadTag(key, "", why) for key in sorted(tags) if (why := _key_problem(key))]
    if ROLE not in tags:
        return {}, problems
    readers: dict[str, tuple[str, Callable[[str], Any], str]] = {
        ROLE: ("role", partial(_role, roles=roles), " or ".join(roles)),
        IDLE_AFTER: ("idle_after", parse_idle_after, "90m"),
        SNOOZE_UNTIL: ("snooze_until", partial(parse_time, zone=zone), "2027-01-15T18:00"),
        HOURS: ("hours", partial(parse_hours, default_zone=zone), "Mon-Fri 08:00-20:00 Europe/Berlin"),
        FINISHED: ("marker", partial(_marker, zone=zone, now=now), "succeeded 2027-01-15T18:00:00Z"),
        CAPACITY: ("capacity", _capacity, "2-8"),
        AFTER_HOURS: ("closed_after_hours", _after_hours, "on-demand"),
        MAX_RUNTIME: ("max_runtime", partial(parse_duration, least=5 * MINUTE, most=28 * DAY), "6h"),
        LOCAL_DISK: ("local_data", _local_data, "save"),
        FALLBACK_TYPES: ("fallback_types", _instance_types, "g5.2xlarge, g6.xlarge"),
    }
    values = {}
    for key, (field, read, example) in readers.items():
        try:
            if key in tags:
                values[field] = read(tags[key])
        except Unreadable as cause:
            mistake = f"is unreadable: {cause}. A valid example: {example}."
            problems.append(BadTag(key, tags[key], f'The tag {key} = "{tags[key]}" {mistake}', mistake))
    return {} if problems else values, problems


def owner_of(tags: Tags) -> str:
    return _text_of(tags, OWNER) or _text_of(tags, "owner")


def job_of(tags: Tags) -> str:
    return tags.get(JOB, "").strip().lower()


def is_silenced(tags: Tags) -> bool:
    return tags.get(ROLE, "").strip().lower() in SILENCE


def value_of(tags: Tags, key: str) -> str:
    """A tag's value in small letters, for comparing. Reports show `written_value`."""
    return written_value(tags, key).lower()


def written_value(tags: Tags, key: str) -> str:
    """A tag's value as it was written, under its key in any case."""
    key = key.strip().lower()
    return owner_of(tags) if key == "owner" else _text_of(tags, key)


def _text_of(tags: Tags, key: str) -> str:
    """The value of a key in any case. Of several spellings, the one in small letters wins, unless it is empty."""
    spellings = sorted((name for name in tags if name.strip().lower() == key), reverse=True)
    return next((text for name in spellings if (text := tags[name].strip())), "")


def is_near(key: str, known: str) -> bool:
    return SequenceMatcher(None, _letters(key), _letters(known)).ratio() >= 0.9


def is_ours(key: str) -> bool:
    return key == ROLE or key.startswith(f"{ROLE}:")


@lru_cache(maxsize=4096)
def looks_like_ours(key: str) -> bool:
    """Whether the key is one of ours, even if it is misspelt."""
    return is_ours(key) or _letters(key) == _letters(OWNER) or bool(_key_problem(key))


@lru_cache(maxsize=4096)
def _key_problem(key: str) -> str:
    """A misspelt key may be someone's attempt to protect their work, so it is never just ignored."""
    bare = _letters(key)
    if key in _KEYS or bare == _letters(OWNER):
        return ""
    stem = _letters(re.split(r"[:/.]", key)[0])
    if bare.startswith(_letters(ROLE)) or SequenceMatcher(None, stem, _letters(ROLE)).ratio() >= 0.85:
        return f'The tag key "{key}" is not one that gpu-warden knows{suggest(key, _KEYS)}.'
    return ""


def _letters(text: str) -> str:
    return re.sub(r"[^a-z]", "", text.lower())


def _role(text: str, roles: Collection[Role]) -> Role:
    word = text.strip().lower()
    if word not in tuple(Role):
        raise Unreadable(f"it is not a role{suggest(word, [*roles, *SILENCE])}")
    if word not in roles:
        raise Unreadable("that role is for another kind of resource")
    if word in (Role.DEV, Role.TRAINING) and text != text.strip():
        raise Unreadable("it has spaces around it, which IAM does not trim")
    return Role(word)


def parse_idle_after(text: str) -> timedelta:
    return NEVER if text.strip().lower() == "never" else parse_duration(text, SHORTEST_WINDOW, LONGEST_WINDOW)


def parse_instance_type(text: str) -> str:
    name = text.translate(DASHES).strip().lower().removeprefix("ml.")
    if not re.fullmatch(r"[a-z][a-z0-9-]*\.[a-z0-9-]+", name):
        raise Unreadable(f'"{text}" is not an EC2 instance type')
    return name


def _instance_types(text: str) -> tuple[str, ...]:
    if text.strip().lower() in ("none", *SILENCE):
        return ()
    types = tuple(dict.fromkeys(map(parse_instance_type, re.findall(r"[^\s,;/|+:\[\]\"']+", text))))
    if len(types) > MOST_FALLBACKS:
        raise Unreadable(f"it lists more than {MOST_FALLBACKS} types")
    return types


def _marker(text: str, zone: ZoneInfo, now: datetime) -> Marker:
    outcome, _, when = " ".join(text.lower().split()).partition(" ")
    if outcome not in tuple(Outcome):
        raise Unreadable("it must begin with succeeded or failed")
    if not when or is_date(when.upper()):
        raise Unreadable("it has no time of day, which is needed because launch templates copy tags")
    at = parse_time(when, zone)
    if at > now + CLOCK_SKEW:
        raise Unreadable("its time is in the future")
    return Marker(Outcome(outcome), at)


def _capacity(text: str) -> Limits:
    match = re.fullmatch(r"([0-9]{1,4})\s*-\s*([0-9]{1,4})", text.translate(DASHES).strip())
    if not match:
        raise Unreadable("it is not a minimum and a maximum")
    limits = Limits(int(match[1]), int(match[2]))
    if limits.low > limits.high:
        raise Unreadable("the minimum is above the maximum")
    if not limits.high:
        raise Unreadable("a daytime maximum of 0 would never serve a request")
    return limits


def _after_hours(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("on-demand", "closed"):
        raise Unreadable("it is neither on-demand nor closed")
    return word == "closed"


def _local_data(text: str) -> LocalData:
    word = text.strip().lower()
    if word not in tuple(LocalData):
        raise Unreadable(f"it is not save, hold or erase{suggest(word, list(LocalData))}")
    return LocalData(word)
