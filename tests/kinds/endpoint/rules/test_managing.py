import pytest

from gpu_warden.core.tags import Limits
from gpu_warden.core.verdict import Verdict
from gpu_warden.kinds.endpoint.rules.facts import UnitType
from tests.core.builders import at
from tests.kinds.endpoint.rules.observations import CLOSED, ON_DEMAND, OWNERS, UNREGISTERED, look, managed, stages


@pytest.mark.parametrize(
    ("options", "limits"),
    [
        ({}, (2, 4)),
        ({"tags": {**ON_DEMAND, "gpu-warden:capacity": "1-8"}}, (1, 8)),
        ({"scaling": UNREGISTERED}, (2, 3)),
        ({"scaling": UNREGISTERED, "count": 1}, (1, 1)),
    ],
)
def test_daytime_limits_come_from_the_tag_or_the_owner_or_the_count(options, limits):
    assert managed("10:00", **options)["scaling"].limits == limits


@pytest.mark.parametrize(
    ("kind", "tags", "limits"),
    [
        (UnitType.COMPONENT, ON_DEMAND, (0, 4)),
        (UnitType.COMPONENT, CLOSED, (0, 0)),
        (UnitType.ASYNC, CLOSED, (0, 4)),
        (UnitType.PLAIN, CLOSED, (1, 4)),
    ],
)
def test_after_hours_the_minimum_falls_as_far_as_its_kind_allows(kind, tags, limits):
    assert managed("21:00", kind=kind, tags=tags)["scaling"].limits == limits


@pytest.mark.parametrize(
    "options",
    [{"tags": {}}, {"tags": {"gpu-warden": "watch"}}, {"status": "Updating"}, {"kind": UnitType.SERVERLESS}],
)
def test_nothing_is_written_to_or_stored_about_an_endpoint_that_is_not_ours_to_scale(options):
    decision = look("21:00", **options)
    assert (decision.writes, decision.state.units) == ((), {})


@pytest.mark.parametrize("scaling", [OWNERS, UNREGISTERED])
@pytest.mark.parametrize("tags", [ON_DEMAND, CLOSED])
def test_the_wake_up_and_the_opening_exist_before_anything_can_reach_zero(tags, scaling):
    at_risk = [
        stage
        for stage in stages(look("21:00", tags=tags, scaling=scaling))
        if "gpu-warden-close-2000" in stage.actions or (stage.limits and stage.limits.low == 0)
    ]
    assert {(stage.wakes, "gpu-warden-open-0740" in stage.actions) for stage in at_risk} == {(True, True)}


@pytest.mark.parametrize(
    ("now", "verdict", "until"),
    [
        ("07:39", Verdict.AFTER_HOURS, "07:40"),
        ("07:40", Verdict.MANAGED, "20:00"),
        ("20:00", Verdict.AFTER_HOURS, "Wed 07:40"),
    ],
)
def test_capacity_is_asked_for_twenty_minutes_before_opening(now, verdict, until):
    decision = look(now)
    assert (decision.verdict, decision.deadline) == (verdict, at(until))


def test_a_warm_up_and_a_closing_can_fall_on_other_days_than_the_hours():
    tags = {**ON_DEMAND, "gpu-warden:hours": "Mon 00:10-24:00 Europe/Berlin"}
    actions = managed(tags=tags)["scaling"].actions.values()
    assert [(action.cron, action.zone, action.limits) for action in actions] == [
        ("cron(50 23 ? * SUN *)", "Europe/Berlin", Limits(2, 4)),
        ("cron(0 0 ? * TUE *)", "Europe/Berlin", Limits(0, 4)),
    ]
