"""What counts as work, and which readings a park needs."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from gpu_warden.core.decision import Action
from gpu_warden.core.facts.signals import CPU, DISK, GPU, NETWORK, Point
from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.kinds.workload.readings.rules.signals import REQUESTS
from tests.core.builders import delivered, findings
from tests.kinds.workload.rules.clusters import NOON, measured, steady
from tests.kinds.workload.rules.deciding import decide

CLOSED = {"hours": "daily 08:00-09:00"}


@pytest.mark.parametrize(
    ("pods", "signal", "quiet", "busy"),
    [
        (1, "cpu", 0.74, 0.75),
        (1, "network", 0.49, 0.5),
        (1, "disk", 1.99, 2),
        (1, "percent_of_limit", 74, 75),
        (1, "requests", 0, 1),
        (40, "cpu", 0.018, 0.02),
        (4, "network", 0.12, 0.13),
        (4, "disk", 0.49, 0.5),
        (4, "percent_of_limit", 74, 75),
    ],
)
def test_its_pods_together_are_held_to_the_thresholds_of_one_host(pods, signal, quiet, busy):
    assert decide("StatefulSet", pods=[{}] * pods, read=measured(**{signal: quiet})).action is Action.WARN
    assert decide("StatefulSet", pods=[{}] * pods, read=measured(**{signal: busy})).verdict == "working"


def test_a_policys_thresholds_hold_for_network_and_disk():
    settings = 'policy = [{ name = "all", network_mb_per_s = 10, disk_mb_per_s = 10 }]'
    assert decide("StatefulSet", read=measured(network=9, disk=9), settings=settings).action is Action.WARN


@pytest.mark.parametrize("signal", ["cpu", "network", "disk"])
@pytest.mark.parametrize("points", [[], steady(0)[:-2], steady(0)[:10] + steady(0)[11:]], ids=["none", "ended", "gap"])
def test_a_missing_series_is_unknown(signal, points):
    assert decide(read=measured(**{signal: points})).verdict == "unknown"


def test_a_missing_series_is_a_finding_with_a_price():
    decision = decide(read=measured(disk=[]))
    assert findings(decision) == ["blind"]
    assert decision.waste.hourly == 2


@pytest.mark.parametrize(
    ("signals", "is_parked"),
    [
        ({"network": 0.0005}, True),
        ({"network": 0.003}, False),
        ({"network": 0.1, "requests": 0}, True),
        ({"network": 0.1, "requests": steady(0)[:-1]}, False),
        ({"network": 0, "requests": 1}, False),
        ({"network": 1, "requests": 0}, False),
    ],
    ids=["probes", "traffic", "a flat counter", "a counter that has ended", "requests", "an upload"],
)
@pytest.mark.parametrize(
    "server",
    [
        {"kind": "StatefulSet", "role": "inference", "annotations": CLOSED},
        {"kind": "InferenceService"},
        {"kind": "Deployment"},
        {"kind": "StatefulSet", "pods": [{"ports": ("8000",)}]},
        {"kind": "RayCluster", "pods": [{"ports": ("metrics", "serve")}]},
    ],
    ids=lambda server: server["kind"],
)
def test_a_server_needs_a_flat_counter_or_no_more_traffic_than_probes_make(server, signals, is_parked):
    assert (decide(read=measured(**signals), **server).action is Action.WARN) is is_parked


@pytest.mark.parametrize("kind", ["Notebook", "RayCluster"])
def test_not_everything_with_a_port_is_a_server(kind):
    assert decide(kind, pods=[{"ports": ("8888",)}], read=measured(network=0.1)).action is Action.WARN


@pytest.mark.parametrize("role", ["dev", "inference"])
def test_where_only_traffic_keeps_it_up_it_is_unknown_and_a_finding_with_a_price(role):
    decision = decide(role=role, annotations=CLOSED, read=measured(network=0.004))
    assert decision.verdict == "unknown"
    assert decision.waste == ("idle", 2)
    assert findings(decide(role=role, annotations=CLOSED, read=measured(network=0.004, cpu=2))) == []


@pytest.mark.parametrize(
    ("last_used", "verdict"),
    [
        (NOON - 3 * HOUR, "due"),
        (NOON - HOUR, "quiet"),
        (NOON - MINUTE, "working"),
        (datetime.max.replace(tzinfo=UTC), "working"),
    ],
)
def test_kubeflows_last_activity_is_work(last_used, verdict):
    assert decide("Notebook", switch={"last_used": last_used}).verdict == verdict


def test_work_of_an_earlier_pod_with_its_name_does_not_count():
    read = measured(network=[Point(point.at, 80 if point.at < NOON - 2 * HOUR else 0) for point in steady(0)])
    assert decide(pods=[{"started": NOON - 2 * HOUR}], read=read).action is Action.WARN


@pytest.mark.parametrize("gpus", [0, 1])
def test_one_pod_with_a_claim_makes_it_unknown(gpus):
    decision = decide(pods=[{}, {"gpus": gpus, "has_claim": True}])
    assert decision.verdict == "unknown"
    assert findings(decision) == ["blind"]


@pytest.mark.parametrize("signal", [GPU, CPU, NETWORK, DISK])
@pytest.mark.parametrize(("age", "action"), [(90, Action.STOP), (91, Action.KEEP)])
def test_a_park_needs_a_fresh_sample_of_each_signal_and_its_warning_waits_for_one(signal, age, action):
    later = NOON + 10 * MINUTE
    read = measured(later)
    read = replace(read, sampled=read.sampled | {signal: measured(later, age).sampled[signal]})
    decision = decide(now=later, read=read, state=delivered(decide()))
    assert decision.action is action
    assert decision.state.warned


def test_a_counter_that_is_late_holds_the_park_up_and_keeps_its_warning():
    later = NOON + 10 * MINUTE
    read = measured(later, network=0.1, requests=0)
    read = replace(read, sampled=read.sampled | {REQUESTS: later - 2 * MINUTE})
    decision = decide(now=later, read=read, state=delivered(decide()))
    assert decision.action is Action.KEEP
    assert decision.state.warned


def test_no_warning_is_given_on_readings_that_are_too_late_for_a_park():
    decision = decide(read=measured(age=200))
    assert decision.action is Action.KEEP
    assert findings(decision) == ["blind"]


def test_a_max_runtime_needs_no_readings():
    read = measured(age=200, disk=[])
    assert decide("Job", "training", annotations={"max-runtime": "1h"}, read=read).action is Action.WARN
