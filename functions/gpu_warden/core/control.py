"""Pauses: of the whole stack or of one kind, until `resume` or until a set time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self
from zoneinfo import ZoneInfo

from .units import format_time

EVERYTHING = ""


@dataclass(frozen=True)
class Control:
    paused: bool = False
    by: str = ""  # empty if it ended by itself
    at: datetime | None = None  # of the latest pause or resume
    until: datetime | None = None
    unannounced: bool = False  # Slack has still to hear of it
    for_deletion: bool = False  # the stack is being deleted
    only: Mapping[str, "Control"] = field(default_factory=dict)  # by kind; each is a switch of its own

    @property
    def is_uninstalling(self) -> bool:
        return self.paused and self.for_deletion

    def switches(self, now: datetime) -> dict[str, "Control"]:
        """The switch of each kind, and that of `EVERYTHING`. A pause whose time is over has ended."""
        stored = {EVERYTHING: replace(self, only={}), **self.only}
        return {
            scope: Control(at=switch.until, unannounced=True) if switch.until and switch.until <= now else switch
            for scope, switch in stored.items()
        }

    @classmethod
    def of(cls, switches: Mapping[str, Self]) -> Self:
        only = {scope: switch for scope, switch in switches.items() if scope != EVERYTHING}
        return replace(switches[EVERYTHING], only=only)

    def pauses(self, now: datetime) -> dict[str, "Control"]:
        return {scope: switch for scope, switch in self.switches(now).items() if switch.paused}

    def describe_pauses(self, now: datetime, zone: ZoneInfo) -> list[str]:
        return [describe_switch(scope, switch, zone, now) for scope, switch in self.pauses(now).items()]

    def for_kind(self, kind: str, now: datetime) -> "Control":
        """All that rules need: whether that kind is paused, and when that last changed."""
        if not (self.at or self.paused or self.only):
            return self
        applying = [switch for scope, switch in self.switches(now).items() if scope in (EVERYTHING, kind)]
        return Control(
            paused=any(switch.paused for switch in applying),
            at=max((switch.at for switch in applying if switch.at), default=None),
        )


def describe_switch(scope: str, switch: Control, zone: ZoneInfo, now: datetime) -> str:
    for_kind = f" for {scope}s" if scope else ""
    if switch.paused:
        until = format_time(switch.until, zone, now=now) if switch.until else "someone resumes it"
        since = f" since {format_time(switch.at, zone, now=now)}" if switch.at else ""
        return f"gpu-warden is paused{for_kind}{since}, until {until}. Paused by {switch.by}."
    why = f"Resumed by {switch.by}." if switch.by else "The pause ended at its set time."
    return f"gpu-warden is no longer paused{for_kind}. {why}"
