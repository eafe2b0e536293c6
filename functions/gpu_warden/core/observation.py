"""Everything known about one resource at one moment.

Readings cost money, so an observation starts without them. A rule that needs one raises `Missing`. The engine fetches
it, for many resources at once, and decides again. No rule can therefore act on a reading that nobody made.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from typing import Generic, TypeVar

from .policy import Policy
from .resource import Resource

State = TypeVar("State")
Reading = TypeVar("Reading")


@dataclass(frozen=True, kw_only=True)
class Observation(Generic[State]):
    resource: Resource
    policy: Policy
    state: State
    now: datetime


class Missing(Exception):
    def __init__(self, need: Enum) -> None:
        """`need` is of the kind's own enum, which lists its readings in the order in which to fetch them."""
        self.need = need


def require(reading: Reading | None, need: Enum) -> Reading:
    if reading is None:
        raise Missing(need)
    return reading
