"""`stop_stuck_after`. Hosts train until minute 0."""

import pytest

from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING, Load
from tests.stories import finish, said, stops, terminations, warnings

HUNG = Load(gpu=100, cores=3, memory_traffic=0)
CPU_ONLY = Load(cores=3)
both_ways = pytest.mark.parametrize("stuck", [HUNG, CPU_ONLY], ids=["hung", "CPU only"])


@pytest.fixture
def aws(aws):
    aws.deploy('[[policy]]\nname = "all"\nstop_stuck_after = "3h"')
    return aws


@both_ways
def test_it_is_warned_stopped_and_never_terminated(aws, stuck):
    host = aws.host("training", then=stuck)
    aws.run(200)
    assert (warnings(aws, host), stops(aws, host)) == ([170], [180])
    assert "If this lasts for 3h, it is stopped" in said(aws, host.id)
    aws.schedules["sweep"] = 360
    aws.run(7 * 1440)
    assert (terminations(aws, host), aws.calls.count("CreateSnapshots")) == ([], 0)


@both_ways
@pytest.mark.parametrize(("minute", "stopped"), [(99, 280), (174, 355)])
def test_one_minute_of_work_starts_the_time_again(aws, stuck, minute, stopped):
    host = aws.host(then=stuck)
    host.work(TRAINING, aws.at(minute))
    host.work(stuck, aws.at(minute + 1))
    aws.run(minute + 195)
    assert stops(aws, host) == [stopped]


@both_ways
def test_a_gap_in_the_readings_starts_the_time_again(aws, stuck):
    host = aws.host(then=stuck)
    host.work(Load(gpu=None, cores=3), aws.at(100))
    host.work(stuck, aws.at(110))
    aws.run(295)
    assert stops(aws, host) == [290]


@pytest.mark.parametrize(
    "load",
    [Load(gpu=100, cores=3, memory_traffic=30), Load(network=50), Load(gpu=(100, None, 100, 100), memory_traffic=0)],
    ids=["working at 100%", "a download", "a card that does not report"],
)
def test_these_are_not_stuck(aws, load):
    host = aws.host(instance_type="g5.12xlarge", then=load)
    aws.run(240)
    assert warnings(aws, host) == []


def test_the_cpu_must_have_been_busy_for_the_whole_time(aws):
    host = aws.host(then=IDLE)
    host.work(CPU_ONLY, aws.at(30))
    aws.run(220)
    assert stops(aws, host) == [210]


@pytest.mark.parametrize(("window", "stopped"), [("never", []), ("4h", [240])])
def test_the_owners_longer_idle_window_holds(aws, window, stopped):
    host = aws.host(then=CPU_ONLY, tags={"gpu-warden:idle-after": window})
    aws.run(250)
    assert stops(aws, host) == stopped


def test_a_stuck_host_waits_for_a_peer_that_works(aws):
    job = {"gpu-warden:job": "fit"}
    stuck = aws.host("training", then=HUNG, tags=job)
    aws.host("training", busy_until=999, tags=job)
    aws.run(240)
    assert warnings(aws, stuck) == []


def test_a_finished_host_whose_cpu_never_rests_is_only_stopped(aws):
    host = aws.host("training", then=CPU_ONLY)
    finish(host)
    aws.run(240)
    assert (stops(aws, host), terminations(aws, host)) == ([180], [])


@pytest.mark.parametrize("why", ["protected", "denied"])
def test_a_stuck_host_that_is_left_running_holds_its_job_up(aws, why):
    job = {"gpu-warden:job": "fit"}
    head = aws.host(then=CPU_ONLY, stop_protected=why == "protected")
    aws.calls.refuse("StopInstances", "UnauthorizedOperation", naming=head.id)
    aws.run(185)
    head.tags |= job
    worker = aws.host("training", tags=job)
    aws.run(240)
    assert stops(aws, worker) == []


def test_its_finding_is_still_repeated_while_its_stop_cannot_follow(aws):
    job = {"gpu-warden:job": "fit"}
    stuck = aws.host("training", "p5.48xlarge", then=HUNG, tags=job)
    aws.host("training", busy_until=9999, tags=job)
    aws.schedules["sweep"] = 60
    aws.run(12 * 60)
    assert "looks hung: $550 so far" in said(aws, stuck.id)
