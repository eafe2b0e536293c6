"""Reading how many of a host's cards worked in the last week, and finding the cheapest type that has enough."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import FAILURES, describe
from gpu_warden.aws.host_metrics import CPU_METRIC, UTILIZATION, HostMetrics, ec2_query, rollup
from gpu_warden.core.facts.ec2 import Hardware
from gpu_warden.core.facts.signals import EC2_PERIOD
from gpu_warden.core.units import DAY, floor
from gpu_warden.log import log

from ..model.answers import NotAsked
from ..model.observation import HostObservation
from ..model.state import SpareCards
from ..usage.cards import UsedCards
from .rules.fit import holds
from .rules.spare_cards import UNUSED_FOR, smaller_types
from .specs import HostSpecs

HOSTS_A_RUN = 5  # a week of one host is 12,000 values, and nothing here is urgent
FEWEST_DAYS = 3  # with work, or the week says little about its work
MEASURED_SHARE = 0.9  # of the periods in which it ran


class SpareCardReader:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._metrics = account.service(HostMetrics)

    def read(self, hosts: Mapping[str, HostObservation]) -> dict[str, SpareCards | NotAsked]:
        """A failure must not cost a host its decision. It is read again the next day."""
        readings: dict[str, SpareCards | NotAsked] = dict.fromkeys(hosts, NotAsked())
        for host_id, observation in list(hosts.items())[:HOSTS_A_RUN]:
            known = observation.state.spare_cards or SpareCards(observation.now, observation.host.type)
            try:
                known = self._read(observation, known) or known
            except FAILURES as error:
                log.warning("Could not look for spare GPUs: %s", describe(error), extra={"resource": host_id})
            readings[host_id] = replace(known, read_at=observation.now)
        return readings

    def _read(self, observation: HostObservation, known: SpareCards) -> SpareCards | None:
        host, own = observation.host, observation.hardware
        assert own
        sources = (observation.recent_gpu and observation.recent_gpu.sources) or (rollup(host.id),)
        cards = UsedCards(self._account, sources, own.gpus, observation.policy.thresholds.gpu_percent)
        cpu = ec2_query(host.id, CPU_METRIC)
        peaks = [self._metrics.gpu_query(UTILIZATION, source, "Maximum") for source in sources]
        end = floor(observation.now, EC2_PERIOD)
        columns = self._account.metrics.read_columns([cpu, *peaks, *cards.queries()], end - UNUSED_FOR, end, EC2_PERIOD)
        if None in columns.values():
            return None
        percents, *seen = ([value for value in columns[query] or () if value is not None] for query in (cpu, *peaks))
        is_measured = percents and min(map(len, seen)) >= MEASURED_SHARE * len(percents)
        limit = observation.policy.thresholds.gpu_percent
        worked = (period for query in peaks for period, use in enumerate(columns[query] or ()) if (use or 0) >= limit)
        has_worked = is_measured and len({period * EC2_PERIOD // DAY for period in worked}) >= FEWEST_DAYS
        found = SpareCards(observation.now, host.type, used=(has_worked and cards.count(columns)) or 0)
        if not 0 < found.used < own.gpus:
            return found
        fitting = smaller_types(own, found.used, max(percents) / 100 * (host.vcpus or own.vcpus), self._types)
        roomy = (name for name in fitting if holds(self._types[name], observation.state.local_bytes_to_keep))
        return self._with_cheapest(found, observation, roomy, advised=known.smaller)

    def _with_cheapest(
        self, found: SpareCards, observation: HostObservation, fitting: Iterable[str], advised: str
    ) -> SpareCards:
        """The type that was advised before comes first, so that no second finding is sent while it would do."""
        host = observation.host
        paid = observation.resource.hourly or 0
        prices = ((self._account.prices.of_host(replace(host, type=name)), name) for name in fitting)
        cheaper = sorted((name != advised, price, name) for price, name in prices if price and price < paid)
        specs = HostSpecs(self._account, host)
        for _, price, name in cheaper:
            if not specs.why_not(name):
                return replace(found, smaller=name, smaller_hourly=price, undone_by=specs.who_would_undo())
        return found

    @cached_property
    def _types(self) -> Mapping[str, Hardware]:
        return self._account.instance_types.nvidia_types()
