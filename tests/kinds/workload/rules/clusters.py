from dataclasses import replace

from gpu_warden.core.facts.signals import CPU, DISK, GPU, NETWORK, Point, Series
from gpu_warden.core.units import DAY, MINUTE, SECOND
from gpu_warden.kinds.workload.model.facts import ClusterState, Node, Owner, Pod, PodName, PodReadings
from gpu_warden.kinds.workload.readings.rules.signals import REQUESTS
from tests.core.builders import at

STEP = 5 * MINUTE
NOON = at("12:00")


def node(name="gpu-0", gpus=8, **more):
    return Node(name=name, gpus=gpus, cards=gpus, **{"hourly": 16, "instance_id": f"i-{name}"} | more)


def pod(name="train", gpus=1, owner=None, **more):
    usual = {"node": "gpu-0", "started": NOON - DAY, "cards": gpus}
    return Pod(name=PodName("ml", name), owner=Owner("ml", "Job", owner or name), gpus=gpus, **usual | more)


def readings(percent=0, now=NOON, **by_steps_ago):
    """`ago_3=90` is a peak in the third step before now, and `ago_3=None` a gap there."""
    values = ((now - ago * STEP, by_steps_ago.get(f"ago_{ago}", percent)) for ago in range(25, 0, -1))
    points = [Point(*value) for value in values if value[1] is not None]
    return PodReadings(gpu=Series(now - 25 * STEP, points), period=STEP, mean_percent=percent)


def cluster_with(*pods, read=None, nodes=None, now=NOON, **more):
    """`read` is by the pod's name. By default every pod is quiet."""
    read = {member.name.name: readings(now=now) for member in pods} | (read or {})
    return ClusterState(
        name="prod",
        at=now,
        pods=pods,
        nodes={machine.name: machine for machine in nodes or [node()]},
        readings={PodName("ml", name): of_pod for name, of_pod in read.items() if of_pod},
        **more,
    )


def steady(value, now=NOON):
    return readings(value, now).gpu.points


def measured(now=NOON, age=0, **signals):
    """All that a park needs. A number holds throughout, and `age` is that of the newest samples, in seconds."""
    values = {"cpu": 0.02, "network": 0, "disk": 0} | signals
    series = {name: steady(value, now) if isinstance(value, int | float) else value for name, value in values.items()}
    sampled = dict.fromkeys((GPU, CPU, NETWORK, DISK, REQUESTS), now - age * SECOND)
    return replace(readings(now=now), sampled=sampled, **series)
