import pytest

from gpu_warden.core.tags import HOST_ROLES
from gpu_warden.core.units import MINUTE
from tests.core.builders import DEV, OFFICE_HOURS, at, policy


@pytest.mark.parametrize("tags", [{}, OFFICE_HOURS, {"gpu-warden": "off", "gpu-warden:idle-after": "soon"}])
def test_nothing_but_a_role_opts_in(tags):
    resolved = policy(tags, settings="dev.idle_after = '15m'")
    assert (resolved.role, resolved.problem, resolved.hours) == (None, "", None)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("gpu-warden", "inference"),
        ("gpu-warden", " dev"),
        ("gpu-warden:idle-after", "14m"),
        ("gpu-warden:idle_after", "2h"),
        ("gpu-warden:finished", "succeeded 2027-01-12T10:05:01Z"),
    ],
)
def test_one_unreadable_tag_takes_the_role_away_and_is_named(key, value):
    resolved = policy({**DEV, key: value}, roles=HOST_ROLES)
    assert resolved.role is None
    assert key in resolved.problem


@pytest.mark.parametrize(
    ("tags", "settings", "minutes"),
    [
        (DEV, "", 60),
        ({"gpu-warden": "training"}, "dev.idle_after = '2h'", 30),
        (DEV, "dev.idle_after = '2h'", 120),
        ({**DEV, "gpu-warden:idle-after": "45m"}, "dev.idle_after = '2h'", 45),
    ],
)
def test_the_window_comes_from_the_tag_or_else_the_settings_of_its_role(tags, settings, minutes):
    assert policy(tags, settings=settings).idle_after == minutes * MINUTE


def test_the_window_is_never_longer_after_hours():
    assert policy(settings="dev.after_hours_idle = '3h'").after_hours_idle == 60 * MINUTE


@pytest.mark.parametrize(("stored", "until"), [("11:00", "12:00"), ("13:00", "13:00")])
def test_the_later_of_two_snoozes_holds(stored, until):
    tags = {**DEV, "gpu-warden:snooze-until": "2027-01-12T13:00"}
    resolved = policy(tags, settings="timezone = 'Europe/Berlin'", stored_snooze=at(stored))
    assert resolved.snooze_until == at(until)


def test_a_running_marker_is_the_start_of_a_job_and_not_its_end():
    resolved = policy({"gpu-warden": "training", "gpu-warden:finished": "running 2027-01-12T09:30:00Z"})
    assert (resolved.marker, resolved.job_started) == (None, at("09:30"))
