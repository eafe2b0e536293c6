"""Giving a group its sizes back for a person. Only the sweep may resize one, so the request is stored for it."""

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta

from gpu_warden.clock import now
from gpu_warden.core.record import Record
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import MINUTE, SECOND, format_duration
from gpu_warden.engine.capabilities.starter import BUSY, OurStop, Waker

from .kind import GroupKind
from .rules.decision import GroupState, resize_command
from .rules.facts import Sizes

POLL_EVERY = 10 * SECOND
MEMBERS_FOLLOW = "New members take some minutes more."


class GroupWaker(Waker[GroupState]):
    kind = GroupKind
    if_snoozed_while_down = "It is at zero, and so gets its sizes back and launches new members."

    def is_down(self, resource: Resource) -> bool:
        return bool(self._own_while_at_zero(resource))

    def start(self, resource: Resource, asked_about: datetime, by: str) -> str:
        return f"{self.wake(resource, asked_about, by)} {MEMBERS_FOLLOW}"

    def stops_since(self, since: datetime) -> list[OurStop]:
        stops = (
            OurStop(record.resource, stop.at, stop.reason)
            for record in self.records.all()
            if (stop := record.state.stop) and stop.at >= since
        )
        return sorted(stops, key=lambda stop: stop.at)

    def wake(self, resource: Resource, asked_about: datetime, by: str) -> str:
        def change(record: Record[GroupState]) -> Record[GroupState]:
            stop = record.state.stop
            if not stop:
                raise Refused(f"gpu-warden is not keeping {resource.label} at zero.")
            if stop.at > asked_about + MINUTE:
                raise Refused(f"That message is out of date. Use `gpu-warden start {resource.id}` instead.")
            if record.claimed(now()):
                raise Refused(BUSY)
            return replace(record, state=replace(record.state, stop=replace(stop, asked_by=by)))

        self.ask(resource, change, reason=f"{by} asked for its sizes back.", by=by)
        return f"{resource.label} gets its sizes back within five minutes."

    def wake_and_wait(self, resource: Resource, patience: timedelta, by: str, tell: Callable[[str], None]) -> str:
        if not (own := self._own_while_at_zero(resource)):
            return f"gpu-warden is not keeping {resource.label} at zero. `gpu-warden explain {resource.id}` says more."
        command = resize_command(resource.name, self.deployment.clients.region, own)
        tell(f"{self.wake(resource, now(), by)} To do it at once: {command}")
        ends = now() + patience
        while self._own_while_at_zero(resource):
            if now() >= ends:
                late = f"{resource.label} is still at zero after {format_duration(patience)}."
                raise Refused(f"{late} gpu-warden will keep trying. To do it yourself: {command}")
            time.sleep(POLL_EVERY.total_seconds())
        return f"{resource.label} has its sizes back. {MEMBERS_FOLLOW}"

    def _own_while_at_zero(self, resource: Resource) -> Sizes | None:
        record = self.records.get(resource.id)
        return record.state.owed.own if record and record.state.stop and record.state.owed else None


STARTERS = (GroupWaker,)
