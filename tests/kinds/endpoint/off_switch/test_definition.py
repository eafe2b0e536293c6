"""Which of an owner's scheduled actions are put back, and what its autoscaling takes off the saving."""

import json

import pytest

from gpu_warden.core.units import DAY, HOUR
from gpu_warden.operations.savings import savings_between
from tests.kinds.endpoint.off_switch.stories import ask, deletion_of, dev
from tests.kinds.endpoint.stories import MAIN, owner_sets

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
