from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from gpu_warden.core.hours import parse_hours
from gpu_warden.core.tags import Limits
from gpu_warden.kinds.endpoint.rules.plan import scheduled_actions, serving_hours


@pytest.mark.parametrize(
    ("day", "closing"),
    [
        ("2027-03-20", "cron(30 2 ? * SUN *)"),
        ("2027-03-27", "cron(0 3 ? * SUN *)"),
        ("2027-10-30", "cron(0 3 ? * SUN *)"),
    ],
    ids=["an ordinary night", "02:30 is skipped", "02:30 is repeated"],
)
def test_an_endpoint_stays_open_through_a_change_of_the_clocks(day, closing):
    hours = parse_hours("Sat 18:00-02:30", ZoneInfo("Europe/Berlin"))
    serving = serving_hours(hours, warm_up=timedelta(0), now=datetime.fromisoformat(f"{day}T12:00Z"))
    actions = scheduled_actions(serving, day=Limits(2, 4), night=Limits(0, 4))
    assert [action.cron for action in actions.values()] == ["cron(0 18 ? * SAT *)", closing]
