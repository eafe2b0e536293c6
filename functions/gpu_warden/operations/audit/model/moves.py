"""Cheaper ways to run a host's work: a smaller type, Spot, or a commitment."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from operator import attrgetter

from gpu_warden.core.facts.ec2 import LINUX, Hardware
from gpu_warden.core.money.arithmetic import MONTH_HOURS, break_even, percentile
from gpu_warden.core.money.audit import COMMITMENT, SPOT, Market, Remedy
from gpu_warden.core.money.cards import CARDS, card_name, keeps_up
from gpu_warden.core.money.usage import PERIOD, WEEK, Offer, Usage, spell_lengths
from gpu_warden.core.tags import FINISHED, ROLE, STOPPED_ROLES, Role, value_of
from gpu_warden.core.units import DAY, HOUR, dollars

HEADROOM = 1.1
WORKING = 30  # percent
SETTLED_AGE = 4 * WEEK  # a younger host says little about the next year
MEASURE_RAM = (
    "A cheaper type would do, but has less RAM. "
    "Check its use with `free -g`, or have the CloudWatch agent publish mem_used_percent and audit again."
)


class Moves:
    """Each method returns None where its advice does not hold."""

    def __init__(self, usage: Usage, market: Market, idle_percent: float, end: datetime) -> None:
        self._usage = usage
        self._market = market
        self._end = end
        self._worked = [at for at, value in usage.peak if value >= idle_percent]

    def stranded(self) -> Remedy | None:
        usage = self._usage
        if not usage.gpus_used or usage.gpus_used >= usage.gpus:
            return None
        evidence = f"It uses only {usage.gpus_used} of its {usage.gpus} GPUs."
        if remedy := self._move("stranded GPUs", evidence, usage.gpus_used):
            return remedy
        return Remedy("stranded GPUs", f"{evidence} Others could use the rest, but it would cost the same.", monthly=0)

    def oversized(self) -> Remedy | None:
        usage = self._usage
        if usage.percent is None or usage.percent > 50 or usage.peak_memory_mb is None:
            return None
        memory = f"{usage.peak_memory_mb / 1024:.1f} GB of memory"
        evidence = f"Its GPUs average {usage.percent:.0f}% (p95 {usage.p95:.0f}%), and use at most {memory}."
        return self._move("oversized", evidence, usage.gpus)

    def spot(self) -> Remedy | None:
        usage = self._usage
        if usage.group:
            return self.mixed_spot()
        runs = sum(length * PERIOD >= HOUR for length in spell_lengths(at for at, use in usage.peak if use >= WORKING))
        if runs < 3 or not (prices := self._spot_prices()):
            return None
        hourly, spot = prices
        action = f"Run it on Spot, now {dollars(spot, '/h')}. It must be able to save a checkpoint in two minutes."
        evidence = f"It ran {runs} separate jobs on demand."
        return Remedy(SPOT, evidence, action, monthly=(hourly - spot) * usage.monthly_hours, is_move=True)

    def mixed_spot(self) -> Remedy | None:
        """A group rounds its share on demand up. The saving is spread over all its members."""
        usage = self._usage
        on_spot = usage.group_size // 2
        if not (on_spot and usage.is_running and (prices := self._spot_prices())):
            return None
        hourly, spot = prices
        action = (
            "Give the group a mixed instances policy with OnDemandPercentageAboveBaseCapacity = 50 and "
            "SpotAllocationStrategy = price-capacity-optimized. That can replace running members, "
            "and their work must survive a notice of two minutes."
        )
        evidence = f"All {usage.group_size} members of its group run on demand. Spot is now {dollars(spot, '/h')}."
        saving = (hourly - spot) * usage.monthly_hours * on_spot / usage.group_size
        return Remedy(SPOT, evidence, action, saving, is_move=True)

    def _spot_prices(self) -> tuple[float, float] | None:
        """Returns its own price and Spot's, if that is lower."""
        hourly = None if self._usage.has_peers else self._price_to_beat(patience=HOUR)
        spot = hourly and self._market.spot(self._usage.resource.type)
        return (hourly, spot) if hourly and spot and spot < hourly else None

    def commitment(self) -> Remedy | None:
        usage = self._usage
        if not (self._is_here_to_stay() and (hourly := self._price_to_beat(patience=HOUR))):
            return None
        reserved = self._market.reserved(usage.resource.type)
        if not reserved or usage.uptime <= break_even(reserved, hourly):
            return None
        action = f"Commit for a year at {dollars(reserved, '/h')}. "
        action += f"That is cheaper if it runs more than {break_even(reserved, hourly):.1%} of the time."
        evidence = f"It ran for {usage.uptime:.0%} of the week, at {usage.percent:.0f}% GPU use."
        return Remedy(COMMITMENT, evidence, action, monthly=hourly * usage.monthly_hours - reserved * MONTH_HOURS)

    def _is_here_to_stay(self) -> bool:
        usage = self._usage
        is_busy = (usage.percent or 0) >= 50 and usage.measured_hours >= usage.hours / 2
        is_settled = usage.age >= SETTLED_AGE and not usage.was_resized
        ends_with_its_job = value_of(usage.resource.tags, ROLE) == Role.TRAINING
        return is_busy and is_settled and usage.is_running and not ends_with_its_job

    def _price_to_beat(self, patience: timedelta) -> float | None:
        """Returns None if the market's prices, for Linux on demand, are not for it, or if its work seems over.

        That is so once it has rested for longer than `patience`, and than at any other time this week.
        """
        usage = self._usage
        if usage.is_spot or usage.uptimes[-1].operation != LINUX or FINISHED in usage.resource.tags or not self._worked:
            return None
        longest_rest = max((later - earlier for earlier, later in pairwise(self._worked)), default=patience)
        return usage.resource.hourly if self._end - self._worked[-1] <= max(patience, longest_rest) else None

    def _move(self, pattern: str, evidence: str, gpus: float) -> Remedy | None:
        """The hosts of a job must match each other, so none is moved alone."""
        usage = self._usage
        if usage.has_peers or not (hourly := self._price_to_beat(patience=DAY)):
            return None
        cheaper = sorted((offer for offer in self._fitting(gpus) if offer.hourly < hourly), key=attrgetter("hourly"))
        best = next((offer for offer in cheaper if offer.hardware.memory_mb >= self._ram_mb(gpus)), None)
        if usage.peak_ram_mb is None and cheaper and cheaper[0] is not best:
            saving = dollars((hourly - cheaper[0].hourly) * usage.monthly_hours, " a month")
            evidence += f" If {_ram(cheaper[0])} is enough, {cheaper[0].type} would save {saving} at list price."
            if not best:
                return Remedy(pattern, evidence, MEASURE_RAM)
        if not best:
            return None
        new = best.hardware
        cards = f"{new.gpus} {new.model}, {new.gpu_memory_mb / 1024:.0f} GB a card"
        action = f"Move it to {best.type} ({cards}, {_ram(best)}) at {dollars(best.hourly, '/h')}."
        action = " ".join([action, *self._checks(new), self._how_to_move(best.type)])
        return Remedy(pattern, evidence, action, (hourly - best.hourly) * usage.monthly_hours, is_move=True)

    def _how_to_move(self, new_type: str) -> str:
        usage = self._usage
        if usage.obstacle:
            return "Change the type in " + ("the group's launch template." if usage.group else f"{usage.obstacle}.")
        command = f"gpu-warden resize NAME {new_type}"
        return f"At its next stop: {command}" if has_opted_in(usage) else f"Once it is tagged {ROLE} = dev: {command}"

    def _checks(self, new: Hardware) -> Iterator[str]:
        """Yields what no reading shows."""
        own = self._usage.hardware or new
        if self._usage.peak_ram_mb is None and new.memory_mb < own.memory_mb:
            yield "Its RAM use is not measured, so check that first."
        if lost := [precision for precision in _lacks(new) if precision not in _lacks(own)]:
            yield f"The new card has no {' or '.join(lost)}, so the work must do without."

    def _ram_mb(self, gpus: float) -> float:
        """Unless its RAM use is known, each used GPU keeps its share of the host's."""
        usage = self._usage
        own = usage.hardware.memory_mb if usage.hardware else 0
        return own * gpus / usage.gpus if usage.peak_ram_mb is None else min(usage.peak_ram_mb * HEADROOM, own)

    def _fitting(self, gpus: float) -> Iterator[Offer]:
        """Yields the types whose cards and CPUs would do for the time in which it works."""
        usage = self._usage
        if not (own := usage.hardware) or not own.memory_mb:
            return
        worked = set(self._worked)
        load = percentile([value for at, value in usage.mean if at in worked] or [100], rank=95) * usage.gpus / gpus
        memory = min((usage.peak_memory_mb or own.gpu_memory_mb) * HEADROOM, own.gpu_memory_mb)
        cores = max((value for _, value in usage.activity.cpu), default=own.vcpus) if usage.activity else own.vcpus
        for offer in self._market.offers():
            new = offer.hardware
            is_big = new.gpus >= gpus and new.gpu_memory_mb >= memory and new.vcpus >= cores
            if is_big and keeps_up(new, own, min(1, load / 100)) and new.architecture == own.architecture:
                yield offer


def has_opted_in(usage: Usage) -> bool:
    return value_of(usage.resource.tags, ROLE) in STOPPED_ROLES and not usage.obstacle


def _ram(offer: Offer) -> str:
    return f"{offer.hardware.memory_mb / 1024:.0f} GB of RAM"


def _lacks(hardware: Hardware) -> tuple[str, ...]:
    card = CARDS.get(card_name(hardware))
    return card.lacks if card else ()
