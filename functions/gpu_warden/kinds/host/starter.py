"""What people ask of a host through the stack: to undo our stop, to have it now, or to make it smaller."""

from dataclasses import replace
from datetime import datetime

from gpu_warden.aws.clients import FAILURES, describe_with_notes, is_lasting
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Host, Power
from gpu_warden.core.history import Event
from gpu_warden.core.policy import resolve_policy
from gpu_warden.core.record import Record
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import HOST_ROLES, STOPPED_ROLES
from gpu_warden.core.units import MINUTE, SECOND, format_duration
from gpu_warden.engine.capabilities.starter import BUSY, Hastener, Resizer, change_record, note_request
from gpu_warden.engine.run import Run

from .kind import HostKind
from .model.state import HostState, Morning
from .resize.on_request import as_which_type, check_resize, resize
from .resize.rules.spare_cards import SPARE_CARDS
from .start.launcher import Launcher
from .start.rules import KEEPS_TRYING
from .sweep import reconcile_hosts


class HostStarter(Hastener[HostState], Resizer[HostState]):
    kind = HostKind

    def is_down(self, resource: Resource) -> bool:
        return any(host.power is not Power.RUNNING for host in self.deployment.instances.by_id([resource.id]))

    def why_gone(self, record: Record[HostState]) -> str:
        host = record.resource
        why = f"{host.label} has been terminated. To get it back: gpu-warden restore {host.id}"
        return why if record.state.was_terminated else ""

    def start(self, resource: Resource, asked_about: datetime, by: str) -> str:
        host = self._existing(resource)
        policy = resolve_policy(host.tags, self.deployment.settings, now(), instance_type=host.type, roles=HOST_ROLES)
        if policy.role not in STOPPED_ROLES:
            raise Refused("Its tags no longer let gpu-warden start it.")
        if host.power is Power.STOPPING:
            raise Refused("It is still stopping. Try again in a minute.")
        self.prepare_start(host, asked_about, by, tries=Morning(now(), tries=1, asked_at=now(), asked_by=by))
        try:
            started = Launcher(self.deployment, host).start(policy.fallback_types)
        except FAILURES as error:
            if is_lasting(error):
                change_record(self.records, resource, _without_tries)
                raise
            again = f"gpu-warden keeps trying for {format_duration(KEEPS_TRYING)}."
            return f"{host.label} cannot start now. {again} {describe_with_notes(error)}"
        return f"{host.label} is starting. {as_which_type(self.deployment, started)}".strip()

    def resize(self, resource: Resource, asked_about: datetime, by: str) -> str:
        host = self._existing(resource)
        record = self.records.get(host.id) or self.records.new(resource)
        spare = record.state.spare_cards
        posted = (notice.at for notice in record.findings if notice.code == SPARE_CARDS)
        if not (spare and spare.type == host.type and any(abs(at - asked_about) <= SECOND for at in posted)):
            raise Refused(f"That message is out of date. To choose a type: gpu-warden resize {host.id} TYPE")
        said = [*check_resize(self.deployment, host, spare.smaller), *resize(self.deployment, host, spare.smaller)]
        note_request(self.deployment, record, Event.ASKED, reason=f"{by} asked to make it a {spare.smaller}.", by=by)
        return " ".join(said)

    def prepare_start(self, host: Host, asked_about: datetime, by: str, tries: Morning | None = None) -> None:
        """Calls its termination off, which could otherwise overtake a start that has to wait for capacity."""
        reason = f"{by} asked to start it."

        def change(record: Record[HostState]) -> Record[HostState]:
            state = record.state
            if not host.is_down or not state.stop or state.stop.at > asked_about + MINUTE:
                raise Refused(f"That message is out of date: {host.label} is {host.power}.")
            if record.claimed(now()) or state.termination:
                raise Refused(BUSY)
            if state.retirement:
                state = replace(state, retirement=None, called_off=reason)
            return replace(record, state=replace(state, morning=tries or state.morning))

        self.ask(host.resource(None), change, reason=reason, by=by)

    def look_now(self, run: Run, resource: Resource) -> None:
        reconcile_hosts(run, [resource.id])

    def stop_now(self, run: Run, resource: Resource, asked_about: datetime, by: str) -> bool:
        """The stop still needs a fresh reading that shows it idle."""

        def change(record: Record[HostState]) -> Record[HostState]:
            warned = record.state.warned
            if not warned or not asked_about <= warned.at <= asked_about + 4 * MINUTE or record.claimed(now()):
                raise Refused("That warning is no longer valid, so nothing was stopped.")
            hastened = replace(warned, deadline=min(warned.deadline, now()))
            return replace(record, state=replace(record.state, warned=hastened))

        self.ask(self._existing(resource).resource(None), change, reason=f"{by} asked to stop it now.", by=by)
        self.look_now(run, resource)
        record = self.records.get(resource.id)
        return bool(record and record.state.stop)

    def _existing(self, resource: Resource) -> Host:
        for host in self.deployment.instances.by_id([resource.id]):
            return host
        raise Refused(f"{resource.label} no longer exists.")


def _without_tries(record: Record[HostState]) -> Record[HostState]:
    return replace(record, state=replace(record.state, morning=None))


STARTERS = (HostStarter,)
