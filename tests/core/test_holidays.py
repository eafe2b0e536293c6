import pytest

from gpu_warden.core.units import DAY
from tests.core.builders import DEV, at, policy


def hours(text="Mon-Fri 08:00-20:00", holidays='"2027-01-13"', more="", **options):
    """The 13th is the Wednesday."""
    return policy(DEV | {"gpu-warden:hours": text}, settings=f"holidays = [{holidays}]\n{more}", **options).hours


@pytest.mark.parametrize("written", ['"2027-01-13"', "2027-01-13", '" 2027/1/13 "', '"2027\N{EN DASH}01\N{EN DASH}13"'])
def test_a_holiday_is_closed_however_its_date_is_written(written):
    assert hours(holidays=written).next_opening(at("21:00")) == at("Thu 08:00")


@pytest.mark.parametrize(
    ("text", "closes", "opens"),
    [
        ("Mon-Fri 08:00-02:00", "Wed 00:00", "Thu 08:00"),
        ("Mon-Fri 00:00-24:00", "Wed 00:00", "Thu 00:00"),
        ("daily 00:00-24:00", "Wed 00:00", "Thu 00:00"),
        ("daily 00:00-24:00 Asia/Tokyo", "Tue 15:00", "Wed 15:00"),
    ],
)
def test_it_is_closed_from_midnight_to_midnight_in_the_zone_of_the_hours(text, closes, opens):
    assert hours(text).next_closing(at("10:00")) == at(closes)
    assert hours(text).next_opening(at(closes)) == at(opens)


def test_hours_around_the_clock_have_no_other_opening_or_closing():
    always = hours("daily 00:00-24:00")
    assert (always.last_opening(at("10:00")), always.next_closing(at("Fri 10:00"))) == (None, None)
    assert always.is_open(at("10:00") + 100 * DAY)


def test_a_shutdown_of_many_weeks_is_closed_throughout():
    days = ", ".join(f"{at('10:00') + number * DAY:%Y-%m-%d}" for number in range(40))
    assert hours(holidays=days).closed_throughout(at("10:00"), at("Fri 10:00"))


def test_a_policys_list_replaces_the_common_one():
    assert hours(more='[[policy]]\nname = "all"\nholidays = []').is_open(at("Wed 10:00"))


def test_holidays_give_no_hours_to_what_has_none_and_close_nothing_that_needs_its_own():
    assert policy(settings='holidays = ["2027-01-13"]').hours is None
    assert hours(needs_own_hours=True).is_open(at("Wed 10:00"))


def test_after_two_holidays_the_end_of_a_long_window_is_still_open():
    long_week = hours("Mon-Fri 00:00-24:00 / Sat 00:00-10:00", holidays="2027-01-14, 2027-01-15")
    assert long_week.next_opening(at("Thu 10:00")) == at("Sat 00:00")
