"""The demo's account, and what its people do from a Friday evening on. What gpu-warden does is up to the handlers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from random import Random

from gpu_warden.clock import now
from gpu_warden.core.tags import CAPACITY, FALLBACK_TYPES, FINISHED, HOURS, OWNER, ROLE
from gpu_warden.core.units import DAY, HOUR, MINUTE, iso
from gpu_warden.operations.clusters import reconcile_cluster
from gpu_warden.operations.control.snooze import snooze
from gpu_warden.operations.shared.find import find
from gpu_warden.simulator.account import SimulatedAccount
from gpu_warden.simulator.services.base import moment_of
from gpu_warden.simulator.services.cloudwatch import Series
from gpu_warden.simulator.services.hosts.machine import IDLE, Inside, Load, Machine
from gpu_warden.simulator.services.serving import Served

from .cluster import NAME, demo_scan
from .nightly import retrain
from .regions import FRIDAY
from .storage import litter

OFFICE_HOURS = "daily 08:00-20:00"
AGE = 14 * DAY


@contextmanager
def friday(until: int = 0, *, with_jobs: bool = False) -> Iterator[SimulatedAccount]:
    with SimulatedAccount(FRIDAY, memory_table=True) as aws:
        hosts = _dev_hosts(aws) | _other_hosts(aws)
        _serving(aws)
        litter(aws)
        if with_jobs:
            retrain(aws, FRIDAY - 29 * DAY - 16 * HOUR, nights=30, healthy_nights=9)
            aws.deploy(f'cluster = [{{ name = "{NAME}" }}]')
            reconcile_cluster(aws.as_a_person(), NAME, demo_scan(aws.deployment.settings))
        aws.schedules["endpoints"] = 5
        _play(aws, hosts, until)
        yield aws


def _play(aws: SimulatedAccount, hosts: dict[str, Machine], until: int) -> None:
    script: dict[int, Callable[[], object]] = {
        22: lambda: _open_notebook(aws),
        32: lambda: hosts["llm-finetune"].tags.update({FINISHED: f"succeeded {iso(now())}"}),
        58: lambda: snooze(aws.deployment, find(aws.as_a_person(), "demo-prep"), now() + DAY, "Its owner"),
    }
    for minute, happen in script.items():
        if minute < until:
            aws.run(minute)
            happen()
    aws.run(until)


def _open_notebook(aws: SimulatedAccount) -> None:
    """In Kubernetes, on a node that is added for it. Its owner leaves at half past seven."""
    annotations = {"gpu-warden/hours": OFFICE_HOURS, "gpu-warden/owner": "vision@example.com"}
    cluster = aws.cluster(NAME, node_type="g6e.xlarge")
    notebook = cluster.add("vision/Notebook/sketches", {ROLE: "dev", "team": "vision"}, annotations, started=now())
    notebook.work(55, since=now())
    notebook.work(0, since=aws.at(150))
    aws.deploy(f'cluster = [{{ name = "{NAME}" }}]')
    aws.schedules["clusters"] = 5


def _host(aws: SimulatedAccount, name: str, role: str | None, instance_type: str, team: str, load: Load) -> Machine:
    owned = {"team": team, OWNER: f"{team}@example.com"} if team else {}
    return aws.host(role, instance_type, busy_until=-AGE / MINUTE, then=load, age=AGE, tags={"Name": name} | owned)


def _dev_hosts(aws: SimulatedAccount) -> dict[str, Machine]:
    hosts = {
        name: _host(aws, name, "dev", instance_type, team, load)
        for name, instance_type, team, load in (
            ("vision-dev", "g5.12xlarge", "vision", IDLE),
            ("demo-prep", "g6e.xlarge", "speech", IDLE),
            ("office-box", "g5.2xlarge", "search", IDLE),
            ("ablation", "p4d.24xlarge", "language", Load(gpu=(94, 0, 0, 0, 0, 0, 0, 0), cores=4)),
            ("etl-loader", "g5.2xlarge", "search", Load(cores=6, network=40)),
            ("dead-agent", "g5.xlarge", "speech", Load(gpu=None)),
        )
    }
    for name, leaves in (("vision-dev", 15), ("demo-prep", 5), ("office-box", 160)):
        _workdays(hosts[name], aws.at(leaves))
    hosts["office-box"].tags |= {HOURS: OFFICE_HOURS, FALLBACK_TYPES: "g5.4xlarge"}
    aws.ec2.short_of = {hosts["office-box"].type}
    hosts["vision-dev"].inside = Inside(local_bytes=180 * 10**9, save_minutes=4)
    hosts["office-box"].inside = Inside(local_bytes=35 * 10**9, save_minutes=4, restore_minutes=4)
    return hosts


def _workdays(host: Machine, leaves: datetime) -> None:
    """Bursts of work with pauses between them, on weekdays, and a last one that ends when its owner leaves."""
    chance = Random(host.tags["Name"])
    burst = Load(gpu=60, cores=2, disk=4)
    for morning in (FRIDAY - 8 * HOUR - back * DAY for back in range(AGE.days)):
        start = morning + chance.randrange(60) * MINUTE
        while morning.weekday() < 5 and start < morning + 7 * HOUR:
            host.work(burst, start)
            host.work(IDLE, start := start + chance.randrange(10, 45) * MINUTE)
            start += chance.choice((5, 10, 10, 15, 20, 25, 35, 45, 50, 130)) * MINUTE
    host.work(burst, FRIDAY - 10 * MINUTE)
    host.work(IDLE, leaves)


def _other_hosts(aws: SimulatedAccount) -> dict[str, Machine]:
    training = Load(gpu=88, cores=30, network=20, disk=60)
    resident = Load(memory_mb=30_000)
    hosts = {
        name: _host(aws, name, role, instance_type, team, load)
        for name, role, instance_type, team, load in (
            ("llm-finetune", "training", "p5.48xlarge", "language", training),
            ("crashed-run", "training", "p4d.24xlarge", "vision", training),
            ("untagged-host", None, "p4d.24xlarge", "", training),
            ("embeddings", None, "p5.4xlarge", "search", Load(gpu=11, cores=2, memory_mb=9_000)),
            ("recommender", None, "g5.12xlarge", "search", Load(gpu=78, cores=12)),
            ("old-experiment", None, "g5.12xlarge", "vision", IDLE),
        )
    }
    hosts["llm-finetune"].work(IDLE, aws.at(32))
    hosts["crashed-run"].work(resident, aws.at(20))
    hosts["untagged-host"].work(resident, aws.at(-5000))
    aws.cloudwatch.publish(
        "CWAgent", "mem_used_percent", {"InstanceId": hosts["embeddings"].id}, Series(lambda at: [4])
    )
    hosts["old-experiment"].launched = FRIDAY - 90 * DAY
    hosts["old-experiment"].become("stopped", FRIDAY - 70 * DAY)
    return hosts


def _serving(aws: SimulatedAccount) -> None:
    tags = {HOURS: OFFICE_HOURS, CAPACITY: "2-4"}
    for served in (
        aws.endpoint("chat", "component", "ml.g5.12xlarge", tags=tags | {"team": "language"}, demand=_by_day),
        aws.endpoint("ranker", "plain", "ml.g5.xlarge", tags=tags | {"team": "search"}, demand=_by_day),
        aws.endpoint("captions", "async", "ml.g5.2xlarge", role=None, tags={"team": "vision"}),
    ):
        _traffic(aws, served, gpus=4 if served.shape == "component" else 1)
    notebook = {ROLE: "dev", HOURS: OFFICE_HOURS, "team": "speech"}
    aws.sagemaker.add_notebook("analysis", "ml.g5.xlarge", notebook, FRIDAY - 8 * HOUR)


def _by_day(minute: int) -> int:
    return 2 if 8 <= moment_of(minute).hour < 20 else 0


def _traffic(aws: SimulatedAccount, served: Served, gpus: int) -> None:
    publish = aws.cloudwatch.publish
    variant = {"EndpointName": served.name, "VariantName": "main"}
    of_each_instance = Series(lambda at: [gpus * (1 + 31 * _by_day(at))] * served.instances_in(at))
    publish("/aws/sagemaker/Endpoints", "GPUUtilization", variant, of_each_instance)
    if served.shape == "async":
        publish("AWS/SageMaker", "ModelLatency", variant, Series(lambda at: [9e5] * 3 * _by_day(at)))
    else:
        where = {"InferenceComponentName": served.parts[0].name} if served.shape == "component" else variant
        publish("AWS/SageMaker", "Invocations", where, Series(lambda at: [45 * _by_day(at)]))
