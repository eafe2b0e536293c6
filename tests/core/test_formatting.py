from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from gpu_warden.core.units import format_time


@pytest.mark.parametrize(
    ("moment", "now", "zone", "shown"),
    [
        ("2027-01-12T10:00Z", "2027-12-31T10:00Z", "UTC", "Tue 12 Jan 10:00 UTC"),
        ("2027-01-02T10:00Z", "2026-12-30T10:00Z", "UTC", "Sat 02 Jan 2027 10:00 UTC"),
        ("2026-12-30T10:00Z", "2027-01-02T10:00Z", "UTC", "Wed 30 Dec 2026 10:00 UTC"),
        ("2026-12-31T23:30Z", "2026-12-31T22:30Z", "Europe/Berlin", "Fri 01 Jan 2027 00:30 CET"),
        ("2027-01-01T01:00Z", "2026-12-31T23:30Z", "Europe/Berlin", "Fri 01 Jan 02:00 CET"),
    ],
)
def test_a_date_shows_its_year_when_that_is_another_one_in_the_readers_zone(moment, now, zone, shown):
    assert format_time(datetime.fromisoformat(moment), ZoneInfo(zone), now=datetime.fromisoformat(now)) == shown
