"""Which of an owner's scheduled actions are put back, and what its autoscaling takes off the saving."""

import json
from datetime import UTC, datetime

import pytest

from gpu_warden.core.units import DAY, HOUR
from gpu_warden.kinds.endpoint.off_switch.rules.schedules import last_due
from gpu_warden.operations.savings import savings_between
from tests.kinds.endpoint.off_switch.stories import ask, deletion_of, dev
from tests.kinds.endpoint.stories import MAIN, UNTIL_NOON, owner_sets
from tests.stories import said

SUNDAYS = {"ScheduledActionName": "sundays", "Schedule": "cron(0 8 ? * SUN *)"}


def schedule(aws, low=2, **times):
    action = SUNDAYS | times | {"ScalableTargetAction": {"MinCapacity": low, "MaxCapacity": 4}}
    aws.scaling.put_scheduled_action(owner_sets(aws, MAIN, 2, 4) | action)


@pytest.mark.parametrize(
    ("field", "after", "kept"),
    [
        ("StartTime", -DAY, set()),
        ("StartTime", DAY, {"StartTime"}),
        ("EndTime", DAY, {"EndTime"}),
        ("EndTime", HOUR, None),
    ],
    ids=["begun", "not begun", "not over", "over"],
)
def test_an_action_that_is_over_is_left_out_and_so_is_a_start_time_that_would_fire_it(aws, field, after, kept):
    dev(aws)
    schedule(aws, **{field: aws.start + after})
    aws.run(68)
    assert "Time" in json.dumps([part.request for part in deletion_of(aws).definition.scaling])
    ask(aws)
    aws.run(100)
    action = aws.scaling.actions[MAIN].get("sundays")
    assert (action and action.keys() & {"StartTime", "EndTime"}) == kept
    assert deletion_of(aws) is None


def test_it_earns_no_more_than_the_lowest_minimum_of_its_owners_schedule(aws):
    dev(aws)
    schedule(aws, low=1)
    aws.run(121)
    (credit,) = savings_between(aws.deployment, aws.start, aws.at(120)).credits
    assert credit.hours == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("is_suspended", "limits"), [(False, (4, 8)), (True, (1, 1))])
def test_it_comes_back_with_the_limits_of_the_latest_action_that_it_missed(aws, is_suspended, limits):
    dev(aws, UNTIL_NOON, count=1)
    target = owner_sets(aws, MAIN, 1, 1)
    aws.scaling.targets[MAIN]["SuspendedState"] = {"ScheduledScalingSuspended": is_suspended}
    for name, hour, low, high in (("day", 7, 4, 8), ("evening", 18, 2, 3), ("night", 11, 1, 1)):
        action = {"ScheduledActionName": name, "Schedule": f"cron(0 {hour} ? * * *)"}
        action["ScalableTargetAction"] = {"MinCapacity": low, "MaxCapacity": high}
        aws.scaling.put_scheduled_action(target | action)
    aws.run(130)
    assert deletion_of(aws)
    aws.wait(1290)
    aws.run(1330)
    assert (aws.scaling.limits(MAIN), len(aws.scaling.actions[MAIN])) == (limits, 3)


def test_a_rate_keeps_its_rhythm(aws):
    dev(aws)
    schedule(aws, low=3, Schedule="rate(80 minutes)")
    aws.run(85)
    ask(aws)
    aws.run(115)
    assert aws.scaling.limits(MAIN) == (3, 4)
    assert aws.scaling.actions[MAIN]["sundays"]["StartTime"] == aws.at(160).isoformat()


@pytest.mark.parametrize("unread", ["cron(0 8 3W * ? *)", "cron(0 8 * * ? 2031)"])
def test_a_schedule_that_cannot_be_read_holds_the_deletion_back(aws, unread):
    dev(aws)
    schedule(aws, Schedule=unread)
    aws.run(70)
    assert (deletion_of(aws), "schedule of sundays cannot be read" in said(aws, "chat")) == (None, True)


@pytest.mark.parametrize(
    ("expression", "more", "due"),
    [
        ("cron(0 10 * * ? *)", {}, "01-12 10:00"),
        ("cron(0 8 ? * 1 *)", {}, "01-10 08:00"),
        ("cron(0 11 ? * 2-6 *)", {}, "01-11 11:00"),
        ("cron(0 8 ? * SAT-SUN *)", {}, "01-10 08:00"),
        ("cron(0 8 ? * fri-mon *)", {}, "01-11 08:00"),
        ("cron(0 22-2 * * ? *)", {}, "01-12 02:00"),
        ("cron(0 8 ? * 6#1 *)", {}, "01-01 08:00"),
        ("cron(0/20 7 ? * MON-FRI *)", {"Timezone": "Europe/Berlin"}, "01-12 06:40"),
        ("cron(0 8 * * ? *)", {"EndTime": "2027-01-05T00:00:00Z"}, "01-04 08:00"),
        ("cron(0 8 * * ? *)", {"StartTime": "2027-02-01T00:00:00Z"}, None),
        ("rate(2 days)", {"StartTime": "2027-01-01T05:00:00Z"}, "01-11 05:00"),
        ("at(2027-01-11T09:00:00)", {"Timezone": "Europe/Berlin"}, "01-11 08:00"),
        ("at(2027-01-13T09:00:00)", {}, None),
    ],
)
def test_when_an_action_last_fell_due(expression, more, due):
    found = last_due({"Schedule": expression, **more}, datetime(2027, 1, 12, 10, tzinfo=UTC))
    assert (found and f"{found.astimezone(UTC):%m-%d %H:%M}") == due
