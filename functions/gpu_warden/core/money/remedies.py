"""Each resource's waste pattern, and the one remedy that is counted for it."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from statistics import fmean
from zoneinfo import ZoneInfo

from gpu_warden.core.formatting import dollars, format_duration, plural
from gpu_warden.core.settings import Settings
from gpu_warden.core.signals import Point, activity_signals
from gpu_warden.core.tags import HOURS, ROLE, value_of
from gpu_warden.core.units import DAY, HOUR

from .arithmetic import MONTH_HOURS, break_even, times
from .usage import PERIOD, Offer, Usage

HEADROOM = 1.1
QUIET_SHARE = 0.05  # a night holds at most this share of the requests
SHORTEST_NIGHT = 4  # hours
# Roughly, dense 16-bit TFLOPS. They only keep a remedy from naming a card that is far too slow.
SPEEDS = {
    "T4": 65,
    "A10G": 70,
    "L4": 121,
    "V100": 125,
    "A100": 312,
    "L40S": 362,
    "H100": 989,
    "H200": 989,
    "B200": 2250,
}


@dataclass(frozen=True)
class Remedy:
    pattern: str
    evidence: str
    action: str = ""
    monthly: float | None = None


@dataclass(frozen=True)
class Market:
    """Prices in the resource's region, looked up only if a remedy needs them."""

    offers: Callable[[], Sequence[Offer]]
    spot: Callable[[str], float | None]
    reserved: Callable[[str], float | None]


def remedy_for(usage: Usage, market: Market, settings: Settings) -> Remedy:
    if usage.kind == "endpoint" and (remedy := _provisioned_for_peak(usage, settings.timezone)):
        return remedy
    if usage.percent is None:
        return _unknown(usage)
    used = f"Its GPUs average {usage.percent:.0f}%."
    if usage.prepaid:
        return Remedy("prepaid", f"{used} It runs in {usage.prepaid}.", "Stopping it saves nothing: give it work.")
    if usage.kind == "endpoint":
        return Remedy("in use" if usage.percent >= 30 else "underused", f"{used} It has no quiet hours.")
    smaller = _oversized(usage, market)
    if remedy := _forgotten(usage) or (None if smaller and _is_light(usage, settings) else _starved(usage, settings)):
        return remedy
    # These overlap, so only the one that saves most is counted.
    fitting = [_stranded(usage, market), _idle(usage, settings), smaller]
    best = max(filter(None, fitting), key=lambda one: one.monthly or 0, default=None)
    return best or _cheaper_terms(usage, market) or Remedy("in use", used)


def quietest_hours(requests: Sequence[Point], zone: ZoneInfo) -> tuple[int, int] | None:
    """The first hour and the length of the longest daily stretch with hardly any requests."""
    counts: Counter[int] = Counter()
    for at, count in requests:
        counts[at.astimezone(zone).hour] += round(count)
    for length in range(20, SHORTEST_NIGHT - 1, -1) if counts.total() else ():
        load, first = min((sum(counts[(first + n) % 24] for n in range(length)), first) for first in range(24))
        if load <= QUIET_SHARE * counts.total():
            return first, length
    return None


def hours_tag(usage: Usage, zone: ZoneInfo) -> str:
    if not (night := quietest_hours(usage.requests or (), zone)):
        return ""
    return f"daily {sum(night) % 24:02}:00-{night[0]:02}:00 {zone.key}"


def _unknown(usage: Usage) -> Remedy:
    cost = f"It costs {dollars(usage.monthly_cost, ' a month')}." if usage.monthly_cost else "Its price is unknown."
    if usage.kind == "notebook":
        action = f"Tag it {ROLE} = dev and {HOURS} = Mon-Fri 08:00-20:00, or turn on Studio's idle shutdown."
        return Remedy("unknown", f"A notebook's activity cannot be seen from outside. {cost}", action)
    action = "Publish its GPU metrics with the CloudWatch agent." if usage.kind == "host" else ""
    return Remedy("unknown", f"It has no GPU metrics. {cost}", action)


