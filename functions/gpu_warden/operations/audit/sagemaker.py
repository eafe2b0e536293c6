"""A week of notebooks, HyperPod clusters and Processing jobs, from their uptimes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from statistics import fmean

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import Report
from gpu_warden.core.money.uptime import Uptime
from gpu_warden.core.money.usage import PERIOD, WEEK, Instances, Usage, combined, usage_of_instances
from gpu_warden.core.signals import Point
from gpu_warden.kinds.job.meter import PROCESSING, ProcessingMeter
from gpu_warden.kinds.job.rules.names import base_names


def usage_of_uptimes(kind: str, uptimes: Sequence[Uptime], end: datetime) -> Usage:
    types = ", ".join(dict.fromkeys(one.resource.type for one in uptimes))
    instances = [
        Instances(start=one.start, end=one.end or end, hourly=one.resource.hourly, gpus=one.gpus) for one in uptimes
    ]
    return usage_of_instances(replace(uptimes[-1].resource, type=types), kind, instances, end)


def read_processing_jobs(account: Account, end: datetime, report: Report) -> Iterator[Usage]:
    """The runs of one recurring job make one line."""
    meter = account.service(ProcessingMeter)
    runs = defaultdict(list)
    jobs = list(meter.look_back(end - WEEK, end, report))
    bases = base_names([job.resource.name for job in jobs])
    for job in jobs:
        runs[bases[job.resource.name]].append(job)
    for name, uptimes in runs.items():
        cards = {query: one.gpus / one.instances for one in uptimes for query in meter.queries(one, "Average")}
        readings = account.metrics.read(cards, end - WEEK, end, PERIOD)
        shares = ([Point(at, load / cards[one]) for at, load in readings[one] or ()] for one in cards if cards[one])
        usage = usage_of_uptimes("processing", uptimes, end)
        resource = replace(usage.resource, id=PROCESSING + name, name=name)
        yield replace(usage, resource=resource, mean=combined(shares, fmean))
