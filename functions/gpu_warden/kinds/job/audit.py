"""A week of Processing jobs, from their uptimes. The runs of one recurring job make one line."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from gpu_warden.core.facts.signals import Point
from gpu_warden.core.money.usage import PERIOD, WEEK, Usage, combined
from gpu_warden.engine.capabilities.survey import AuditPart, usage_of_uptimes

from .meter import PROCESSING, ProcessingMeter
from .rules.names import base_names


class ProcessingAudit(AuditPart):
    what = "Processing jobs"

    def usage(self) -> Iterator[Usage]:
        end = self.survey.end
        meter = self.survey.account.service(ProcessingMeter)
        runs = defaultdict(list)
        jobs = list(meter.list_past(end - WEEK, end, self.survey.report))
        bases = base_names([job.resource.name for job in jobs])
        for job in jobs:
            runs[bases[job.resource.name]].append(job)
        for name, uptimes in runs.items():
            hosts = {query: job.gpus / job.instances for job in uptimes for query in meter.queries(job, "Average")}
            read = self.survey.account.metrics.read(hosts, end - WEEK, end, PERIOD)
            shares = ([Point(at, load / gpus) for at, load in read[host] or ()] for host, gpus in hosts.items() if gpus)
            usage = usage_of_uptimes("processing", uptimes, end)
            resource = replace(usage.resource, id=PROCESSING + name, name=name)
            yield replace(usage, resource=resource, mean=combined(shares, fmean))


AUDITS = (ProcessingAudit,)
