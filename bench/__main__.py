"""`make bench`, on Linux. Each part runs in a process of its own, so that peaks of memory do not mix."""

import platform
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from gpu_warden.core.money.arithmetic import MONTH_HOURS
from gpu_warden.core.money.own_cost import (
    COST_EXPLORER,
    LAMBDA_SECOND,
    S3_GIGABYTE,
    SNAPSHOT_GIGABYTE,
    SWEEPS,
    THROUGH_NAT,
    monthly_cluster_cost,
    monthly_cost,
)

from . import checkpoints, copies, logs, nights, reports, year
from .fleet import Figures, slow_calls, watching
from .kubernetes import watching_pods
from .targets import status_of

NAT_HOUR = 0.045
_BARE_SWEEP = """
import boto3, gpu_warden.handlers.sweep
session = boto3.Session("none", "none", region_name="us-east-1")
clients = [session.client(name) for name in ("ec2", "cloudwatch", "dynamodb", "secretsmanager", "pricing")]
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def _import_ratio(bundle: str) -> float:
    """Without Python's own start and exit."""

    def seconds(module: str) -> float:
        script = f"import time; began = time.perf_counter(); import {module}; print(time.perf_counter() - began)"
        return float(subprocess.check_output([sys.executable, "-S", "-c", script], cwd=bundle))

    return seconds("gpu_warden.handlers.sweep") / seconds("boto3")


def starting() -> Figures:
    from gpu_warden_cdk.bundle import Platform, build

    with TemporaryDirectory() as folder:
        build(Path(folder), "", Platform(platform.python_version().rpartition(".")[0], platform.machine()))
        python = sys.executable, "-S", "-c"
        run = partial(subprocess.check_output, cwd=folder)
        commands = {
            "import boto3, s": [*python, "import boto3"],
            "import the sweep, s": [*python, "import gpu_warden.handlers.sweep"],
            "--help, s": [str(Path(sys.executable).with_name("gpu-warden")), "--help"],
        }
        # In turns, so that a slow spell of the machine falls on every command alike.
        rounds = [{name: _timed(partial(run, command)) for name, command in commands.items()} for _ in range(50)]
        ratio = median(times["import the sweep, s"] / times["import boto3, s"] for times in rounds)
        return {
            "import alone, sweep over boto3": round(median(_import_ratio(folder) for _ in range(50)), 2),
            **{name: round(median(times[name] for times in rounds), 3) for name in commands},
            "whole process, sweep over boto3": round(ratio, 2),
            "MB before a sweep": int(run([*python, _BARE_SWEEP])) // 1024,
        }


def status_of_many() -> Figures:
    single = _alone(partial(status_of, 1))
    fifty = _alone(partial(status_of, 50))
    return {
        "1 target": single,
        "50 targets": fifty,
        "ratio": round(float(str(fifty["s"])) / float(str(single["s"])), 1),
    }


def many_pods() -> Figures:
    some = _alone(partial(watching_pods, 2000))
    many = _alone(partial(watching_pods, 20_000))
    ratio = float(str(many["median run, s"])) / float(str(some["median run, s"]))
    opted_in = _alone(partial(watching_pods, 2000, role="training"))
    return {"2,000 pods": some, "20,000 pods": many, "ratio": round(ratio, 1), "2,000 pods, opted in": opted_in}


def own_cost(items: dict[str, float]) -> Figures:
    with_total = items | {"in all": sum(items.values())}
    return {name: round(dollars, 2) for name, dollars in with_total.items()}


def options() -> Figures:
    """What each adds to a month. A call of a function is taken to last a second, and the hub's a minute."""
    days = MONTH_HOURS / 24
    added = {
        "an endpoint": sum(monthly_cost(hosts=0, endpoints=1).values()) - sum(monthly_cost(hosts=0).values()),
        "Cost Explorer": COST_EXPLORER,
        "the Slack app, 1,000 clicks": 1000 * 2 * LAMBDA_SECOND,
        "the hub": days * 60 * LAMBDA_SECOND,
        "the host check, 30 s in every sweep": SWEEPS * 30 * LAMBDA_SECOND,
        "a copy of 100 GB for 14 days": 100 * S3_GIGABYTE * 14 / days,
        "100 GB there and back through a NAT gateway": 2 * 100 * THROUGH_NAT,
        "snapshots of 100 GB for 14 days": 100 * SNAPSHOT_GIGABYTE * 14 / days,
        "a NAT gateway": NAT_HOUR * MONTH_HOURS,
    }
    return {name: round(dollars, 2) for name, dollars in added.items()}


def _alone(part: Callable[[], Figures]) -> Figures:
    with ProcessPoolExecutor(1, get_context("fork")) as process:
        return process.submit(part).result()


def _timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


PARTS: dict[str, Callable[[], Figures]] = {
    **{f"watching {count:,} hosts": partial(watching, count) for count in (500, 1000, 5000)},
    "slow calls, 5,000 hosts": partial(slow_calls, 5000),
    **{f"night, {count} groups": partial(nights.groups, count) for count in (10, 100)},
    **{f"night, {count} dev endpoints": partial(nights.endpoints, count) for count in (12, 120)},
    **{f"night, {count} hosts in a shortage": partial(nights.shortage, count) for count in (20, 200)},
    **{f"storage, {count:,} volumes and snapshots": partial(nights.storage, count) for count in (2000, 20_000)},
    "copying one file of 4 GB": partial(copies.round_trip, copies.large_file),
    "copying 500,000 files of 2 kB": partial(copies.round_trip, copies.small_files),
    "restoring 200 hosts at once": partial(copies.restoring, 200),
    "checkpoint of 5 files of 1 kB": partial(checkpoints.save_and_resume, 5, 1000),
    "checkpoint of 8 files of 250 MB": partial(checkpoints.save_and_resume, 8, 250 * 10**6),
    "checkpoint of 5,000 files of 1 kB": partial(checkpoints.save_and_resume, 5000, 1000),
    "digest, 5,000 hosts and a year": partial(year.digest, 5000),
    "showback, 5,000 hosts and a year": partial(year.showback, 5000),
    **{f"backtest, {count:,} hosts": partial(reports.backtest, count) for count in (100, 1000)},
    **{f"audit, {count:,} hosts": partial(reports.audit, count) for count in (100, 1000)},
    "status --all": status_of_many,
    "starting": starting,
    "Kubernetes": many_pods,
    **{f"log of {days} days": partial(logs.replaying, days) for days in (20, 200)},
    **{f"log of {days} idle days": partial(logs.replaying, days, busy_minutes=0) for days in (20, 200)},
    **{f"dollars a month for {count:,} hosts": partial(own_cost, monthly_cost(count)) for count in (20, 1000, 5000)},
    "dollars a month for options": options,
    "dollars a month for 100 workloads": partial(own_cost, monthly_cluster_cost(workloads=100)),
    "dollars a month for 100 workloads on Container Insights": partial(
        own_cost, monthly_cluster_cost(workloads=100, insights_gpus=100)
    ),
}

if __name__ == "__main__":
    for title, part in PARTS.items():
        if title.startswith(" ".join(sys.argv[1:])):
            print(f"{title}: {_alone(part)}", flush=True)
