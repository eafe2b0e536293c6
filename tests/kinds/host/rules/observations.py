"""A host that booted at 09:00 and has done nothing since, with every reading made."""

from dataclasses import replace

from gpu_warden.core.facts.ec2 import Hardware, Host, Power, Protection, Snapshot, Volume
from gpu_warden.core.facts.signals import Activity, Series
from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.kinds.host.decide.lifecycle import decide
from gpu_warden.kinds.host.model.answers import Answer, Load
from gpu_warden.kinds.host.model.observation import HostObservation
from gpu_warden.kinds.host.model.state import HostState
from gpu_warden.kinds.host.stop.rules.stops import HOST_STOPS
from tests.core.builders import DEV, at, delivered, points, policy

TRAINING = {"gpu-warden": "training"}
ROOT = Volume(id="vol-root", device="/dev/xvda", dies_with_host=True, is_root=True)
NO_METRICS = Series(since=at("09:00"))


def look(
    now,
    *,
    state=None,
    tags=DEV,
    id="i-1",
    booted="09:00",
    power=Power.RUNNING,
    volumes=(ROOT,),
    gpu_work=None,
    cpu_work=None,
    settings="",
    control=None,
    **fields,
):
    """The decision at `now`. Work is values by time, and `fields` replace those of the observation."""
    host = Host(id=id, type="g5.xlarge", power=power, booted=at(booted), tags=tags, volumes=volumes)
    since = max(host.booted, at(now).replace(minute=0, second=0) - 3 * HOUR)
    gpu = Series(since=since, points=points(start=since, end=at(now), period=MINUTE, values=gpu_work))
    recent = at(now) - 15 * MINUTE
    observation = HostObservation(
        resource=host.resource(hourly=1.0),
        policy=policy(tags, now=now, settings=settings, control=control),
        state=state or HostState(),
        now=at(now),
        host=host,
        hardware=Hardware(gpus=1, vcpus=4),
        recent_gpu=Series(since=recent, points=[point for point in gpu.points if point.at >= recent]),
        gpu=gpu,
        peak_since_marker=gpu,
        memory_used=NO_METRICS,
        memory_total=NO_METRICS,
        activity=Activity(since=since, cpu=points(start=since, end=at(now), period=5 * MINUTE, values=cpu_work)),
        protection=Protection(),
        answer=Answer(at=at(now), load=Load(0, 0, 0), local_bytes=0),
        is_reachable=True,
        is_impaired=False,
        route_price=0,
        snapshots=(),
    )
    return decide(replace(observation, **fields))


def look_stopped(now, **options):
    return look(now, power=Power.STOPPED, **options)


def marked(outcome, time="09:50"):
    return {**TRAINING, "gpu-warden:finished": f"{outcome} {at(time).isoformat()}"}


def warned(**options):
    """Its state after a warning at 09:50."""
    return delivered(look("09:50", **options))


def stopped(**options):
    """Its state after a warning at 09:50 and our stop at 10:00."""
    decision = look("10:00", state=warned(**options), **options)
    return HOST_STOPS.confirm(HOST_STOPS.intend(decision)).state


def snapshot(status="completed", *, began="10:01", volume="vol-root"):
    return Snapshot(id="snap-1", host_id="i-1", volume_id=volume, began=at(began), status=status)
