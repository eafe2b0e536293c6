"""Working out one resource's line of the audit from its week."""

from datetime import datetime
from zoneinfo import ZoneInfo

from gpu_warden.core.money.audit import Line, Remedy
from gpu_warden.core.money.usage import WEEK, Usage, by_hour
from gpu_warden.core.units import HOUR

from .remedies import hours_tag


def line_for(usage: Usage, remedy: Remedy, end: datetime, zone: ZoneInfo) -> Line:
    return Line(
        resource=usage.resource,
        kind=usage.kind,
        usage_type=usage.usage_type,
        gpus=usage.gpus,
        percent=usage.percent,
        p95=usage.p95,
        peak_memory_mb=usage.peak_memory_mb,
        cost=usage.monthly_cost,
        waste=usage.monthly_waste,
        effective_gpu_hour=usage.effective_gpu_hour,
        per_thousand_requests=usage.per_thousand_requests,
        hours_tag=hours_tag(usage, zone),
        uptime=usage.uptime,
        has_short_history=usage.has_short_history,
        is_assumed=bool(usage.caveat),
        unused_hours=usage.unused_hours,
        remedy=remedy,
        hourly_percent=by_hour(usage.mean, end - WEEK, WEEK // HOUR),
    )