def _provisioned_for_peak(usage: Usage, zone: ZoneInfo) -> Remedy | None:
    if usage.requests is not None and usage.mean and not any(point.value for point in usage.requests):
        return Remedy(
            pattern="unused",
            evidence="It had no request all week.",
            action="Delete it, if nobody needs it.",
            monthly=usage.monthly_cost,
        )
    if not (night := quietest_hours(usage.requests or (), zone)):
        return None
    evidence = f"Under {QUIET_SHARE:.0%} of its requests come in the {night[1]} hours from {night[0]:02}:00."
    if value_of(usage.resource.tags, HOURS) and value_of(usage.resource.tags, ROLE) == "inference":
        return Remedy("managed", f"{evidence} It already has hours.")
    action = f"Tag it {ROLE} = inference and {HOURS} = {hours_tag(usage, zone)}"
    return Remedy(
        pattern="provisioned for peak",
        evidence=evidence,
        action=action,
        monthly=times(usage.removable_hourly, MONTH_HOURS * night[1] / 24),
    )


def _tagging(usage: Usage, role: str, extra: str = "") -> str:
    if usage.obstacle:
        return f"Scale it down in {usage.obstacle}."
    if value_of(usage.resource.tags, ROLE) in ("dev", "training"):
        return f"It has opted in; `gpu-warden explain {usage.resource.id}` says why it is up."
    return f"Tag it {ROLE} = {role}{extra}."


def _forgotten(usage: Usage) -> Remedy | None:
    last = next((point.at for point in reversed(usage.peak) if point.value >= 2), None)
    ran = max(_spells(point.value >= 30 for point in usage.peak), default=0) * PERIOD
    if not last or ran < 4 * HOUR or (idle := usage.peak[-1].at - last) < DAY:
        return None
    evidence = f"It worked for {format_duration(ran)}, and has been under 2% for {format_duration(idle)} since."
    return Remedy(
        pattern="forgotten run",
        evidence=evidence,
        action=_tagging(usage, "training"),
        monthly=usage.monthly_cost,
    )


def _other_work(usage: Usage, settings: Settings) -> set[datetime]:
    signals = activity_signals(usage.activity, settings.idle) if usage.activity else []
    return {point.at for signal in signals for point in signal.work()}


def _is_light(usage: Usage, settings: Settings) -> bool:
    """Any GPU work keeps a core or two busy. With most cores free, low use more likely means a small job."""
    cores = [point.value for point in usage.activity.cpu] if usage.activity else []
    spare = bool(cores and usage.hardware and fmean(cores) < usage.hardware.vcpus / 2)
    return spare and (usage.percent or 0) >= settings.idle.gpu_percent


def _starved(usage: Usage, settings: Settings) -> Remedy | None:
    busy = _other_work(usage, settings)
    share = sum(value < 30 and at in busy for at, value in usage.peak) / len(usage.peak) if usage.peak else 0
    if share < 0.4:
        return None
    evidence = f"For {share:.0%} of the time its GPUs are under 30% while CPU, network or disk are busy."
    action = "Fix the data loader, or move that step to a CPU host (whose price is not subtracted)."
    return Remedy(pattern="starved GPU", evidence=evidence, action=action, monthly=times(usage.monthly_waste, share))


def _idle(usage: Usage, settings: Settings) -> Remedy | None:
    if usage.percent is None or usage.percent >= 15 or not usage.peak:
        return None
    busy = _other_work(usage, settings)
    window = settings.dev.idle_after // PERIOD
    spells = _spells(value < settings.idle.gpu_percent and at not in busy for at, value in usage.peak)
    share = sum(max(0, length - window) for length in spells) / len(usage.peak)
    evidence = (
        f"Its GPUs average {usage.percent:.0f}%, and stopping it when idle would have it off {share:.0%} of the time."
    )
    action = _tagging(usage, "dev", f", and add {HOURS} to have it started each morning")
    if not share:
        return None
    return Remedy(pattern="idle dev host", evidence=evidence, action=action, monthly=times(usage.monthly_cost, share))


