"""What people ask of a host through the stack: to undo our stop, or to have it now."""

from dataclasses import replace
from datetime import datetime

from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Host, Power
from gpu_warden.core.policy import resolve_policy
from gpu_warden.core.record import Record
from gpu_warden.core.refused import Refused
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import HOST_ROLES, Role
from gpu_warden.core.units import MINUTE
from gpu_warden.engine.capabilities.starter import BUSY, Hastener
from gpu_warden.engine.run import Run

from .kind import HostKind
from .model.state import HostState
from .stop.power import HostPower
from .sweep import reconcile_hosts


class HostStarter(Hastener[HostState]):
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
        if policy.role not in (Role.DEV, Role.TRAINING):
            raise Refused("Its tags no longer let gpu-warden start it.")
        if host.power is Power.STOPPING:
            raise Refused("It is still stopping. Try again in a minute.")
        self.prepare_start(host, asked_about, by)
        self.deployment.service(HostPower).start(host)
        return f"{host.label} is starting. If AWS is short of this GPU type, the start may have to wait."

    def prepare_start(self, host: Host, asked_about: datetime, by: str) -> None:
        """Calls its termination off, which could otherwise overtake a start that has to wait for capacity."""
        reason = f"{by} asked to start it."

        def change(record: Record[HostState]) -> Record[HostState]:
            state = record.state
            if not host.is_down or not state.stop or state.stop.at > asked_about + MINUTE:
                raise Refused(f"That message is out of date: {host.label} is {host.power}.")
            if record.claimed(now()) or state.termination:
                raise Refused(BUSY)
            called_off = replace(state, retirement=None, called_off=reason)
            return replace(record, state=called_off) if state.retirement else record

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


STARTERS = (HostStarter,)
