"""Making a deleted endpoint again, for a person. The request is stored, and the stack sees it through."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from gpu_warden.aws.clients import FAILURES, code_of, is_lasting
from gpu_warden.clock import now
from gpu_warden.core.record import Record
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import Resource
from gpu_warden.core.units import MINUTE, format_duration
from gpu_warden.engine.capabilities.starter import BUSY, OurStop, Waker, change_record

from .endpoints import Endpoints
from .kind import EndpointKind
from .leaving import POLL_SECONDS
from .off_switch.calls import OffSwitch, refused_because
from .off_switch.rules.deletions import is_old
from .off_switch.rules.remaking import BETWEEN_TRIES, after_failure, asked_for, reason_asked
from .off_switch.rules.state import Deletion, Remake
from .rules.state import EndpointState


class EndpointWaker(Waker[EndpointState]):
    kind = EndpointKind

    def is_down(self, resource: Resource) -> bool:
        return bool(self._deletion_of(resource))

    def stops_since(self, since: datetime) -> list[OurStop]:
        stops = (
            OurStop(record.resource, deletion.at, deletion.reason)
            for record in self.records.all()
            if (deletion := record.state.deletion) and deletion.at >= since and not deletion.remake
        )
        return sorted(stops, key=lambda stop: stop.at)

    def start(self, resource: Resource, asked_about: datetime, by: str) -> str:
        def change(record: Record[EndpointState]) -> Record[EndpointState]:
            deletion = _free_deletion(record)
            if deletion.at > asked_about + MINUTE:
                raise Refused(f"That message is out of date: {resource.label} has been deleted again since.")
            return _with_deletion(record, asked_for(deletion, by))

        self.ask(resource, change, reason=reason_asked(by), by=by)
        return f"{resource.label} will be made again. That begins within five minutes, and Slack hears when it serves."

    def wake(self, resource: Resource, asked_about: datetime, by: str) -> str:
        self._check_config(resource)
        reply = self.start(resource, asked_about, by)
        try:
            if self.deployment.service(Endpoints).describe(resource.name):
                return reply
            refusal = self._create(resource, by)
        except (Refused, *FAILURES):  # without the rights, or while its name is taken, the stack does it
            return reply
        if refusal:
            raise _not_made(resource, refusal)
        return f"{resource.label} is being made again. Slack hears when it serves."

    def wake_and_wait(self, resource: Resource, patience: timedelta, by: str, tell: Callable[[str], None]) -> str:
        if not (deletion := self._deletion_of(resource)):
            return f"gpu-warden has not deleted {resource.label}. `gpu-warden explain {resource.id}` shows its state."
        asked = now()
        tell(self.wake(resource, asked, by))
        while not self._serves(resource, deletion, asked):
            if now() >= asked + patience:
                late = f"{resource.label} does not serve after {format_duration(patience)}. gpu-warden carries on."
                raise Refused(f"{late} `gpu-warden explain {resource.id}` shows how far it is.")
            time.sleep(POLL_SECONDS)
        rest = " Its weights, counts and autoscaling follow within minutes." if self._deletion_of(resource) else ""
        return f"{resource.label} is in service.{rest}"

    def _check_config(self, resource: Resource) -> None:
        """One that is on its way back no longer depends on it."""
        deletion = self._deletion_of(resource)
        if not deletion or deletion.remake:
            return
        with suppress(*FAILURES):
            if not self.deployment.service(OffSwitch).has_config(deletion.definition):
                config = deletion.definition.config
                raise Refused(f"{resource.label} cannot be made again: its configuration {config} has been deleted.")

    def _create(self, resource: Resource, by: str) -> str:
        """Returns why AWS refused, if it did. The try is stored first, so that the stack knows the new endpoint."""

        def change(record: Record[EndpointState]) -> Record[EndpointState]:
            deletion = _free_deletion(record)
            if deletion.remake:
                raise Refused(BUSY)
            return _with_deletion(record, replace(deletion, remake=Remake(now(), reason_asked(by))))

        deletion = _free_deletion(change_record(self.records, resource, change))

        try:
            accepted = self.deployment.service(OffSwitch).create(resource.name, deletion.definition)
        except FAILURES as error:
            if not is_lasting(error) or "AccessDenied" in code_of(error):
                raise
            why = refused_because(error)
            self._note(resource, deletion, after_failure(replace(deletion, remake=None), now(), why, for_hours=False))
            return why
        if accepted:
            self._note(resource, deletion, deletion.with_remake(accepted=True))
        return ""

    def _note(self, resource: Resource, before: Deletion, after: Deletion) -> None:
        """If this fails, the stack finds out for itself what came of the try."""

        def change(record: Record[EndpointState]) -> Record[EndpointState]:
            if _free_deletion(record) != before:
                raise Refused(BUSY)
            return _with_deletion(record, after)

        with suppress(Refused, *FAILURES):
            change_record(self.records, resource, change)

    def _serves(self, resource: Resource, deletion: Deletion, asked: datetime) -> bool:
        endpoint = self.deployment.service(Endpoints).describe(resource.name, tags={})
        if not endpoint or is_old(endpoint, deletion):
            latest = self._deletion_of(resource)
            if latest and latest.asked_by and latest.setback and latest.setback.count:  # the stack's try failed
                raise _not_made(resource, latest.setback.why)
            return not latest
        if endpoint.status == "Failed" and endpoint.created >= asked - MINUTE:
            raise Refused(f"{resource.label} failed. {endpoint.failure} Its definition is kept, and it is tried again.")
        return endpoint.status == "InService"

    def _deletion_of(self, resource: Resource) -> Deletion | None:
        record = self.records.get(resource.id)
        return record.state.deletion if record else None


def _not_made(resource: Resource, why: str) -> Refused:
    again = f"Its definition is kept, and it is tried again in {format_duration(BETWEEN_TRIES)}."
    return Refused(f"{resource.label} could not be made again. {why} {again}")


def _free_deletion(record: Record[EndpointState]) -> Deletion:
    if not record.state.deletion:
        raise Refused(f"gpu-warden has not deleted {record.resource.label}, or it is back already.")
    if record.claimed(now()):
        raise Refused(BUSY)
    return record.state.deletion


def _with_deletion(record: Record[EndpointState], deletion: Deletion) -> Record[EndpointState]:
    return replace(record, state=replace(record.state, deletion=deletion))


STARTERS = (EndpointWaker,)
