"""Lamps are switched off half an hour after they were lit."""

from dataclasses import dataclass, replace
from datetime import datetime

from gpu_warden.aws.console import ConsolePage
from gpu_warden.clock import now
from gpu_warden.core.decision import Action
from gpu_warden.core.observation import Observation
from gpu_warden.core.resource import Resource
from gpu_warden.core.stopping.scheduled_stop import SCHEDULED_STOPS, ScheduledStop, ScheduledStopState, settle, stop_at
from gpu_warden.core.tags import ROLE, Role
from gpu_warden.core.units import MINUTE
from gpu_warden.core.verdict import Verdict
from gpu_warden.engine.capabilities.mixins import Explaining
from gpu_warden.engine.kind import RereadingKind, stop_step
from gpu_warden.store.format import StoredScheduledStop

LIT: dict[str, datetime] = {}  # it stands in for the service


@dataclass(frozen=True, kw_only=True)
class LampObservation(Observation[ScheduledStopState]):
    lit: datetime | None


class LampKind(RereadingKind, Explaining):
    name = "lamp"
    prefixes = ("lamp/",)
    roles = (Role.DEV,)
    stored = StoredScheduledStop
    blank = ScheduledStopState()

    def console_page(self, resource_id):
        return ConsolePage(service="lamps", path="/")

    def discover(self, run, only):
        return dict(LIT)

    def recall(self, records):
        return dict.fromkeys(record.resource.id for record in records)

    def observe(self, run, listed, record, now):
        resource = Resource(record.resource.id, "desk", hourly=6, tags={ROLE: Role.DEV})
        policy = self.policy(run, resource, record, now)
        return LampObservation(resource=resource, policy=policy, state=record.state, now=now, lit=listed)

    def observe_again(self, run, record):
        return self.observe(run, LIT.get(record.resource.id), record, now())

    def decide(self, observation):
        decision = settle(replace(ScheduledStop.about(observation), started=observation.lit))
        if decision.state.stop or not observation.lit:
            return decision.keep(Verdict.STOPPED, "It is off.")
        return stop_at(decision, observation.lit + 30 * MINUTE, "It is lit for half an hour.")

    def steps(self):
        return {Action.STOP: stop_step(SCHEDULED_STOPS, self._switch_off)}

    def _switch_off(self, decision):
        del LIT[decision.resource.id]


KINDS = (LampKind,)
