"""Work that EC2's readings do not show yet. A host trains until minute 0, and is warned at minute 50."""

import json

import pytest

from gpu_warden.simulator.services.hosts.machine import IDLE, Inside, Load
from tests.stories import DISPOSABLE, finish, stops, warnings

WITHOUT_A_SAMPLE = json.dumps({"input_seconds_ago": None, "busy": [], "connections": 0, "local_bytes": 0})
LOADS = [Load(network=150), Load(disk=150), Load(cores=2)]


@pytest.mark.parametrize("load", LOADS)
@pytest.mark.parametrize("traits", [{}, {"inside": None}, {"inside": Inside(prints=WITHOUT_A_SAMPLE)}])
def test_work_that_begins_two_minutes_before_the_deadline_gets_a_whole_window(aws, load, traits):
    host = aws.host(tags=DISPOSABLE, **traits)
    host.work(load, aws.at(57))
    host.work(IDLE, aws.at(95))
    aws.run(200)
    (stop,) = stops(aws, host)
    assert 155 <= stop <= 160


def test_the_sample_is_judged_by_the_policys_thresholds(aws):
    aws.deploy('policy = [{ name = "chatty", match = { team = "a" }, network_mb_per_s = 5 }]')
    chatty, other = aws.host(tags={"team": "a"}), aws.host()
    for host in (chatty, other):
        host.work(Load(network=3), aws.at(59))
    aws.run(70)
    assert stops(aws, chatty) == [60]
    assert stops(aws, other) == []


def test_an_upload_from_a_finished_host_only_delays_its_stop_and_cpu_work_earns_a_window(aws):
    uploading, computing = aws.host("training"), aws.host("training")
    for host, load in ((uploading, Load(network=150)), (computing, Load(cores=1))):
        finish(host)
        host.work(load, aws.at(9))
        host.work(IDLE, aws.at(11))
    aws.run(70)
    assert warnings(aws, uploading) == [0]
    assert stops(aws, uploading) == [25]
    assert stops(aws, computing) == [40]


def test_a_next_step_that_pauses_outlives_the_marker(aws):
    host = aws.host("training")
    finish(host)
    for minute in range(0, 100, 20):
        host.work(Load(cores=3), aws.at(minute))
        host.work(IDLE, aws.at(minute + 10))
    aws.run(140)
    assert stops(aws, host) == [120]


def test_a_stuck_host_is_kept_by_new_traffic_but_not_by_its_own(aws):
    aws.deploy('policy = [{ name = "all", stop_stuck_after = "1h" }]')
    hung = Load(gpu=100, memory_traffic=0, cores=3)
    rescued = aws.host(then=hung)
    rescued.work(Load(gpu=100, memory_traffic=0, cores=3, network=150), aws.at(58))
    chatty = aws.host(then=Load(gpu=100, memory_traffic=0, cores=3, network=5))
    aws.run(90)
    assert stops(aws, rescued) == []
    assert stops(aws, chatty) == [60]
