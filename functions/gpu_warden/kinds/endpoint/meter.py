"""The instance-hours of every GPU endpoint."""

from collections.abc import Collection, Sequence
from datetime import datetime
from functools import partial

from gpu_warden.aws.clients import Report
from gpu_warden.core.money.arithmetic import times
from gpu_warden.core.money.daily import PERIOD
from gpu_warden.core.money.uptime import Key, Readings, Uptime
from gpu_warden.core.resource import Resource
from gpu_warden.core.tags import Tags
from gpu_warden.engine.meter import Meter, ReadUptimes

from .endpoints import Endpoints, gpu_query
from .rules.facts import PREFIX


class EndpointMeter(Meter):
    name = "endpoint"

    def list_current(self, report: Report, only: Collection[str] | None = None) -> dict[str, ReadUptimes]:
        listed = self.account.service(Endpoints).listed()
        return {PREFIX + name: partial(self._uptimes, name, tags) for name, tags in listed.items()}

    def readings(self, uptimes: Sequence[Uptime], start: datetime, end: datetime) -> dict[Key, Readings]:
        queries = {uptime.key: gpu_query(uptime.resource.name, uptime.part, "Maximum") for uptime in uptimes}
        peaks = self.account.metrics.read_series(queries, start, end, PERIOD)
        return {key: Readings(gpus=[series]) for key, series in peaks.items()}

    def _uptimes(self, name: str, tags: Tags) -> list[Uptime]:
        """A variant at zero has one too, since its return may not move the endpoint's time of last change."""
        return [
            Uptime(
                resource=Resource(PREFIX + name, name, fleet.type, times(fleet.hourly, fleet.instances), tags),
                part=fleet.variant,
                usage_type=fleet.usage + fleet.type,
                instances=fleet.instances,
                gpus=(fleet.gpus or 0) * fleet.instances,
                start=changed,
            )
            for changed, fleet in self.account.service(Endpoints).fleets(name)
            if fleet.may_have_gpus
        ]


METERS = (EndpointMeter,)
