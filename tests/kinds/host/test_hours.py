import pytest

from gpu_warden.clock import now
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING, Load
from tests.stories import HOURS, said, starts, stops, told, warnings

DAY = 1440
OFFICE = {HOURS: "daily 08:00-11:00 UTC"}  # closes at minute 60, opens at minute 1320
OPENING = 1320


def test_an_idle_host_stops_at_closing_and_starts_at_opening(aws):
    host = aws.host(busy_until=40, tags=OFFICE)
    aws.run(OPENING + 10)
    assert (warnings(aws, host), stops(aws, host), starts(aws, host)) == ([50], [60], [OPENING])


def test_work_wins_over_the_clock(aws):
    host = aws.host(busy_until=200, tags=OFFICE)
    aws.run(240)
    assert 215 <= stops(aws, host)[0] <= 220


def test_a_host_started_by_hand_after_hours_keeps_its_ordinary_window(aws):
    host = aws.host(tags=OFFICE)
    aws.run(100)
    host.become("running", now())
    aws.run(200)
    assert stops(aws, host) == [60, 160]


def test_only_dev_hosts_that_we_stopped_are_started(aws):
    by_hand = aws.host(tags=OFFICE)
    by_hand.become("stopped", now())
    others = aws.host("training", tags=OFFICE), aws.host(tags={HOURS: f"{OFFICE[HOURS]} stop-only"}), aws.host()
    aws.run(OPENING + 30)
    assert [host.state for host in (by_hand, *others)] == ["stopped"] * 4


def test_a_start_that_falls_back_is_reported_and_tried_three_times(aws):
    host = aws.host(tags=OFFICE, falls_back=True)
    aws.run(OPENING + 120)
    assert len(starts(aws, host)) == 3
    assert len(told(aws, host.id, "stack.kms_keys")) == 1


def test_a_shortage_is_retried_and_said_once(aws):
    host = aws.host(tags=OFFICE)
    aws.ec2.sold_out = True
    aws.run(OPENING + 60)
    aws.ec2.sold_out = False
    aws.run(OPENING + 70)
    assert starts(aws, host) == [OPENING + 60]
    assert told(aws, host.id, "InsufficientInstanceCapacity") == [OPENING]
    assert "is running now" in said(aws, host.id)


def test_three_unused_mornings_end_the_starts(aws):
    aws.schedules["sweep"] = 15
    unused, used = aws.host(tags=OFFICE), aws.host(tags=OFFICE)
    for day in range(5):
        used.work(TRAINING, aws.at(OPENING + day * DAY + 30))
        used.work(IDLE, aws.at(OPENING + day * DAY + 40))
    aws.run(5 * DAY)
    assert (len(starts(aws, unused)), len(starts(aws, used))) == (3, 5)
    assert len(told(aws, unused.id, "no longer started")) == 1


@pytest.mark.parametrize("allowed", [True, False])
def test_hours_without_gpu_metrics_apply_only_to_a_host_that_never_had_any(aws, allowed):
    aws.deploy(f"[dev]\nhours_without_gpu_metrics = {str(allowed).lower()}")
    never = aws.host(layout="none", tags=OFFICE)
    busy = aws.host(layout="none", then=Load(cores=2), tags=OFFICE)
    lost = aws.host(busy_until=10, then=Load(gpu=None), tags=OFFICE)
    aws.run(20)
    aws.cloudwatch.series = {key: series for key, series in aws.cloudwatch.series.items() if key[0] != "CWAgent"}
    aws.run(120)
    assert [stops(aws, host) for host in (never, busy, lost)] == [[60] if allowed else [], [], []]


@pytest.mark.parametrize("key", ["Schedule", "maid_offhours"])
def test_a_second_controller_is_named_once(aws, key):
    host = aws.host(busy_until=999, tags=OFFICE | {key: "office"})
    aws.run(120)
    assert told(aws, host.id) == told(aws, host.id, "two tools") == [0]


@pytest.mark.parametrize(
    ("hours", "cause"),
    [("daily 08:00-20:00 IST", "ambiguous"), ("Mon 08:00-08:00", "empty window"), ("9-5", "not days")],
)
def test_unreadable_hours_give_one_finding_with_the_cause_and_an_example(aws, hours, cause):
    host = aws.host(tags={HOURS: hours})
    aws.run(120)
    assert (host.changes, told(aws, host.id)) == ([], [0])
    assert all(part in said(aws, host.id) for part in (hours, cause, "Mon-Fri 08:00-20:00 Europe/Berlin"))


@pytest.mark.parametrize(("tags", "messages"), [({}, [80]), ({"gpu-warden": "off"}, [])], ids=["removed", "off"])
def test_a_stopped_host_that_loses_its_tags_stays_off_and_that_is_said_once(aws, tags, messages):
    host = aws.host(tags=OFFICE)
    aws.run(80)
    host.tags = tags
    aws.schedules["sweep"] = 40
    aws.run(6 * DAY)
    assert (host.state, told(aws, host.id, "stays stopped")) == ("stopped", messages)


def test_a_host_that_no_longer_has_a_gpu_is_not_started(aws):
    host = aws.host(tags=OFFICE)
    aws.run(80)
    host.type = "m5.large"
    aws.schedules["sweep"] = 40
    aws.run(2 * DAY)
    assert (starts(aws, host), told(aws, host.id, "has no GPU")) == ([], [80])


@pytest.mark.parametrize("tags", [{"maid_offhours": " Off"}, {"Schedule": ""}], ids=str)
def test_opting_out_of_another_tool_is_no_second_controller(aws, tags):
    aws.host(busy_until=999, tags=tags)
    aws.run(10)
    assert aws.slack.posts == []


@pytest.mark.parametrize(
    ("settings", "stop"), [("", 130), ('dev.morning_grace = "3h"', 190), ('dev.morning_grace = "0m"', 60)]
)
def test_a_host_started_for_its_hours_waits_for_its_owner_before_its_first_warning(aws, settings, stop):
    aws.deploy(settings)
    host = aws.host(tags=OFFICE)
    aws.run(65)
    aws.wait(OPENING)
    aws.run(OPENING + 200)
    assert stops(aws, host) == [60, OPENING + stop]