def _stranded(usage: Usage, market: Market) -> Remedy | None:
    if not usage.gpus_used or usage.gpus_used >= usage.gpus:
        return None
    evidence = f"Only {usage.gpus_used} of its {usage.gpus} GPUs ever work."
    load = min(100.0, (usage.p95 or 0) * usage.gpus / usage.gpus_used)
    if remedy := _move("stranded GPUs", evidence, usage, _fitting(usage, market, usage.gpus_used, load)):
        return remedy
    action = f"Let others use the spare {plural(usage.gpus - usage.gpus_used, 'GPU')} (MIG can split a card further)."
    return Remedy(
        pattern="stranded GPUs",
        evidence=evidence,
        action=action,
        monthly=times(usage.monthly_cost, 1 - usage.gpus_used / usage.gpus),
    )


def _oversized(usage: Usage, market: Market) -> Remedy | None:
    if usage.percent is None or usage.percent > 50 or usage.peak_memory_mb is None:
        return None
    gigabytes = usage.peak_memory_mb / 1024
    evidence = f"Its GPUs average {usage.percent:.0f}% (p95 {usage.p95:.0f}%), and hold {gigabytes:.1f} GB at most."
    return _move("oversized", evidence, usage, _fitting(usage, market, usage.gpus, usage.p95 or 0))


def _fitting(usage: Usage, market: Market, gpus: int, percent: float) -> Iterable[Offer]:
    if not (own := usage.hardware) or usage.is_spot:
        return
    memory = (
        own.gpu_memory_mb if usage.peak_memory_mb is None else min(usage.peak_memory_mb * HEADROOM, own.gpu_memory_mb)
    )
    cores = max((point.value for point in usage.activity.cpu), default=0) if usage.activity else own.vcpus
    for offer in market.offers():
        new = offer.hardware
        fast = new.model == own.model or SPEEDS.get(new.model, 0) > SPEEDS.get(own.model, float("inf")) * percent / 100
        big_enough = new.gpus >= gpus and new.gpu_memory_mb >= memory and new.vcpus >= cores
        if fast and big_enough and new.architecture == own.architecture:
            yield offer


def _move(pattern: str, evidence: str, usage: Usage, offers: Iterable[Offer]) -> Remedy | None:
    best = min(offers, key=lambda offer: offer.hourly, default=None)
    hourly = usage.resource.hourly
    if not best or not hourly or best.hourly >= hourly:
        return None
    cards = f"{best.hardware.gpus} {best.hardware.model}, {best.hardware.gpu_memory_mb / 1024:.0f} GB a card"
    action = f"Move it to {best.type} ({cards}) at {dollars(best.hourly, '/h')}, if its RAM is enough."
    return Remedy(
        pattern=pattern,
        evidence=evidence,
        action=action,
        monthly=(hourly - best.hourly) * usage.monthly_hours,
    )


def _cheaper_terms(usage: Usage, market: Market) -> Remedy | None:
    hourly = usage.resource.hourly
    name = usage.resource.type
    if usage.is_spot or not hourly:
        return None
    runs = [length for length in _spells(point.value >= 30 for point in usage.peak) if length * PERIOD >= HOUR]
    if len(runs) >= 3 and (spot := market.spot(name)) and spot < hourly:
        action = f"Run it on Spot, now {dollars(spot, '/h')}. It must checkpoint within two minutes' notice."
        return Remedy(
            pattern="Spot candidate",
            evidence=f"It ran {len(runs)} separate jobs on demand.",
            action=action,
            monthly=(hourly - spot) * usage.monthly_hours,
        )
    lasting = value_of(usage.resource.tags, ROLE) != "training"  # that role ends with its job
    reserved = market.reserved(name) if lasting and (usage.percent or 0) >= 50 else None
    if not reserved or usage.uptime <= break_even(reserved, hourly):
        return None
    action = (
        f"Commit for a year at {dollars(reserved, '/h')}. It pays above {break_even(reserved, hourly):.1%} occupancy."
    )
    evidence = f"It is up {usage.uptime:.0%} of the time, at {usage.percent:.0f}%."
    return Remedy(
        pattern="commitment candidate",
        evidence=evidence,
        action=action,
        monthly=hourly * usage.monthly_hours - reserved * MONTH_HOURS,
    )


def _spells(flags: Iterable[bool]) -> list[int]:
    return [len(list(group)) for holds, group in groupby(flags) if holds]
