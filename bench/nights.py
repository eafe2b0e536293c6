"""Groups, dev endpoints and a shortage through the handlers, and storage through the audit."""

import io
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial

from gpu_warden.cli.find_waste.audit import show_audit
from gpu_warden.cli.input.options import Formats, Selection
from gpu_warden.cli.reports.status import show_status
from gpu_warden.core.tags import FALLBACK_TYPES, HOURS
from gpu_warden.core.units import DAY
from gpu_warden.simulator.account import SimulatedAccount
from gpu_warden.simulator.services.cloudwatch import Series

from .fleet import Figures, account
from .year import measured

NIGHT = {HOURS: "daily 12:30-10:30"}  # from minute 30 to minute 150


def groups(count: int) -> Figures:
    with account() as aws:
        for number in range(count):
            aws.group(f"group-{number}", "inference", tags=NIGHT)
        return _through_the_night(aws, "sweep") | {"updates": aws.calls.count("UpdateAutoScalingGroup")}


def endpoints(count: int) -> Figures:
    with account() as aws:
        for name in map("endpoint-{}".format, range(count)):
            aws.endpoint(name, "plain", role="dev", tags=NIGHT)
            variant = {"EndpointName": name, "VariantName": "main"}
            aws.cloudwatch.publish("AWS/SageMaker", "Invocations", variant, Series(lambda _: [0], turns=tuple))
        return _through_the_night(aws, "endpoints") | {"made again": aws.calls.count("CreateEndpoint")}


def shortage(count: int) -> Figures:
    """Only the second fallback type is free."""
    with account() as aws:
        hosts = [aws.host(tags=NIGHT | {FALLBACK_TYPES: "g5.2xlarge, g5.4xlarge"}) for _ in range(count)]
        aws.ec2.short_of = {"g5.xlarge", "g5.2xlarge"}
        figures = _through_the_night(aws, "sweep")
        starts = [at for host in hosts for at in host.times("running")]
        return figures | {"started": len(starts), "last start, minutes late": (max(starts) - aws.at(150)).seconds // 60}


def storage(count: int) -> Figures:
    """So many unattached volumes, and as many old snapshots."""
    with account() as aws:
        old = {"State": "completed", "StartTime": aws.start - 200 * DAY, "VolumeSize": 400, "Description": "gpu"}
        for number in range(count):
            volume = {"VolumeId": f"vol-{number:x}", "VolumeType": "gp3", "Size": 100 + number % 900}
            aws.ec2.other_volumes.append(volume | {"State": "available"})
            aws.ec2.other_snapshots.append(old | {"SnapshotId": f"snap-{number:x}", "VolumeId": f"vol-{number:x}"})
        seconds = _own_seconds(aws, lambda: show_audit(Selection(), None, None, (), Formats()))
        return {"s": seconds, "calls": aws.calls.counts.total()}


def _through_the_night(aws: SimulatedAccount, handler: str) -> Figures:
    aws.schedules = {handler: 5}
    slowest = max(_own_seconds(aws, partial(aws.run, end)) for end in range(5, 185, 5))
    calls = sum(count for (caller, _, _), count in aws.calls.counts.items() if caller)
    status = _own_seconds(aws, lambda: show_status(Selection(), as_json=False))
    return {"slowest run, s": slowest, "calls": calls, "status, s": status}


def _own_seconds(aws: SimulatedAccount, work: Callable[[], object]) -> float:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        return float(str(measured(aws, work)["own time, s"]))
