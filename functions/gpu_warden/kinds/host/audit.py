"""A week of each GPU host, also of those that are stopped or gone."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from gpu_warden.aws.account import Account, GpuHost, gpu_hosts
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Hardware, Host, Power, plain_group_in
from gpu_warden.core.money.arithmetic import times, total
from gpu_warden.core.money.audit import Audit, Disks
from gpu_warden.core.money.uptime import Uptime
from gpu_warden.core.money.usage import Usage
from gpu_warden.core.units import DAY
from gpu_warden.engine.capabilities.survey import AuditPart

from .meter import HostMeter, forgotten_by_ec2
from .week import HostReader

LONG_STOPPED = 30 * DAY


class HostAudit(AuditPart):
    what = "the metrics of instances"

    @cached_property
    def _hosts(self) -> list[GpuHost]:
        return self.survey.attempt("instances", lambda: gpu_hosts(self.survey.account, with_terminated=True)) or []

    def usage(self) -> Iterator[Usage]:
        ran = self.survey.ran(HostMeter)
        listed = {host.id for host, _ in self._hosts}
        gone = [_gone(self.survey.account, ran[host][-1]) for host in sorted(ran.keys() - listed)]
        return self._usage([*self._hosts, *gone], ran)

    def usage_of(self, hosts: Sequence[GpuHost]) -> Iterator[Usage]:
        return self._usage(hosts, self.survey.ran(HostMeter, only={host.id for host, _ in hosts}))

    def _usage(self, hosts: Sequence[GpuHost], ran: Mapping[str, Sequence[Uptime]]) -> Iterator[Usage]:
        """Yields the usage of those hosts that run now, or ran in the week."""
        survey = self.survey
        shown = [(host, hardware) for host, hardware in hosts if host.id in ran or host.power is Power.RUNNING]
        survey.progress(0, len(shown))
        sizes = _on_demand_groups([host for host, _ in hosts if host.power is Power.RUNNING])
        for usage in HostReader(survey).read(shown, ran):
            survey.progress(1, 0)
            yield replace(usage, group_size=sizes[usage.group])

    def amend(self, audit: Audit) -> Audit:
        return replace(audit, disks=self.survey.attempt("disks", lambda: list(self._disks())) or [])

    def _disks(self) -> Iterator[Disks]:
        account = self.survey.account
        for host, _ in self._hosts:
            if host.power is Power.STOPPED and host.stopped_at and host.stopped_at < now() - LONG_STOPPED:
                volumes = account.instances.volume_sizes(host)
                yield Disks(
                    resource=self.survey.located(host.resource(None)),
                    stopped_at=host.stopped_at,
                    gigabytes=sum(size for _, size in volumes),
                    cost=total(times(account.prices.storage(kind), size) for kind, size in volumes),
                )


def _on_demand_groups(running: Sequence[Host]) -> Counter[str]:
    left_out = {"", *(plain_group_in(host.tags) for host in running if host.is_spot)}
    return Counter(group for host in running if (group := plain_group_in(host.tags)) not in left_out)


def _gone(account: Account, last: Uptime) -> GpuHost:
    host = forgotten_by_ec2(last)
    return host, account.instance_types.hardware_of(host.type) or Hardware(gpus=last.gpus, vcpus=1)


AUDITS = (HostAudit,)
