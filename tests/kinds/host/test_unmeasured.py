"""Hosts that report no GPU utilisation: under MIG, on Windows, with no agent, or because they did not boot."""

import pytest

from gpu_warden.simulator.services.hosts.machine import Inside, Load
from tests.stories import DISPOSABLE, HOURS, posted, said, stops, told, warnings

AT_ITS_FLOOR = Load(memory_mb=55)


def split(aws, then=AT_ITS_FLOOR, **traits):
    return aws.host("dev", "p5.4xlarge", has_mig=True, then=then, **traits)


def test_a_mig_host_is_stopped_once_its_memory_has_stayed_at_the_floor(aws):
    host = split(aws, busy_until=20)
    aws.run(100)
    assert (warnings(aws, host), stops(aws, host), told(aws, host.id, "MIG slices")) == ([70], [80], [70])


def test_a_mig_host_whose_cpu_shows_work_gets_no_finding(aws):
    host = split(aws, busy_until=300)
    aws.run(200)
    assert told(aws, host.id) == []


def test_a_mig_host_that_holds_memory_is_unknown_and_reported_once(aws):
    host = split(aws, then=Load(memory_mb=600))
    aws.run(300)
    assert (warnings(aws, host), len(posted(aws, host.id, "mig")), posted(aws, host.id, "blind")) == ([], 1, [])


def test_memory_that_is_taken_after_the_warning_calls_the_stop_off(aws):
    host = split(aws)
    host.work(Load(memory_mb=9000), aws.at(54))
    host.work(AT_ITS_FLOOR, aws.at(56))
    aws.run(100)
    assert (warnings(aws, host), stops(aws, host)) == ([50], [])


@pytest.mark.parametrize(
    "inside",
    [None, Inside(busy=("a process holds a MIG card",)), Inside(unseen=("nvidia-smi did not list",))],
    ids=["it cannot be asked", "a process holds a card", "its answer is partial"],
)
def test_a_mig_host_runs_on_unless_it_says_itself_that_no_process_holds_a_card(aws, inside):
    host = split(aws, inside=inside, tags=DISPOSABLE)
    aws.run(200)
    assert (warnings(aws, host), stops(aws, host)) == ([], [])


def test_a_card_that_cannot_be_split_is_not_judged_by_its_memory(aws):
    host = aws.host(has_mig=True, then=AT_ITS_FLOOR)
    aws.run(200)
    assert (stops(aws, host), len(posted(aws, host.id, "blind"))) == ([], 1)


def test_a_host_that_fails_its_status_check_is_unreachable_and_not_missing_metrics(aws):
    host = aws.host(busy_until=-60, then=Load(gpu=None, is_impaired=True))
    aws.run(120)
    assert (stops(aws, host), posted(aws, host.id, "unreachable"), posted(aws, host.id, "blind")) == ([], [0], [])


def test_a_windows_host_is_not_sent_to_a_fix_for_linux(aws):
    host = aws.host(layout="none", more={"Platform": "windows"})
    aws.run(120)
    assert (stops(aws, host), "on Windows" in said(aws, host.id), "doctor" in said(aws, host.id)) == ([], True, False)


def test_a_host_that_its_hours_may_stop_is_never_told_otherwise(aws):
    aws.deploy("dev.hours_without_gpu_metrics = true")
    host = aws.host(layout="none", tags={HOURS: "daily 08:00-12:00"})
    aws.run(140)
    assert (stops(aws, host), told(aws, host.id, "never stopped")) == ([120], [])


def test_an_owner_who_was_told_never_hears_when_that_no_longer_holds(aws):
    host = aws.host(layout="none", tags={HOURS: "daily 08:00-12:00"})
    aws.run(30)
    aws.deploy("dev.hours_without_gpu_metrics = true")
    aws.run(140)
    assert (told(aws, host.id, "never stopped"), told(aws, host.id, "may still be stopped")) == ([0], [30])
