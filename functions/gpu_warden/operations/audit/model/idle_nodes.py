"""The nodes of a HyperPod cluster whose GPUs have done nothing for days. Each is judged by its own readings."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from gpu_warden.core.money.arithmetic import times, total
from gpu_warden.core.money.audit import Remedy
from gpu_warden.core.money.idle_cards import Readings
from gpu_warden.core.money.uptime import Uptime
from gpu_warden.core.money.usage import Usage
from gpu_warden.core.units import DAY, HOUR, plural, some_of

IDLE_FOR = 3 * DAY  # longer than a weekend
MEASURED_SHARE = 0.9  # of that time
_REMOVE = (
    "Drain those nodes, copy what you need from their disks, and remove them with `aws sagemaker "
    "batch-delete-cluster-nodes`. A lower instance count would remove nodes at random. The capacity may not come back."
)


def hyperpod_remedy(usage: Usage, end: datetime) -> Remedy | None:
    """Returns nothing if no node has a reading."""
    nodes = defaultdict(list)
    for uptime in usage.uptimes:
        nodes[uptime.key].append(uptime)
    measured = {key: readings for key in nodes if (readings := usage.readings.get(key)) and readings.spells}
    if not measured:
        return None
    seen = f"GPU readings exist for {len(measured):,} of its {plural(len(nodes), 'node')}."
    idle = {key[1]: _idle_cost(nodes[key], each) for key, each in measured.items() if _is_idle(nodes[key], each, end)}
    if not idle:
        if usage.percent is None:
            return Remedy("unknown", f"{seen} They show none that has been idle for three days.")
        return Remedy(
            "in use" if usage.percent >= 30 else "underused", f"Its GPUs average {usage.percent:.0f}%. {seen}"
        )
    evidence = f"No GPU worked for three days or more on {some_of(sorted(idle), most=20)}. {seen}"
    if usage.prepaid:
        why = f"The cluster has {usage.prepaid}, so removing them may save nothing."
        return Remedy("idle prepaid nodes", f"{evidence} {why}", "Give them work.")
    return Remedy("idle nodes", evidence, _REMOVE, times(total(idle.values()), usage.to_month))


def _is_idle(uptimes: Sequence[Uptime], readings: Readings, end: datetime) -> bool:
    """It must still run, and its readings must not have stopped."""
    if readings.failed or uptimes[-1].span[1] < end or readings.spells[-1].end < end - HOUR:
        return False
    lately = [uptime.within(end - IDLE_FOR, end) for uptime in uptimes]
    idle_hours = sum(readings.gpu_hours(uptime).idle / uptime.gpus for uptime in lately)
    has_worked = _last_work(uptimes, readings) > end - IDLE_FOR
    return not has_worked and idle_hours >= MEASURED_SHARE * (IDLE_FOR / HOUR)


def _last_work(uptimes: Sequence[Uptime], readings: Readings) -> datetime:
    return max((spell.end for spell in readings.spells if spell.idle < spell.measured), default=uptimes[0].start)


def _idle_cost(uptimes: Sequence[Uptime], readings: Readings) -> float | None:
    """Returns what its measured hours have cost since it last worked."""
    since = _last_work(uptimes, readings)
    rests = (uptime.within(since, uptime.span[1]) for uptime in uptimes)
    return total(times(rest.resource.hourly, readings.gpu_hours(rest).idle / rest.gpus) for rest in rests)
