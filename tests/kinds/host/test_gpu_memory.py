import pytest

from gpu_warden.simulator.services.hosts.machine import IDLE, Load
from tests.stories import stops, told


@pytest.mark.parametrize("layout", ["rollup", "per-gpu"])
@pytest.mark.parametrize(
    ("then", "stop"),
    [
        ((20_000, 9_000, 0, 0), 100),
        ((20_000, 500, 0, 0), 60),
        ((20_000, 501, 0, 0), 100),
        ((0, 300, 0, 0), 100),
    ],
    ids=["a model beside a fuller card", "200 MB", "201 MB", "freed"],
)
def test_a_change_in_the_memory_of_any_card_is_activity(aws, layout, then, stop):
    host = aws.host("dev", "g5.12xlarge", then=Load(memory_mb=(20_000, 300, 0, 0)), layout=layout)
    host.work(Load(memory_mb=then), aws.at(40))
    aws.run(110)
    assert stops(aws, host) == [stop]


def test_memory_that_keeps_changing_beside_idle_gpus_is_reported(aws):
    host = aws.host(busy_until=-180)
    for minute in range(-178, 60, 30):
        host.work(Load(memory_mb=400), aws.at(minute))
        host.work(IDLE, aws.at(minute + 1))
    aws.run(60)
    assert (told(aws, host.id), told(aws, host.id, "keeps changing"), stops(aws, host)) == ([0], [0], [])


def test_a_card_that_misses_a_reading_is_no_change_in_memory(aws):
    host = aws.host("dev", "g5.12xlarge", then=Load(memory_mb=(20_000, 0, 0, 0)))
    host.work(Load(gpu=(None, 0, 0, 0), memory_mb=0), aws.at(30))
    host.work(Load(memory_mb=(20_000, 0, 0, 0)), aws.at(31))
    aws.run(65)
    assert stops(aws, host) == [60]


def test_memory_held_by_an_idle_server_is_no_veto(aws):
    host = aws.host(then=Load(memory_mb=20_000))
    aws.run(65)
    assert stops(aws, host) == [60]


@pytest.mark.parametrize("percent", [92, 100])
def test_a_card_that_reads_busy_with_no_memory_held_is_reported_once_and_left_running(aws, percent):
    empty = Load(gpu=percent, memory_traffic=0, memory_mb=0)
    from_now, after_a_job = aws.host(then=empty), aws.host(busy_until=30, then=empty)
    aws.run(200)
    assert told(aws, from_now.id) == told(aws, from_now.id, "nvidia-smi -pm 1") == [120]
    assert told(aws, after_a_job.id) == told(aws, after_a_job.id, "nvidia-smi -pm 1") == [150]
    assert aws.calls.count("StopInstances") == 0
